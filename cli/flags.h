// Flags that several commands share.
#ifndef VAESTREAM_CLI_FLAGS_H_
#define VAESTREAM_CLI_FLAGS_H_

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "cli/axis_order.h"
#include "cli/frame_size.h"
#include "cli/latent_file.h"
#include "decoder/families/registry.h"
#include "kernels/device/frames.h"
#include "kernels/sets/resolver.h"

namespace vaestream::cli {

struct ModelFlags {
  std::string source;
  OperatorRequest request;
};

// What --model takes.
inline std::string ModelSources() {
  return "A checkpoint file, a diffusers folder, a Hugging Face name, or " + ListSyntheticSources();
}

// The value of `flag`, as a frame's size.
inline Extent ReadSize(const std::string& flag, const std::string& text) {
  const Extent size = ParseSize(text).value_or(Extent{});
  if (std::min(size.width, size.height) < 1 || std::max(size.width, size.height) > 1 << 14) {
    throw CLI::ValidationError(flag, text + " is not WIDTHxHEIGHT, each from 1 to 16384");
  }
  return size;
}

// A repeatable WIDTHxHEIGHT.
inline void AddSizes(CLI::App& command, const std::string& name, std::vector<Extent>& sizes,
                     const std::string& help) {
  const auto read = [name, &sizes](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) sizes.push_back(ReadSize(name, text));
  };
  command.add_option_function<std::vector<std::string>>(name, read, help)->allow_extra_args(false);
}

// A check for the value that an unset variable gives.
inline std::string NotEmpty(const std::string& value) { return value.empty() ? "it is empty" : ""; }

// A file of credentials. An empty value must not turn a safeguard off.
inline CLI::Option* AddCredentialFile(CLI::App& command, const std::string& name, std::string& path,
                                      const std::string& help) {
  return command.add_option(name, path, help)->type_name("FILE")->check(NotEmpty);
}

// An option whose value is one of the keys of `choices`.
template <typename T>
CLI::Option* AddChoice(CLI::App& command, const std::string& name, T& value,
                       const std::map<std::string, T>& choices, const std::string& help) {
  return command
      .add_option_function<std::string>(
          name, [&value, choices](const std::string& key) { value = choices.at(key); }, help)
      ->check(CLI::IsMember(choices));
}

inline void AddSelectionFlags(CLI::App& command, LatentSelection& selection) {
  command.add_option(
      "--key", selection.key,
      "Which of the file's tensors, if several could be it; * and [] match as in a shell");
  const auto is_order = [](const std::string& text) {
    return IsAxisOrder(text) ? "" : text + " is not an order of c, h, w, and perhaps b and t";
  };
  command
      .add_option("--layout", selection.layout,
                  "The order of its axes; by default the first of bcthw, btchw and bthwc that has "
                  "the channels of some model")
      ->check(is_order);
  command
      .add_option("--item", selection.item,
                  "Which clip of a batch, from 0, counted over all leading axes")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--moments", selection.moments,
                   "The channels are a mean and a log-variance; decode the mean");
  command
      .add_option("--drop-latents", selection.drop_latents,
                  "Leave out this many latents, such as a reference picture's, before the clip")
      ->check(CLI::NonNegativeNumber);
}

// --operators and --precision, which need `model`.
inline void AddOperatorFlags(CLI::App& command, CLI::Option* model, OperatorRequest& request) {
  std::map<std::string, std::string> sets = {{"auto", ""}};
  for (const SetEntry& entry : RegisteredSets()) sets.emplace(entry.name, entry.name);
  AddChoice(command, "--operators", request.set, sets,
            "Which kernels to run; auto, the default, picks by compute capability")
      ->needs(model);
  std::map<std::string, std::optional<Precision>> precisions;
  for (const Precision precision : kPrecisions) precisions.emplace(Name(precision), precision);
  AddChoice(command, "--precision", request.precision, precisions,
            "By default fp16 on a GPU and fp32 on the CPU; int8 is faster on Hopper, and inexact")
      ->needs(model);
}

// Returns --model, which is added to `group`.
inline CLI::Option* AddModelFlags(CLI::App& command, CLI::App& group, ModelFlags& flags) {
  CLI::Option* model = group.add_option("--model", flags.source, ModelSources())->check(NotEmpty);
  AddOperatorFlags(command, model, flags.request);
  return model;
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_FLAGS_H_
