// The folder that `decode` fills with one output for each of many clips.
#ifndef VAESTREAM_CLI_OUTPUT_FOLDER_H_
#define VAESTREAM_CLI_OUTPUT_FOLDER_H_

#include <filesystem>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "cli/decode_many.h"
#include "cli/destination.h"
#include "cli/input_list.h"

namespace vaestream::cli {

// An output's `name` is relative to the folder, and has no extension.
class OutputFolder {
 public:
  // Makes the folder. Refuses options that do not suit the format, a place that cannot be written,
  // a format whose encoder is missing, and outputs that would replace an input or one another.
  static absl::StatusOr<OutputFolder> Create(const OutputOptions& output,
                                             const ManyOptions& options, const InputList& inputs);

  // What to give Destination::Open. It ends in a slash if it is a folder of pictures.
  std::filesystem::path PathOf(const std::filesystem::path& name, bool still) const;

  // An output appears only once it is complete, so one that exists is done.
  bool Has(const std::filesystem::path& name) const;

 private:
  OutputFolder(std::filesystem::path root, std::string format)
      : root_(std::move(root)), format_(std::move(format)) {}

  absl::Status CheckNothingIsReplaced(const ManyOptions& options, const InputList& inputs) const;

  std::filesystem::path root_;
  std::string format_;  // As in ManyOptions, or "jpeg".
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_OUTPUT_FOLDER_H_
