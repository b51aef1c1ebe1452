// Flags that several commands share.
#ifndef VAESTREAM_CLIENT_CLI_FLAGS_H_
#define VAESTREAM_CLIENT_CLI_FLAGS_H_

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cli/axis_order.h"
#include "client/cli/latent_file.h"
#include "kernels/frames.h"
#include "kernels/resolver.h"

namespace vaestream::cli {

struct ModelFlags {
  std::string source;
  OperatorRequest request;
};

// Reads WIDTHxHEIGHT. The caller checks the range.
inline std::optional<Extent> ParseSize(const std::string& text) {
  const std::pair<std::string, std::string> sides = absl::StrSplit(text, absl::MaxSplits('x', 1));
  Extent size;
  if (absl::SimpleAtoi(sides.first, &size.width) && absl::SimpleAtoi(sides.second, &size.height)) {
    return size;
  }
  return std::nullopt;
}

// A file of credentials. An empty value, as from an unset variable, must not turn a safeguard off.
inline CLI::Option* AddCredentialFile(CLI::App& command, const std::string& name, std::string& path,
                                      const std::string& help) {
  const auto not_empty = [](const std::string& value) {
    return value.empty() ? "it is empty" : "";
  };
  return command.add_option(name, path, help)->type_name("FILE")->check(not_empty);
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
  command.add_option("--key", selection.key, "Which of the file's tensors, if several could be it");
  const auto is_order = [](const std::string& text) {
    return IsAxisOrder(text) ? "" : text + " is not an order of c, h, w, and perhaps b and t";
  };
  command
      .add_option("--layout", selection.layout,
                  "The order of its axes; by default the first of bcthw, btchw and bthwc that has "
                  "16 or 48 channels")
      ->check(is_order);
  command.add_option("--item", selection.item, "Which clip of a batch, from 0")
      ->check(CLI::NonNegativeNumber);
}

// --operators and --precision, which need `model`.
inline void AddOperatorFlags(CLI::App& command, CLI::Option* model, OperatorRequest& request) {
  AddChoice(command, "--operators", request.set,
            {{"auto", std::nullopt},
             {"cpu", SetId::kCpu},
             {"cuda", SetId::kCuda},
             {"sm90", SetId::kSm90}},
            "Which kernels to run; auto, the default, picks by compute capability")
      ->needs(model);
  AddChoice(command, "--precision", request.precision,
            {{"fp16", DType::kFp16}, {"bf16", DType::kBf16}, {"fp32", DType::kFp32}},
            "By default fp16 on a GPU and fp32 on the CPU")
      ->needs(model);
}

// Returns --model, which is added to `group`.
inline CLI::Option* AddModelFlags(CLI::App& command, CLI::App& group, ModelFlags& flags) {
  CLI::Option* model =
      group.add_option("--model", flags.source, "A diffusers folder, or synthetic:wan2.1");
  AddOperatorFlags(command, model, flags.request);
  return model;
}

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLIENT_CLI_FLAGS_H_
