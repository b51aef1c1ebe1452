#include "decoder/families/wan/names.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "decoder/families/wan/relatives.h"

namespace vaestream::wan {
namespace {

// Pairs the modules of the original naming with diffusers'. It lists some that the file may lack,
// so that a message can spell a missing tensor.
class OriginalModules {
 public:
  OriginalModules(const NamedArrays& arrays, CheckpointOrigin& origin)
      : arrays_(arrays), origin_(origin) {}

  void AddAll() {
    origin_.spellings["post_quant_conv."] = origin_.prefix + "conv2.";
    Add("conv_in.", "conv1.");
    Block("mid_block.resnets.0.", "middle.0.");
    Add("mid_block.attentions.0.", "middle.1.");
    Block("mid_block.resnets.1.", "middle.2.");
    Add("norm_out.", "head.0.");
    Add("conv_out.", "head.2.");
    if (Has("upsamples.0.upsamples.")) {
      for (int stage = 0; Has(absl::StrCat("upsamples.", stage, ".")); ++stage) {
        Stage(stage, absl::StrCat("upsamples.", stage, ".upsamples."), 0, "upsampler.");
      }
    } else {  // Wan 2.1 has all its stages in one list.
      for (int stage = 0, next = 0; HasFrom("upsamples.", next); ++stage) {
        next = Stage(stage, "upsamples.", next, "upsamplers.0.");
      }
    }
  }

 private:
  // Residual blocks from `index` of `list`, up to an upsampler. Returns the index after them.
  int Stage(int stage, const std::string& list, int index, std::string_view upsampler) {
    const std::string name = absl::StrCat("up_blocks.", stage, ".");
    for (int block = 0;; ++block, ++index) {
      const std::string module = absl::StrCat(list, index, ".");
      if (Has(module + "resample.") || Has(module + "time_conv.")) {
        Add(absl::StrCat(name, upsampler), module);
        return index + 1;
      }
      Block(absl::StrCat(name, "resnets.", block, "."), module);
      if (!HasFrom(list, index)) return index;
    }
  }

  void Block(const std::string& name, const std::string& original) {
    Add(name + "norm1.", original + "residual.0.");
    Add(name + "conv1.", original + "residual.2.");
    Add(name + "norm2.", original + "residual.3.");
    Add(name + "conv2.", original + "residual.6.");
    Add(name + "conv_shortcut.", original + "shortcut.");
  }

  void Add(std::string_view name, std::string_view original) {
    origin_.spellings[absl::StrCat("decoder.", name)] = InFile(original);
  }

  std::string InFile(std::string_view original) const {
    return absl::StrCat(origin_.prefix, "decoder.", original);
  }

  bool Has(std::string_view original) const {
    const std::string start = InFile(original);
    const auto next = arrays_.lower_bound(start);
    return next != arrays_.end() && next->first.starts_with(start);
  }

  // Looks past a gap, so that a module that is wholly missing is reported as that.
  bool HasFrom(const std::string& list, int index) const {
    return Has(absl::StrCat(list, index, ".")) || Has(absl::StrCat(list, index + 1, "."));
  }

  const NamedArrays& arrays_;
  CheckpointOrigin& origin_;
};

// The prefix of each decoder in the file, and whether it has the original names.
std::map<std::string, bool> FindDecoders(const NamedArrays& arrays) {
  // Other families' VAEs have such a middle block too, but call their norms' scales "weight".
  std::map<std::string, bool> decoders;
  for (const auto& [name, array] : arrays) {
    if (!name.ends_with(".gamma")) continue;
    for (const auto& [middle, original] :
         {std::pair("decoder.mid_block.", false), {"decoder.middle.", true}}) {
      const size_t at = name.find(middle);
      if (at != std::string::npos) decoders.emplace(name.substr(0, at), original);
    }
  }
  return decoders;
}

}  // namespace

bool MayUse(std::string_view name) {
  return absl::StrContains(name, "decoder.") || absl::StrContains(name, "post_quant_conv.") ||
         (absl::StrContains(name, "conv2.") && !absl::StrContains(name, "encoder."));
}

bool Claims(const NamedArrays& arrays, const Config& /*config*/) {
  return !FindDecoders(arrays).empty();
}

absl::StatusOr<Renames> Rename(const NamedArrays& arrays, CheckpointOrigin& origin) {
  const std::map<std::string, bool> decoders = FindDecoders(arrays);
  if (decoders.size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there are ", decoders.size(), " decoders, under ", Quoted(decoders.begin()->first),
        " and ", Quoted(decoders.rbegin()->first), "; save the right one in a file of its own"));
  }
  const auto& [prefix, original] = *decoders.begin();
  origin.prefix = prefix;
  if (original) {
    origin.naming = kOriginalNaming;
    OriginalModules(arrays, origin).AddAll();
  } else {
    origin.spellings["post_quant_conv."] = origin.prefix + "post_quant_conv.";
  }
  origin.spellings["decoder."] = origin.prefix + "decoder.";

  std::map<std::string_view, std::string_view> modules;  // From the file's spelling.
  for (const auto& [name, spelling] : origin.spellings) modules[spelling] = name;
  Renames renames;
  for (const auto& [spelling, array] : arrays) {
    // The longest start of the name that is a module's.
    for (std::string_view start = spelling; !start.empty(); start.remove_suffix(1)) {
      const auto module = start.ends_with('.') ? modules.find(start) : modules.end();
      if (module == modules.end()) continue;
      const auto [other, added] =
          renames.emplace(absl::StrCat(module->second, spelling.substr(start.size())), spelling);
      if (added) break;
      return absl::InvalidArgumentError(absl::StrCat("tensors ", Quoted(other->second), " and ",
                                                     Quoted(spelling), " are for the same place"));
    }
  }
  RETURN_IF_ERROR(RefuseRelatives(arrays, renames));
  return renames;
}

}  // namespace vaestream::wan
