// RGB8 to yuv420p: BT.709, limited range, chroma sited left. The CPU and the GPU both run this
// code, and it rounds once, in integers, so they agree bit for bit.
#ifndef VAESTREAM_KERNELS_DEVICE_YUV_H_
#define VAESTREAM_KERNELS_DEVICE_YUV_H_

#include <cstdint>

#include "kernels/device/host_device.h"

namespace vaestream {

struct YuvArgs {
  const uint8_t* rgb = nullptr;  // [frames, height, width, 3]
  uint8_t* yuv = nullptr;        // For each frame, its Y, Cb and Cr planes.
  int frames = 0;
  int height = 0;  // Both even.
  int width = 0;
};

// Writes the four luma samples and the chroma pair of one block of 2x2 pixels. `row` and `column`
// count blocks.
VAESTREAM_HOST_DEVICE inline void ConvertYuvBlock(const YuvArgs& args, int frame, int row,
                                                  int column) {
  // BT.709's weights of red, green and blue in luma.
  constexpr int kOne = 10'000;
  constexpr int kRed = 2126;
  constexpr int kBlue = 722;
  constexpr int kGreen = kOne - kRed - kBlue;
  // offset + span * value / full, to the nearest integer.
  const auto level = [](int64_t offset, int64_t span, int64_t value, int64_t full) {
    return static_cast<uint8_t>((offset * full + span * value + full / 2) / full);
  };

  const int64_t pixels = int64_t{args.height} * args.width;
  const uint8_t* rgb = args.rgb + frame * pixels * 3;
  uint8_t* planes = args.yuv + frame * pixels * 3 / 2;
  // Chroma lies on the block's left column, so it weighs three columns 1:2:1, in both rows.
  constexpr int64_t kWeights = 8;
  int blue_difference = 0;
  int red_difference = 0;
  for (int y = 2 * row; y < 2 * row + 2; ++y) {
    for (int dx = -1; dx <= 1; ++dx) {
      const int x = 2 * column + dx;
      const int64_t at = int64_t{y} * args.width + (x < 0 ? 0 : x);
      const uint8_t* pixel = rgb + at * 3;
      const int luma = kRed * pixel[0] + kGreen * pixel[1] + kBlue * pixel[2];
      if (dx >= 0) planes[at] = level(16, 219, luma, int64_t{255} * kOne);
      const int weight = dx == 0 ? 2 : 1;
      blue_difference += weight * (kOne * pixel[2] - luma);
      red_difference += weight * (kOne * pixel[0] - luma);
    }
  }
  uint8_t* cb = planes + pixels + int64_t{row} * (args.width / 2) + column;
  cb[0] = level(128, 224, blue_difference, kWeights * 255 * 2 * (kOne - kBlue));
  cb[pixels / 4] = level(128, 224, red_difference, kWeights * 255 * 2 * (kOne - kRed));
}

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_YUV_H_
