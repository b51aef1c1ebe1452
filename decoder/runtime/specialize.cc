#include "decoder/runtime/specialize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "decoder/runtime/decoder.h"
#include "decoder/runtime/latents.h"
#include "kernels/forms/quantize.h"
#include "kernels/selfcheck/seeded.h"

namespace vaestream {
namespace {

constexpr Extent kLatent = {8, 12};
constexpr int kLatents = 3;

// Clipping costs more than rounding, and real clips have more pixels to find extremes in.
constexpr float kHeadroom = 1.25F;

// [T,C,H,W] of unit variance, that goes from noise on the left to flat and still on the right.
std::vector<float> SeededClip(int channels) {
  const int64_t cells = kLatent.pixels();
  std::vector<float> values = SeededValues(1, cells * channels * kLatents, std::sqrt(3.0F));
  const std::vector<float> flat = SeededValues(2, size_t{2} * channels, std::sqrt(3.0F));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const float share = static_cast<float>(i % kLatent.width) / (kLatent.width - 1);
    const int64_t half = i % cells * 2 / cells;
    values[i] =
        std::sqrt(1 - share) * values[i] + std::sqrt(share) * flat[i / cells % channels * 2 + half];
  }
  return values;
}

absl::StatusOr<float> LargestRotated(const Decoder& decoder, const Layer& layer, const void* page) {
  Device& device = decoder.backend().device();
  const DType dtype = decoder.backend().dtype();
  const int channels = layer.spec.in_channels;
  std::vector<float> values(kLatent.Scaled(layer.scale).pixels() * channels);
  std::vector<std::byte> bytes(values.size() * ByteSize(dtype));
  RETURN_IF_ERROR(device.Copy(Queue::kCompute, bytes.data(), page, bytes.size()));
  RETURN_IF_ERROR(device.Synchronize());
  ToFloats(dtype, bytes.data(), values);
  for (size_t first = 0; first < values.size(); first += channels) {
    Rotate(std::span(values).subspan(first, channels));
  }
  const auto [least, most] = std::ranges::minmax(values);
  return std::max(-least, most);
}

// Sets the steps of `model`, by running `plain`, which is the same without its forms.
absl::Status Calibrate(Model& model, Model plain, OperatorRequest request) {
  ASSIGN_OR_RETURN(auto backend, Backend::Create(request, plain.Specs()));
  ASSIGN_OR_RETURN(const auto decoder, Decoder::Create(std::move(plain), std::move(backend)));
  const std::vector<float> clip = SeededClip(model.info.latent_channels);
  ASSIGN_OR_RETURN(const auto latents,
                   PackLatents(model.info, decoder->backend().dtype(),
                               {.latents = kLatents,
                                .extent = kLatent,
                                .channels_first = false,
                                .normalized = true,
                                .data = {reinterpret_cast<const char*>(clip.data()),
                                         clip.size() * sizeof(float)}}));
  ASSIGN_OR_RETURN(const auto session, decoder->Open({.latent = kLatent}));
  for (const PackedLatent& latent : latents) {
    RETURN_IF_ERROR(decoder->Run({{{session.get(), latent}}}));
    RETURN_IF_ERROR(session->buffers(0).Wait().status());
    for (int index = 0; index < std::ssize(model.layers); ++index) {
      Layer& reader = model.layers[index];
      if (reader.spec.in_form != Form::kInt8) continue;
      ASSIGN_OR_RETURN(const float largest,
                       LargestRotated(*decoder, reader, session->NewestInput(index)));
      float& step = reader.weights.in_step;
      step = std::max({step, kHeadroom * largest / kTopLevel, kNormEpsilon});
      std::ranges::find(model.layers, reader.input, &Layer::normed)->weights.out_step = step;
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Specialize(Model& model, const FormRule& rule, OperatorRequest request) {
  Model plain = rule.int8 ? model : Model();
  model.ChooseForms(rule);
  if (!rule.int8) return absl::OkStatus();
  RETURN_IF_ERROR(Calibrate(model, std::move(plain), request)).SetPrepend() << "calibrating int8: ";
  return absl::OkStatus();
}

}  // namespace vaestream
