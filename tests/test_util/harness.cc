#include "tests/test_util/harness.h"

#include <cmath>

#include "absl/log/globals.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "decoder/families/wan/synthetic.h"
#include "formats/mapped_file.h"
#include "formats/npy.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {

Clip Clip::Seeded(int seed, int latents, Extent extent, int channels) {
  return {latents, extent, SeededValues(seed, extent.pixels() * channels * latents, 2)};
}

Clip Clip::FromNpy(const std::string& path) {
  const MappedFile file = Must(MappedFile::Open(path));
  const Array array = Must(ParseNpy(file.bytes()));
  const auto side = [&](int axis) { return static_cast<int>(array.shape.at(axis)); };
  return {side(2), {side(3), side(4)}, array.Floats()};
}

Clip Clip::First(int count) const { return {count, extent, Floats(Bytes(0, count))}; }

v1::Open Clip::Open(v1::PixelFormat format) const {
  v1::Open open;
  open.set_channels(channels());
  open.set_height(extent.height);
  open.set_width(extent.width);
  open.set_space(v1::LATENT_SPACE_NORMALIZED);
  open.set_format(format);
  return open;
}

std::string Clip::Bytes(int first, int count, v1::Layout layout, DType dtype) const {
  const size_t plane_bytes = extent.pixels() * ByteSize(dtype);
  std::string bytes(plane_bytes * channels() * count, '\0');
  for (int c = 0; c < channels(); ++c) {
    for (int t = 0; t < count; ++t) {
      const int plane = layout == v1::LAYOUT_CTHW ? c * count + t : t * channels() + c;
      FromFloats({&values[(c * latents + first + t) * extent.pixels()],
                  static_cast<size_t>(extent.pixels())},
                 dtype, &bytes[plane * plane_bytes]);
    }
  }
  return bytes;
}

void ServerTest::Serve(Model model) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kWarning);
  server_.reset();
  decoder_ = MakeDecoder(std::move(model), GetParam().Open());
  Restart();
}

void ServerTest::Restart() {
  server_.reset();
  server_ = Must(Server::Start(*decoder_, options_));
  channel_ = client::Connect(server_->address());
}

bool ServerTest::Eventually(const std::function<bool()>& holds) {
  for (const absl::Time deadline = absl::Now() + absl::Seconds(20); absl::Now() < deadline;) {
    if (holds()) return true;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return false;
}

void ServerTest::ServeSeededModel() {
  Serve(Must(BuildModel(wan::SyntheticWan21(on_gpu() ? wan::kWan21Width : 4))));
}

std::unique_ptr<client::Session> ServerTest::OpenSession(const v1::Open& open,
                                                         Frames& frames) const {
  return Must(client::Session::Open(channel_, open, {.on_frame = [&](const client::Frame& frame) {
                                      frames.emplace_back(frame.data);
                                      return absl::OkStatus();
                                    }}));
}

Frames ServerTest::Decode(const Clip& clip, const v1::Open& open,
                          const std::vector<int>& chunks) const {
  Frames frames;
  const auto session = OpenSession(open, frames);
  int next = static_cast<int>(open.first_latent());
  for (size_t i = 0; next < clip.latents; ++i) {
    const int count = i < chunks.size() ? chunks[i] : clip.latents - next;
    EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, clip.Bytes(next, count)),
                IsOk());
    next += count;
  }
  EXPECT_THAT(session->Finish(), IsOk());
  return frames;
}

void ServerTest::ExpectMatches(const Frames& frames, Extent size, const std::string& reference,
                               int step) const {
  const MappedFile file = Must(MappedFile::Open(reference));
  const Array array = Must(ParseNpy(file.bytes()));
  ASSERT_THAT(array.shape, testing::ElementsAre(frames.size(), CeilDiv(size.height, step),
                                                CeilDiv(size.width, step), 3));
  Frames sampled;
  for (const std::string& frame : frames) {
    constexpr size_t kPixelBytes = 3 * sizeof(float);
    ASSERT_EQ(frame.size(), size.pixels() * kPixelBytes);
    std::string& sample = sampled.emplace_back();
    for (int64_t i = 0; i < size.pixels(); ++i) {
      if (i / size.width % step != 0 || i % size.width % step != 0) continue;
      sample.append(frame, i * kPixelBytes, kPixelBytes);
    }
  }
  ExpectMatches(sampled, array.Floats());
}

void ServerTest::ExpectMatches(const Frames& frames, std::span<const float> expected) const {
  const size_t values_in_frame = expected.size() / frames.size();
  auto next = expected.begin();
  double largest_error = 0;
  double worst_psnr = INFINITY;
  for (const std::string& frame : frames) {
    const std::vector<float> actual = Floats(frame);
    ASSERT_EQ(actual.size(), values_in_frame);
    double squares = 0;
    for (const float value : actual) {
      const double error = value - *next++;
      largest_error = std::max(largest_error, std::abs(error));
      squares += error * error;
    }
    ASSERT_TRUE(std::isfinite(squares));
    worst_psnr = std::min(worst_psnr, 10 * std::log10(4 / (squares / values_in_frame)));
  }
  absl::PrintF("%s: worst frame %.1f dB, largest error %.1e\n", GetParam().name(), worst_psnr,
               largest_error);
  if (GetParam().int8()) {
    EXPECT_GE(worst_psnr, bounds_.int8);
  } else if (GetParam().dtype() == DType::kFp32) {
    EXPECT_LE(largest_error, bounds_.fp32);
  } else {
    EXPECT_GE(worst_psnr, GetParam().dtype() == DType::kFp16 ? bounds_.fp16 : bounds_.bf16);
  }
}

std::vector<float> Floats(const std::string& bytes, DType dtype) {
  return Array{.dtype = dtype, .data = bytes}.Floats();
}

}  // namespace vaestream
