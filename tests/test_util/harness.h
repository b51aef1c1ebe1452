// A server on a loopback socket, and clips to stream through it.
#ifndef VAESTREAM_TESTS_TEST_UTIL_HARNESS_H_
#define VAESTREAM_TESTS_TEST_UTIL_HARNESS_H_

#include <cmath>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "client/session.h"
#include "decoder/runtime/test_util.h"
#include "server/grpc/server.h"

namespace vaestream {

using Frames = std::vector<std::string>;

// Normalized latents.
struct Clip {
  int latents = 0;
  Extent extent;
  std::vector<float> values;  // [C,T,H,W]

  static Clip Seeded(int seed, int latents, Extent extent, int channels = 16);
  static Clip FromNpy(const std::string& path);

  int channels() const { return static_cast<int>(values.size() / latents / extent.pixels()); }
  // The clip cut down to `count` latents.
  Clip First(int count) const;

  v1::Open Open(v1::PixelFormat format = v1::PIXEL_FORMAT_FLOAT32) const;
  // Latents `first` onward as the data of a chunk.
  std::string Bytes(int first, int count, v1::Layout layout = v1::LAYOUT_CTHW,
                    DType dtype = DType::kFp32) const;
};

// How close a model's frames must come to their reference: in fp32 the largest error, and otherwise
// the worst frame's dB. Each test sets them just under what its model achieves.
struct Bounds {
  double fp32 = 0;
  double fp16 = INFINITY;
  double bf16 = INFINITY;
  double int8 = INFINITY;
};

class ServerTest : public TargetTest {
 protected:
  void Serve(Model model);
  // Replaces the server with one of the same decoder, and `options_` as they are now.
  void Restart();
  // Narrow on the CPU, for speed. Full-size on a GPU, where only that takes every kernel.
  void ServeSeededModel();

  // Appends the session's frames to `frames`, which must outlive it.
  std::unique_ptr<client::Session> OpenSession(const v1::Open& open, Frames& frames) const;
  // `chunks` gives the sizes of the first chunks; the rest of the clip goes in one.
  Frames Decode(const Clip& clip, const v1::Open& open, const std::vector<int>& chunks = {}) const;
  Frames Decode(const Clip& clip) const { return Decode(clip, clip.Open()); }

  // Holds each frame to `bounds_` for the precision under test. The file at `reference` has
  // every `step`th row and column of float32 frames.
  void ExpectMatches(const Frames& frames, Extent size, const std::string& reference,
                     int step = 1) const;
  // The same against frames that are end to end in `expected`.
  void ExpectMatches(const Frames& frames, std::span<const float> expected) const;

  Device& device() const { return decoder_->backend().device(); }

  // Polls for up to 20 s.
  static bool Eventually(const std::function<bool()>& holds);

  ServerOptions options_ = {.model_name = "tested", .warm_up = {{16, 16}}};
  Bounds bounds_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

std::vector<float> Floats(const std::string& bytes, DType dtype = DType::kFp32);

}  // namespace vaestream

#endif  // VAESTREAM_TESTS_TEST_UTIL_HARNESS_H_
