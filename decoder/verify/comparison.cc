#include "decoder/verify/comparison.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "decoder/runtime/seeded_clip.h"
#include "decoder/verify/plain_decoder.h"

namespace vaestream {
namespace {

// Not that of int8's calibration, which would flatter it.
constexpr uint64_t kSeed = 1001;

// One decoder's way through the clip, with a look at what each layer stores.
class Run {
 public:
  enum class Look : uint8_t { kForLargest, kForClipped };

  Run(Decoder& decoder, Look look, std::optional<DType> emulated)
      : decoder_(decoder), look_(look), emulated_(emulated) {
    const Graph& graph = decoder.schedule().graph();
    for (const Layer& layer : decoder.schedule().layers()) {
      // The pixels that the last layer gives are no stage of their own.
      const bool last = layer.last_output() == graph.size() - 1;
      layers.push_back(
          {layer.name, graph[last ? layer.first_input() : layer.last_output()].shape.scale});
    }
  }

  absl::Status Open(const LatentChunk& clip) {
    latent_ = clip.extent;
    ASSIGN_OR_RETURN(latents_, PackLatents(decoder_.info(), decoder_.backend().dtype(), clip));
    for (PackedLatent& latent : latents_) Round(latent.data(), latent.size() / sizeof(float));
    latents_.resize(clip.latents + decoder_.clock().FlushSteps(clip.latents));
    ASSIGN_OR_RETURN(state_, decoder_.Open({.latent = clip.extent,
                                            .format = PixelFormat::kFloat32,
                                            .one_latent = clip.latents == 1}));
    return absl::OkStatus();
  }

  size_t steps() const { return latents_.size(); }

  // OUT_OF_RANGE if it overflowed.
  absl::StatusOr<StepResult> Step(size_t step) {
    RETURN_IF_ERROR(decoder_.Run({{{state_.get(), latents_[step]}}},
                                 {.after_job = std::bind_front(&Run::LookAt, this)}));
    if (rounding_overflowed_) return absl::OutOfRangeError("a value overflowed");
    return state_->buffers(0).Wait();
  }

  std::vector<LayerValues> layers;

 private:
  void Round(void* floats, size_t count) {
    if (!emulated_) return;
    const std::span values(static_cast<float*>(floats), count);
    RoundTo(*emulated_, values);
    rounding_overflowed_ |= std::ranges::any_of(values, [](float x) { return std::isinf(x); });
  }

  template <typename T>
  absl::StatusOr<std::vector<T>> Download(const void* page, size_t count) const {
    std::vector<T> values(count);
    Device& device = decoder_.backend().device();
    RETURN_IF_ERROR(device.Copy(Queue::kCompute, values.data(), page, count * sizeof(T)));
    RETURN_IF_ERROR(device.Synchronize());
    return values;
  }

  absl::Status LookAt(const Layer& layer, const Job& job) {
    const Schedule& schedule = decoder_.schedule();
    LayerValues& seen = layers[&layer - schedule.layers().data()];
    auto pages = job.outputs.begin();
    for (const int part : layer.fused.outputs()) {
      if (Is<Pixels>(layer.fused.parts[part].op)) continue;
      const ValueShape& shape = schedule.graph()[layer.nodes[part]].shape;
      const size_t count = latent_.Scaled(shape.scale).pixels() * shape.channels;
      for (void* page : *pages++) {
        Round(page, count);
        if (look_ == Look::kForLargest) {
          ASSIGN_OR_RETURN(const std::vector<float> values, Download<float>(page, count));
          for (const float value : values) seen.largest = std::max(seen.largest, std::abs(value));
        } else if (layer.fused.parts[part].form == Form::kInt8) {
          ASSIGN_OR_RETURN(const std::vector<int8_t> levels, Download<int8_t>(page, count));
          seen.quantized += std::ssize(levels);
          seen.clipped +=
              std::ranges::count_if(levels, [](int8_t x) { return std::abs(x) >= kTopLevel; });
        }
      }
    }
    return absl::OkStatus();
  }

  Decoder& decoder_;
  const Look look_;
  const std::optional<DType> emulated_;
  Extent latent_;
  std::vector<PackedLatent> latents_;  // With an empty one for each step of the flush.
  std::unique_ptr<DecodeState> state_;
  bool rounding_overflowed_ = false;
};

void CompareFrames(const StepResult& actual, const StepResult& expected, Comparison& result) {
  const size_t count = result.frame.pixels() * 3;
  const auto frame_of = [&](const StepResult& step, int index) {
    std::vector<float> values(count);
    std::memcpy(values.data(), &step.pixels[index * count * sizeof(float)], count * sizeof(float));
    return values;
  };
  for (int index = 0; index < expected.frames; ++index) {
    std::vector<float> ours = frame_of(actual, index);
    std::vector<float> right = frame_of(expected, index);
    double squares = 0;
    for (size_t i = 0; i < count; ++i) {
      const double error = static_cast<double>(ours[i]) - right[i];
      squares += error * error;
      result.largest_error = std::max(result.largest_error, std::abs(error));
    }
    const double psnr = 10 * std::log10(4 * static_cast<double>(count) / squares);
    if (psnr >= result.worst_psnr && !result.expected.empty()) continue;
    result.worst_psnr = psnr;
    result.worst_frame = expected.first_frame + index;
    result.actual = std::move(ours);
    result.expected = std::move(right);
  }
}

}  // namespace

absl::StatusOr<Comparison> Compare(Decoder& tested, Decoder& plain, const LatentChunk& clip,
                                   std::optional<DType> emulated) {
  Run ours(tested, Run::Look::kForClipped, emulated);
  Run right(plain, Run::Look::kForLargest, std::nullopt);
  RETURN_IF_ERROR(ours.Open(clip));
  RETURN_IF_ERROR(right.Open(clip));
  Comparison result = {.frame = clip.extent.Scaled(plain.info().spatial_stride)};
  for (size_t step = 0; step < right.steps(); ++step) {
    const absl::StatusOr<StepResult> expected = right.Step(step);
    if (absl::IsOutOfRange(expected.status())) {
      return absl::OutOfRangeError(
          "the frames are not finite even in fp32; check the weights, and the latent space");
    }
    RETURN_IF_ERROR(expected.status());
    result.frames += expected->frames;
    if (result.overflowed) continue;
    const absl::StatusOr<StepResult> actual = ours.Step(step);
    result.overflowed = absl::IsOutOfRange(actual.status());
    if (result.overflowed) continue;
    RETURN_IF_ERROR(actual.status());
    CompareFrames(*actual, *expected, result);
  }
  if (result.overflowed) result.worst_psnr = -INFINITY;
  result.plain_layers = std::move(right.layers);
  result.tested_layers = std::move(ours.layers);
  return result;
}

Extent LatentCovering(const ModelInfo& model, Extent frame) {
  const auto cells = [&](int pixels) {
    return std::max(CeilDiv(pixels, model.spatial_stride), model.least_latent_side);
  };
  return {cells(frame.height), cells(frame.width)};
}

absl::StatusOr<Comparison> CompareSeeded(Decoder& tested, Decoder& plain, int latents, Extent frame,
                                         std::optional<DType> emulated) {
  const ModelInfo& info = plain.info();
  const Extent extent = LatentCovering(info, frame);
  const std::vector<float> values = SeededClip(kSeed, latents, info.latent_channels, extent);
  return Compare(
      tested, plain,
      {.latents = latents,
       .extent = extent,
       .channels_first = false,
       .normalized = true,
       .data = {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}},
      emulated);
}

}  // namespace vaestream
