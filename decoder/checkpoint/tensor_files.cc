#include "decoder/checkpoint/tensor_files.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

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
    const MappedFile& mapped = opened.files_.try_emplace(path, std::move(file)).first->second;
    const MappedFile::Access access(mapped);
    const std::string_view bytes = mapped.bytes();
    if (bytes.empty() && path.ends_with(".safetensors")) {  // No content can tell its format.
      RETURN_IF_ERROR(ParseSafetensors(bytes).status()).SetPrepend() << path << ": ";
    }
    absl::StatusOr<ArrayFile> parsed = ParseArrayFile(bytes, wanted);
    RETURN_IF_ERROR(mapped.CheckUnchanged());
    RETURN_IF_ERROR(parsed.status()).SetPrepend() << path << ": ";
    opened.container_ = parsed->container;
    opened.metadata_.merge(parsed->metadata);
    for (auto& [spelling, array] : parsed->arrays) {
      // torch.compile wraps a module in one that holds it under this name.
      const std::string name = absl::StrReplaceAll(spelling, {{"_orig_mod.", ""}});
      if (!opened.path_of_.emplace(name, path).second) {
        return absl::InvalidArgumentError(absl::StrCat(path, ": tensor ", Quoted(spelling),
                                                       " is also in ", opened.path_of_[name]));
      }
      opened.arrays_[name] = std::move(array);
    }
  }
  return opened;
}

absl::Status TensorFiles::MoveTo(Checkpoint& checkpoint, const Renames& renames) {
  checkpoint.origin.container = container_;
  checkpoint.metadata = std::move(metadata_);
  for (const auto& [name, spelling] : renames) {
    // Each is dropped once converted, since a torch.save file's arrays are copies.
    const Array array = std::move(arrays_.extract(spelling).mapped());
    const std::string& path = path_of_[spelling];
    const MappedFile::Access access(files_.at(path));
    const absl::Status added = AddTensor(spelling, array, checkpoint.tensors[name]);
    RETURN_IF_ERROR(files_.at(path).CheckUnchanged());
    RETURN_IF_ERROR(added).SetPrepend() << path << ": ";
    const bool fp8 = array.type_name.find("8_") != std::string::npos;
    checkpoint.origin.types.emplace(fp8 ? "fp8" : Name(*array.dtype));
  }
  return absl::OkStatus();
}

}  // namespace vaestream
