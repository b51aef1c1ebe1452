#include "server/model_name.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "decoder/checkpoint/hub/reference.h"

namespace vaestream {
namespace {

namespace fs = std::filesystem;

// An extension is all letters: "wan2.1" has none.
fs::path WithoutExtension(fs::path path) {
  const std::string extension = path.extension();
  if (extension.empty() || !std::ranges::all_of(extension.substr(1), absl::ascii_isalpha)) {
    return path;
  }
  return path.replace_extension();
}

fs::path PlaceOf(const std::string& source) {
  std::error_code ignored;
  if (const auto hub = hub::Reference::Parse(source); hub && !fs::exists(source, ignored)) {
    return fs::path(hub->repository).filename() / WithoutExtension(hub->path);
  }
  const fs::path path = fs::absolute(source, ignored).lexically_normal();
  return fs::is_directory(path, ignored) ? path : WithoutExtension(path);
}

}  // namespace

std::string DefaultModelName(const std::string& source) {
  std::string name;
  for (const std::string part : PlaceOf(source).relative_path()) {
    const bool generic =
        part.empty() || part == "vae" || part.starts_with("diffusion_pytorch_model");
    if (name.empty() || !generic) name = part;
  }
  return name;
}

}  // namespace vaestream
