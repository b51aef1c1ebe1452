#include "decoder/checkpoint/tensor_files.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace vaestream {
namespace {

absl::Status AddTensor(const std::string& name, const Array& array, Tensor& tensor) {
  if (!array.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("tensor ", Quoted(name), " is ",
                                                   Quoted(array.type_name),
                                                   "; it must be fp32, fp16 or bf16"));
  }
  tensor = {array.shape, array.Floats()};
  if (AllFinite(tensor.values)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("tensor ", Quoted(name), " holds NaN or infinity; the file is corrupt"));
}

}  // namespace

absl::StatusOr<TensorFiles> TensorFiles::Open(std::span<const std::string> paths,
                                              const NameFilter& wanted) {
  TensorFiles opened;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
    const std::string_view bytes = opened.files_.emplace_back(std::move(file)).bytes();
    if (bytes.empty() && path.ends_with(".safetensors")) {  // No content can tell its format.
      RETURN_IF_ERROR(ParseSafetensors(bytes).status()).SetPrepend() << path << ": ";
    }
    ASSIGN_OR_RETURN(ArrayFile parsed, ParseArrayFile(bytes, wanted),
                     _.SetPrepend() << path << ": ");
    opened.container_ = parsed.container;
    for (const auto& [name, array] : parsed.arrays) {
      if (opened.path_of_.emplace(name, path).second) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(path, ": tensor ", Quoted(name), " is also in ", opened.path_of_[name]));
    }
    opened.arrays_.merge(parsed.arrays);
  }
  return opened;
}

absl::Status TensorFiles::MoveTo(Checkpoint& checkpoint, const Renames& renames) {
  checkpoint.origin.container = container_;
  for (const auto& [name, spelling] : renames) {
    // Each is dropped once converted, since a torch.save file's arrays are copies.
    const Array array = std::move(arrays_.extract(spelling).mapped());
    RETURN_IF_ERROR(AddTensor(spelling, array, checkpoint.tensors[name])).SetPrepend()
        << path_of_[spelling] << ": ";
    const bool fp8 = array.type_name.find("8_") != std::string::npos;
    checkpoint.origin.types.emplace(fp8 ? "fp8" : Name(*array.dtype));
  }
  return absl::OkStatus();
}

}  // namespace vaestream
