#include "decoder/runtime/calibration.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "decoder/runtime/decoder.h"
#include "decoder/runtime/latents.h"
#include "decoder/runtime/seeded_clip.h"
#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

constexpr Extent kLatent = {8, 12};
constexpr int kLatents = 3;
// Clipping costs more than rounding, and real clips have more pixels to find extremes in.
constexpr float kHeadroom = 1.25F;

absl::StatusOr<float> LargestRotated(const Backend& backend, const ValueShape& shape,
                                     const void* page) {
  std::vector<float> values(kLatent.Scaled(shape.scale).pixels() * shape.channels);
  std::vector<std::byte> bytes(values.size() * ByteSize(backend.dtype()));
  RETURN_IF_ERROR(backend.device().Copy(Queue::kCompute, bytes.data(), page, bytes.size()));
  RETURN_IF_ERROR(backend.device().Synchronize());
  ToFloats(backend.dtype(), bytes.data(), values);
  for (size_t first = 0; first < values.size(); first += shape.channels) {
    Rotate(std::span(values).subspan(first, shape.channels));
  }
  const auto [least, most] = std::ranges::minmax(values);
  return std::max(-least, most);
}

}  // namespace

absl::Status CalibrateInt8(Model& model, std::span<const Layer> layers, std::vector<Layer> plain,
                           std::shared_ptr<Backend> backend) {
  std::set<NodeId> quantized;
  for (const Layer& layer : layers) {
    if (layer.reads_int8()) quantized.insert(layer.first_input());
  }
  ASSIGN_OR_RETURN(const auto decoder,
                   Decoder::Create(model, std::move(plain), std::move(backend)));
  // Of each launch, it measures the newest frame that is not padding.
  const auto measure = [&](const Layer& layer, const Job& job) -> absl::Status {
    const NodeId value = layer.first_input();
    if (!quantized.contains(value)) return absl::OkStatus();
    const Pages& pages = job.inputs.front();
    const void* page = *std::find_if(pages.rbegin(), pages.rend(), std::identity());
    ASSIGN_OR_RETURN(const float largest,
                     LargestRotated(decoder->backend(), model.graph[value].shape, page));
    float& scale = model.weights[value].int8_scale;
    scale = std::max({scale, kHeadroom * largest / kTopLevel, kLeastLength});
    return absl::OkStatus();
  };

  const std::vector<float> clip = SeededClip(1, kLatents, model.info.latent_channels, kLatent);
  ASSIGN_OR_RETURN(auto latents, PackLatents(model.info, decoder->backend().dtype(),
                                             {.latents = kLatents,
                                              .extent = kLatent,
                                              .channels_first = false,
                                              .normalized = true,
                                              .data = {reinterpret_cast<const char*>(clip.data()),
                                                       clip.size() * sizeof(float)}}));
  latents.resize(kLatents + decoder->clock().FlushSteps(kLatents));
  ASSIGN_OR_RETURN(const auto state, decoder->Open({.latent = kLatent}));
  for (const PackedLatent& latent : latents) {
    RETURN_IF_ERROR(decoder->Run({{{state.get(), latent}}}, {.after_job = measure}));
    RETURN_IF_ERROR(state->buffers(0).Wait().status());
  }
  return absl::OkStatus();
}

}  // namespace vaestream
