#ifndef VAESTREAM_DECODER_CHECKPOINT_TENSOR_FILES_H_
#define VAESTREAM_DECODER_CHECKPOINT_TENSOR_FILES_H_

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "formats/array.h"
#include "formats/mapped_file.h"

namespace vaestream {

// From a tensor's name in a Checkpoint to its name in the file.
using Renames = std::map<std::string, std::string>;

// A file of weights, or its shards, with the tensors listed but not yet converted.
class TensorFiles {
 public:
  // Leaves out the tensors that `wanted` does not take, and drops from names what torch.compile
  // has added. Errors name the file.
  static absl::StatusOr<TensorFiles> Open(std::span<const std::string> paths,
                                          const NameFilter& wanted);

  const NamedArrays& arrays() const { return arrays_; }

  // Moves the tensors of `renames` into `checkpoint`, and notes how they were stored.
  // INVALID_ARGUMENT if one is not of a floating type, or not finite.
  absl::Status MoveTo(Checkpoint& checkpoint, const Renames& renames);

 private:
  std::map<std::string, MappedFile> files_;  // By path.
  Container container_ = Container::kSafetensors;
  Metadata metadata_;
  NamedArrays arrays_;
  std::map<std::string, std::string> path_of_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_TENSOR_FILES_H_
