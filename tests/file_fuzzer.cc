// libFuzzer's entry point for the parsers, and for the reading of latents from what they give.
// tools/fuzz builds and runs it.
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/log/check.h"
#include "cli/comfy_workflow.h"
#include "cli/reading.h"
#include "formats/array_file.h"
#include "formats/json.h"

namespace vaestream {
namespace {

template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  if (result.ok()) return true;
  CHECK(absl::IsInvalidArgument(result.status())) << result.status();
  // Messages go to terminals and logs.
  for (const char c : result.status().message()) CHECK(c >= ' ' && c <= '~') << result.status();
  return false;
}

// What array.h promises.
void CheckArray(const Array& array, std::string_view file) {
  CHECK(array.copy != nullptr || array.data.empty() ||
        (array.data.data() >= file.data() &&
         array.data.data() + array.data.size() <= file.data() + file.size()));
  if (!array.dtype) return;
  uint64_t values = 1;
  for (const int64_t extent : array.shape) {
    CHECK(extent >= 0 && !__builtin_mul_overflow(values, extent, &values));
  }
  CHECK_EQ(array.Floats().size(), values);
  CHECK_EQ(array.data.size(), values * ByteSize(*array.dtype));
}

// Under each kind of flag. The small models are those of formats/testdata.
void ReadLatents(const ArrayFile& file) {
  constexpr cli::ModelShape kModels[] = {{16, 8}, {2, 8}, {1, 1}, {2, 16, "", 1, true, true}};
  for (const cli::LatentSelection& selection : {cli::LatentSelection{},
                                                {.key = "*s*", .layout = "hwbc"},
                                                {.size = {{48, 32}}},
                                                {.moments = true, .drop_latents = 1}}) {
    const absl::StatusOr<cli::Reading> reading = cli::SettleReading(file, selection, kModels);
    if (!Accepted(reading)) continue;
    const cli::ClipView& view = reading->view;
    CHECK_EQ(view.Read(view.items() - 1, view.latents() - 1, 1).size(),
             view.channels() * view.height() * view.width() * ByteSize(view.dtype()));
  }
}

void Parse(std::string_view file) {
  if (const auto parsed = ParseArrayFile(file); Accepted(parsed)) {
    for (const auto& [name, array] : parsed->arrays) CheckArray(array, file);
    ReadLatents(*parsed);
  }
  if (const auto json = ParseJsonObject(file); Accepted(json)) {
    CHECK(json->is_object());
    cli::SpaceOfWorkflow(file);
    CHECK(*json == nlohmann::json::parse(file));  // Nothing was dropped on the way.
  }
}

}  // namespace
}  // namespace vaestream

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  vaestream::Parse({reinterpret_cast<const char*>(data), size});
  return 0;
}
