#ifndef VAESTREAM_FORMATS_MAPPED_FILE_H_
#define VAESTREAM_FORMATS_MAPPED_FILE_H_

#include <csignal>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace vaestream {

// A regular file, mapped read-only. Views of it stay valid when the object is moved.
//
// Another program may write to the file or shorten it at any time. So read it within an Access, and
// call CheckUnchanged before trusting what was read.
class MappedFile {
 public:
  // While this lives, the thread that made it reads zeros from a file that has been shortened,
  // where it would otherwise die of SIGBUS.
  class Access {
   public:
    explicit Access(const MappedFile& file);
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access();

   private:
    static void OnBusError(int number, siginfo_t* info, void* context);

    const MappedFile& file_;
    const Access* const outer_;
  };

  // Errors name `path`.
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  MappedFile(MappedFile&&) noexcept;
  MappedFile& operator=(MappedFile&&) noexcept;
  ~MappedFile();

  std::string_view bytes() const;

  // ABORTED, naming the path, if the file has been written to since Open or could not be read.
  // Renaming another file over it changes nothing here.
  absl::Status CheckUnchanged() const;

 private:
  struct Mapping;

  explicit MappedFile(std::unique_ptr<Mapping> mapping);

  std::unique_ptr<Mapping> mapping_;
};

}  // namespace vaestream

#endif  // VAESTREAM_FORMATS_MAPPED_FILE_H_
