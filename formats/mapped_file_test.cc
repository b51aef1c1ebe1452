#include "formats/mapped_file.h"

#include <chrono>

#include "formats/test_util.h"

namespace vaestream {
namespace {

namespace fs = std::filesystem;
using ::absl::StatusCode;
using test_util::Fails;

class ChangingFileTest : public testing::Test {
 protected:
  MappedFile Open() const {
    test_util::WriteFile(path_, std::string(1 << 16, 'a'));
    fs::last_write_time(path_, fs::last_write_time(path_) - std::chrono::seconds(1));
    return MappedFile::Open(path_).value();
  }

  static char Last(const MappedFile& file) {
    return static_cast<const volatile char&>(file.bytes().back());
  }

  const fs::path path_ = test_util::NewFolder() / "file";
  const MappedFile file_ = Open();
};

TEST_F(ChangingFileTest, AShortenedFileReadsAsZerosAndIsReported) {
  const MappedFile::Access access(file_);
  fs::resize_file(path_, 1);
  EXPECT_EQ(Last(file_), 0);
  EXPECT_THAT(file_.CheckUnchanged(), Fails(StatusCode::kAborted, "/file: ", "changed"));
}

TEST_F(ChangingFileTest, AFileRewrittenAtItsSizeIsReported) {
  test_util::WriteFile(path_, std::string(1 << 16, 'b'));
  EXPECT_THAT(file_.CheckUnchanged(), Fails(StatusCode::kAborted, "changed"));
}

TEST_F(ChangingFileTest, AFileThatAnotherReplacesKeepsItsBytes) {
  test_util::WriteFile(path_.string() + ".new", "b");
  fs::rename(path_.string() + ".new", path_);
  EXPECT_EQ(Last(file_), 'a');
  EXPECT_THAT(file_.CheckUnchanged(), absl_testing::IsOk());
}

TEST_F(ChangingFileTest, OtherBusErrorsStayFatal) {
  {
    const MappedFile::Access access(file_);
  }
  fs::resize_file(path_, 1);
  EXPECT_DEATH(Last(file_), "");
  EXPECT_DEATH(raise(SIGBUS), "");
}

}  // namespace
}  // namespace vaestream
