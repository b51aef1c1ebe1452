#include "server/protocol/jpeg.h"

#include <turbojpeg.h>

#include <memory>

#include "absl/strings/str_cat.h"

namespace vaestream {

size_t LargestJpegBytes(Extent frame) {
  return tj3JPEGBufSize(frame.width, frame.height, TJSAMP_420);
}

absl::StatusOr<std::string> EncodeJpeg(std::string_view rgb, Extent frame, int quality) {
  // Nothing is kept between frames, so an idle stream holds no encoder.
  const std::unique_ptr<void, decltype(&tj3Destroy)> encoder(tj3Init(TJINIT_COMPRESS), tj3Destroy);
  size_t size = LargestJpegBytes(frame);
  const auto buffer = std::make_unique_for_overwrite<unsigned char[]>(size);
  unsigned char* jpeg = buffer.get();
  // The default, exact DCT gives the same bytes on every CPU, as resuming needs.
  if (encoder == nullptr || tj3Set(encoder.get(), TJPARAM_QUALITY, quality) != 0 ||
      tj3Set(encoder.get(), TJPARAM_SUBSAMP, TJSAMP_420) != 0 ||
      tj3Set(encoder.get(), TJPARAM_NOREALLOC, 1) != 0 ||
      tj3Compress8(encoder.get(), reinterpret_cast<const unsigned char*>(rgb.data()), frame.width,
                   /*pitch=*/0, frame.height, TJPF_RGB, &jpeg, &size) != 0) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot encode a frame as JPEG: ", tj3GetErrorStr(encoder.get())));
  }
  return std::string(reinterpret_cast<const char*>(jpeg), size);
}

}  // namespace vaestream
