// The pixel formats, each against the frames of a more exact one.
#include <turbojpeg.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "client/resuming_session.h"
#include "tests/test_util/harness.h"

namespace vaestream {
namespace {

// The largest distance of a yuv420p frame from what Rec. ITU-R BT.709, section 3, makes of `rgb`.
double Bt709Error(const std::string& yuv, const std::string& rgb, Extent size) {
  // E'Y, E'CB and E'CR.
  const auto signal = [&](int plane, int y, int x) {
    const auto* pixel = reinterpret_cast<const uint8_t*>(rgb.data()) +
                        3 * (int64_t{y} * size.width + std::max(x, 0));
    const double luma = (0.2126 * pixel[0] + 0.7152 * pixel[1] + 0.0722 * pixel[2]) / 255;
    if (plane == 0) return luma;
    return plane == 1 ? (pixel[2] / 255.0 - luma) / 1.8556 : (pixel[0] / 255.0 - luma) / 1.5748;
  };
  if (yuv.size() != size.pixels() * 3 / 2) return INFINITY;
  double error = 0;
  auto next = yuv.begin();
  for (int plane = 0; plane < 3; ++plane) {
    const auto column = [&](int y, int x) {
      return (signal(plane, y, x) + signal(plane, y + 1, x)) / 2;
    };
    const int step = plane == 0 ? 1 : 2;
    for (int y = 0; y < size.height; y += step) {
      for (int x = 0; x < size.width; x += step) {
        const double exact =
            plane == 0 ? 16 + 219 * signal(0, y, x)
                       : 128 + 224 * (column(y, x - 1) + 2 * column(y, x) + column(y, x + 1)) / 4;
        error = std::max(error, std::abs(static_cast<uint8_t>(*next++) - exact));
      }
    }
  }
  return error;
}

constexpr double kRounding = 0.5 + 1e-9;

// The PSNR in dB of a JPEG file against `rgb`, or with TJPF_GRAY against its luma as JFIF has it.
double JpegPsnr(const std::string& jpeg, const std::string& rgb, Extent size,
                TJPF format = TJPF_RGB) {
  const std::unique_ptr<void, decltype(&tj3Destroy)> reader(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* bytes = reinterpret_cast<const uint8_t*>(jpeg.data());
  CHECK_EQ(tj3DecompressHeader(reader.get(), bytes, jpeg.size()), 0);
  CHECK(size == (Extent{tj3Get(reader.get(), TJPARAM_JPEGHEIGHT),
                        tj3Get(reader.get(), TJPARAM_JPEGWIDTH)}));
  EXPECT_EQ(tj3Get(reader.get(), TJPARAM_SUBSAMP), TJSAMP_420);
  EXPECT_TRUE(jpeg.ends_with("\xff\xd9"));  // The end-of-image marker, with no padding after it.
  std::vector<uint8_t> pixels(size.pixels() * tjPixelSize[format]);
  CHECK_EQ(tj3Decompress8(reader.get(), bytes, jpeg.size(), pixels.data(), 0, format), 0);
  double squares = 0;
  const auto at = [&](size_t i) { return static_cast<uint8_t>(rgb[i]); };
  for (size_t i = 0; i < pixels.size(); ++i) {
    const double error =
        pixels[i] - (format == TJPF_RGB
                         ? at(i)
                         : 0.299 * at(3 * i) + 0.587 * at(3 * i + 1) + 0.114 * at(3 * i + 2));
    squares += error * error;
  }
  return 10 * std::log10(255.0 * 255 * static_cast<double>(pixels.size()) / squares);
}

using FormatTest = ServerTest;

TEST_P(FormatTest, Yuv420pIsBt709OfTheRgb8Frames) {
  ServeSeededModel();
  // The second is wider than one block of the GPU's threads, and no multiple of it.
  for (const Extent latent : {Extent{1, 1}, Extent{3, 37}}) {
    const Clip clip = Clip::Seeded(1, 5, latent);
    const Frames rgb = Decode(clip, clip.Open(v1::PIXEL_FORMAT_RGB8));
    const Frames yuv = Decode(clip, clip.Open(v1::PIXEL_FORMAT_YUV420P));
    ASSERT_EQ(yuv.size(), 17);
    for (size_t i = 0; i < yuv.size(); ++i) {
      EXPECT_LE(Bt709Error(yuv[i], rgb[i], latent.Scaled(8)), kRounding) << "frame " << i;
    }
  }
}

TEST_P(FormatTest, Yuv420pOfTheColourBarsHasThePublishedLevels) {
  ServeSeededModel();
  // R, G, B, then Y, Cb, Cr: the 100% bars of HD television.
  constexpr uint8_t kBars[][6] = {{255, 255, 255, 235, 128, 128}, {255, 255, 0, 219, 16, 138},
                                  {0, 255, 255, 188, 154, 16},    {0, 255, 0, 173, 42, 26},
                                  {255, 0, 255, 78, 214, 230},    {255, 0, 0, 63, 102, 240},
                                  {0, 0, 255, 32, 240, 118},      {0, 0, 0, 16, 128, 128}};
  server_.reset();  // It has the sole use of the device.
  // A frame of 2x2 for each.
  std::vector<uint8_t> rgb;
  std::vector<uint8_t> expected;
  for (const auto& bar : kBars) {
    for (int i = 0; i < 4; ++i) rgb.insert(rgb.end(), bar, bar + 3);
    expected.insert(expected.end(), {bar[3], bar[3], bar[3], bar[3], bar[4], bar[5]});
  }
  expected.resize(2 * expected.size(), 0xa5);  // What follows the frames must stay as it was.
  const Buffer in = Must(device().Allocate(rgb.size()));
  const Buffer out = Must(device().Allocate(expected.size()));
  std::vector<uint8_t> actual(expected.size());
  ASSERT_THAT(device().Copy(Queue::kCompute, in.get(), rgb.data(), rgb.size()), IsOk());
  ASSERT_THAT(device().Fill(out.get(), 0xa5, actual.size()), IsOk());
  ASSERT_THAT(device().ToYuv420p({reinterpret_cast<uint8_t*>(in.get()),
                                  reinterpret_cast<uint8_t*>(out.get()), std::size(kBars), 2, 2}),
              IsOk());
  ASSERT_THAT(device().Copy(Queue::kCompute, actual.data(), out.get(), actual.size()), IsOk());
  ASSERT_THAT(device().Synchronize(), IsOk());
  EXPECT_EQ(actual, expected);
}

TEST_P(FormatTest, TheFootprintCountsWhatYuv420pAllocates) {
  ServeSeededModel();
  const Clip clip = Clip::Seeded(1, 1, {4, 6});
  const size_t baseline = WeightsBytes(*decoder_, {clip.extent});
  Frames frames;
  const auto session = OpenSession(clip.Open(v1::PIXEL_FORMAT_YUV420P), frames);
  EXPECT_EQ(session->opened().frame_bytes(), 32 * 48 * 3 / 2);
  const Footprint footprint = decoder_->FootprintOf({clip.extent, PixelFormat::kYuv420p});
  EXPECT_EQ(device().allocated_bytes() - baseline,
            footprint.own + footprint.working + footprint.workspace);
}

TEST_P(FormatTest, JpegQualityTradesSizeForAccuracy) {
  Serve(Must(LoadModel("tests/demo/model")));
  const Clip clip = Clip::FromNpy("tests/demo/latents.npy").First(2);
  const Frames rgb = Decode(clip, clip.Open(v1::PIXEL_FORMAT_RGB8));
  const auto at_quality = [&](int quality) {
    v1::Open open = clip.Open(v1::PIXEL_FORMAT_JPEG);
    open.set_jpeg_quality(quality);
    return Decode(clip, open);
  };
  const Frames usual = at_quality(0);
  const Frames low = at_quality(20);
  EXPECT_TRUE(usual == at_quality(90));
  ASSERT_EQ(usual.size(), 5);
  for (size_t i = 0; i < usual.size(); ++i) {
    const double psnr = JpegPsnr(usual[i], rgb[i], clip.extent.Scaled(8));
    EXPECT_GT(psnr, 35);
    EXPECT_LT(JpegPsnr(low.at(i), rgb[i], clip.extent.Scaled(8)), psnr - 3);
    EXPECT_LT(low[i].size(), usual[i].size() / 2);
  }
}

// One float32 frame is 10.5 MiB, and the client has gRPC's default limit of 4.
TEST_P(FormatTest, LargeFramesArriveInEveryFormat) {
  ServeSeededModel();
  const bool fast = GetParam().dtype() != DType::kFp32;
  const Clip clip = Clip::Seeded(6, fast ? 21 : 1, {90, 160});
  const auto last_frame = [&](v1::PixelFormat format) {
    v1::Open open = clip.Open(format);
    if (format == v1::PIXEL_FORMAT_JPEG) open.set_jpeg_quality(100);
    const Frames frames = Decode(clip, open);
    CHECK_EQ(frames.size(), fast ? 81 : 1);
    return frames.back();
  };

  const std::vector<float> values = Floats(last_frame(v1::PIXEL_FORMAT_FLOAT32));
  ASSERT_EQ(values.size(), 1280 * 720 * 3);
  std::string halves(values.size() * 2, '\0');
  FromFloats(values, DType::kFp16, halves.data());
  EXPECT_TRUE(last_frame(v1::PIXEL_FORMAT_FLOAT16) == halves);
  std::string rgb;
  for (const float value : values) rgb += static_cast<char>(std::lrint((value / 2 + 0.5F) * 255));
  EXPECT_TRUE(last_frame(v1::PIXEL_FORMAT_RGB8) == rgb);
  EXPECT_LE(Bt709Error(last_frame(v1::PIXEL_FORMAT_YUV420P), rgb, {720, 1280}), kRounding);
  // The frames are noise, so the file takes several parts, and only its luma stays close.
  EXPECT_GT(JpegPsnr(last_frame(v1::PIXEL_FORMAT_JPEG), rgb, {720, 1280}, TJPF_GRAY), 50);
}

TEST_P(FormatTest, ParkingAndResumingKeepTheBytesOfYuv420pAndJpeg) {
  options_.limits.park_time = absl::Milliseconds(20);
  ServeSeededModel();
  const int history = decoder_->schedule().history();
  const Clip clip = Clip::Seeded(2, history + 6, {2, 3});
  options_.listen = server_->address();
  for (const v1::PixelFormat format : {v1::PIXEL_FORMAT_YUV420P, v1::PIXEL_FORMAT_JPEG}) {
    const Frames whole = Decode(clip, clip.Open(format));
    Frames frames;
    std::atomic<int> done = 0;
    int resumes = 0;
    const auto on_frame = [&](const client::Frame& frame) {
      frames.emplace_back(frame.data);
      return absl::OkStatus();
    };
    const auto session = Must(client::ResumingSession::Open(
        Must(client::Replicas::Create(options_.listen, {})), clip.Open(format),
        {.on_frame = on_frame, .on_chunk_done = [&](auto& chunk) { done += chunk.latents(); }},
        {.on_warning = [&](std::string_view) { ++resumes; }}));
    const auto send_up_to = [&](int end) {
      const std::string chunk = clip.Bytes(done, end - done);
      EXPECT_THAT(session->Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_CTHW, chunk), IsOk());
      EXPECT_TRUE(Eventually([&] { return done == end; }));
    };
    send_up_to(history + 2);
    ASSERT_TRUE(Eventually([&] { return server_->stats().parked == 1; }));
    send_up_to(history + 4);
    Restart();
    send_up_to(history + 6);
    EXPECT_THAT(session->Finish(), IsOk());
    EXPECT_GE(resumes, 1);
    EXPECT_TRUE(frames == whole) << v1::PixelFormat_Name(format);
  }
}

VAESTREAM_ON_ALL_TARGETS(FormatTest);

}  // namespace
}  // namespace vaestream
