#include "decoder/runtime/calibration.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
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
// A channel counts as at least this share of the median. One that the seeded clip leaves silent may
// speak in a real one, and would be clipped if it were raised further.
constexpr double kQuietest = 0.25;

using OnPixel = absl::FunctionRef<void(NodeId value, std::span<float> pixel)>;

absl::Status VisitPage(const Decoder& decoder, NodeId value, const void* page, OnPixel on_pixel) {
  const Backend& backend = decoder.backend();
  const ValueShape& shape = decoder.schedule().graph()[value].shape;
  std::vector<float> values(kLatent.Scaled(shape.scale).pixels() * shape.channels);
  std::vector<std::byte> bytes(values.size() * ByteSize(backend.dtype()));
  RETURN_IF_ERROR(backend.device().Copy(Queue::kCompute, bytes.data(), page, bytes.size()));
  RETURN_IF_ERROR(backend.device().Synchronize());
  ToFloats(backend.dtype(), bytes.data(), values);
  for (size_t first = 0; first < values.size(); first += shape.channels) {
    on_pixel(value, std::span(values).subspan(first, shape.channels));
  }
  return absl::OkStatus();
}

// What is known of a value that will be stored in 8 bits.
struct Measures {
  std::vector<double> squares;  // Of each channel, summed.
  float largest = 0;            // After the gains and the rotation.
};

// Decodes the seeded clip. Of each launch that reads one of `wanted`, it visits the newest frame
// that is not padding.
absl::Status VisitClip(Decoder& decoder, const std::map<NodeId, Measures>& wanted,
                       OnPixel on_pixel) {
  const auto visit = [&](const Layer& layer, const Job& job) -> absl::Status {
    if (!wanted.contains(layer.first_input())) return absl::OkStatus();
    const Pages& pages = job.inputs.front();
    const void* page = *std::find_if(pages.rbegin(), pages.rend(), std::identity());
    return VisitPage(decoder, layer.first_input(), page, on_pixel);
  };
  const std::vector<float> clip = SeededClip(1, kLatents, decoder.info().latent_channels, kLatent);
  ASSIGN_OR_RETURN(auto latents, PackLatents(decoder.info(), decoder.backend().dtype(),
                                             {.latents = kLatents,
                                              .extent = kLatent,
                                              .channels_first = false,
                                              .normalized = true,
                                              .data = {reinterpret_cast<const char*>(clip.data()),
                                                       clip.size() * sizeof(float)}}));
  latents.resize(kLatents + decoder.clock().FlushSteps(kLatents));
  ASSIGN_OR_RETURN(const auto state, decoder.Open({.latent = kLatent}));
  for (const PackedLatent& latent : latents) {
    RETURN_IF_ERROR(decoder.Run({{{state.get(), latent}}}, {.after_job = visit}));
    RETURN_IF_ERROR(state->buffers(0).Wait().status());
  }
  return absl::OkStatus();
}

// Each channel's magnitude as a multiple of the median's, from its sum of squares.
std::vector<double> Loudness(std::vector<double> squares) {
  std::vector<double> sorted = squares;
  std::ranges::sort(sorted);
  const double median = sorted[sorted.size() / 2];
  for (double& value : squares) {
    value = median > 0 ? std::max(std::sqrt(value / median), kQuietest) : 1;
  }
  return squares;
}

// After a rotation, the rounding of either side costs in proportion to the length of the pixels
// times that of the filters. That product is least when each channel is as loud on both sides.
std::vector<float> EvenGains(const Measures& input, std::span<const float> filter) {
  const size_t channels = input.squares.size();
  std::vector<double> squares(channels);
  for (size_t first = 0; first < filter.size(); first += channels) {
    for (size_t c = 0; c < channels; ++c) squares[c] += filter[first + c] * filter[first + c];
  }
  const std::vector<double> of_filter = Loudness(std::move(squares));
  const std::vector<double> of_input = Loudness(input.squares);
  std::vector<float> gains(channels);
  for (size_t c = 0; c < channels; ++c) {
    gains[c] = static_cast<float>(std::sqrt(of_filter[c] / of_input[c]));
  }
  return gains;
}

}  // namespace

absl::Status CalibrateInt8(Model& model, std::span<const Layer> layers, std::vector<Layer> plain,
                           std::shared_ptr<Backend> backend) {
  std::map<NodeId, Measures> values;
  for (const Layer& layer : layers) {
    if (!layer.reads_int8()) continue;
    values[layer.first_input()].squares.resize(model.graph[layer.first_input()].shape.channels);
  }
  ASSIGN_OR_RETURN(const auto decoder,
                   Decoder::Create(model, std::move(plain), std::move(backend)));

  RETURN_IF_ERROR(VisitClip(*decoder, values, [&](NodeId value, std::span<float> pixel) {
    std::vector<double>& squares = values.at(value).squares;
    for (size_t c = 0; c < pixel.size(); ++c) squares[c] += pixel[c] * pixel[c];
  }));
  for (const auto& [value, measures] : values) {
    const NodeId conv = model.graph[value].readers.front();
    model.weights[value].int8_gain = EvenGains(measures, model.weights[conv].filter);
  }

  RETURN_IF_ERROR(VisitClip(*decoder, values, [&](NodeId value, std::span<float> pixel) {
    const std::vector<float>& gains = model.weights[value].int8_gain;
    for (size_t c = 0; c < pixel.size(); ++c) pixel[c] *= gains[c];
    Rotate(pixel);
    float& largest = values.at(value).largest;
    for (const float rotated : pixel) largest = std::max(largest, std::abs(rotated));
  }));
  for (const auto& [value, measures] : values) {
    const float level = std::max(kHeadroom * measures.largest / kTopLevel, kLeastLength);
    for (float& gain : model.weights[value].int8_gain) gain /= level;
  }
  return absl::OkStatus();
}

}  // namespace vaestream
