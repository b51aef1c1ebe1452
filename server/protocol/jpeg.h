// Encodes RGB8 frames as baseline JFIF with 4:2:0 chroma. Thread-safe.
#ifndef VAESTREAM_SERVER_PROTOCOL_JPEG_H_
#define VAESTREAM_SERVER_PROTOCOL_JPEG_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/device/frames.h"

namespace vaestream {

// A size that no result of EncodeJpeg exceeds.
size_t LargestJpegBytes(Extent frame);

// `quality` is from 1 to 100. Fails only for lack of memory, with RESOURCE_EXHAUSTED.
absl::StatusOr<std::string> EncodeJpeg(std::string_view rgb, Extent frame, int quality);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_PROTOCOL_JPEG_H_
