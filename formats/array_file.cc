#include "formats/array_file.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/torch.h"

namespace vaestream {

std::string_view Name(Container container) {
  constexpr std::string_view kNames[] = {"npy", "safetensors", "torch.save", "npz"};
  return kNames[static_cast<int>(container)];
}

absl::StatusOr<ArrayFile> ParseArrayFile(std::string_view file, const NameFilter& wanted) {
  ArrayFile parsed;
  if (file.size() <= 8) {  // Too short to tell the format.
    return absl::InvalidArgumentError(
        absl::StrCat("the file is truncated: it has ", file.size(), " bytes"));
  }
  if (LooksLikeNpy(file)) {
    ASSIGN_OR_RETURN(parsed.arrays[""], ParseNpy(file));
  } else if (LooksLikeSafetensors(file) || file.starts_with("version https://git-lfs")) {
    parsed.container = Container::kSafetensors;  // Its parser explains a Git LFS pointer.
    ASSIGN_OR_RETURN(parsed.arrays, ParseSafetensors(file, &parsed.metadata));
  } else if (LooksLikeNpz(file)) {
    parsed.container = Container::kNpz;
    ASSIGN_OR_RETURN(parsed.arrays, ParseNpz(file, wanted));
  } else if (LooksLikeTorch(file)) {
    parsed.container = Container::kTorch;
    ASSIGN_OR_RETURN(parsed.arrays, ParseTorch(file, wanted));
  } else if (file.starts_with("GGUF")) {
    return absl::InvalidArgumentError(
        "this is a GGUF file, which is not read; give a safetensors or torch.save file");
  } else if (absl::StartsWithIgnoreCase(file, "<!doctype html")) {
    return absl::InvalidArgumentError(
        "this is a web page; download the file itself, and not the page that shows it");
  } else {
    return absl::InvalidArgumentError(
        absl::StrCat("neither .npy, .npz, safetensors nor a torch.save file: it starts ",
                     Quoted(file.substr(0, 16))));
  }
  if (wanted) std::erase_if(parsed.arrays, [&](const auto& named) { return !wanted(named.first); });
  return parsed;
}

}  // namespace vaestream
