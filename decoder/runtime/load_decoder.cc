#include "decoder/runtime/load_decoder.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "decoder/families/load_model.h"
#include "decoder/graph/lowering.h"
#include "decoder/runtime/calibration.h"

namespace vaestream {
namespace {

struct Lowered {
  std::vector<Layer> layers;
  std::vector<Layer> plain;  // To calibrate with. Empty unless a layer reads int8.
};

absl::StatusOr<Lowered> LowerChecked(const Model& model, Backend& backend) {
  const Clock clock(model.graph);
  LoweringOptions options = {.passes = std::bind_front(&Backend::Passes, &backend)};
  Lowered lowered;
  ASSIGN_OR_RETURN(lowered.layers, Lower(clock, backend.sets(), options));
  if (std::ranges::any_of(lowered.layers, &Layer::reads_int8)) {
    options.forms = false;
    ASSIGN_OR_RETURN(lowered.plain, Lower(clock, backend.sets(), options));
  }
  return lowered;
}

}  // namespace

absl::StatusOr<Decoders> MakeDecoders(std::vector<Model> models, OperatorSets sets, bool forced,
                                      const OnDecoder& on_decoder) {
  std::vector<Lowered> lowered(models.size());
  const auto lower_all = [&](Backend& backend) -> absl::Status {
    for (size_t i = 0; i < models.size(); ++i) {
      ASSIGN_OR_RETURN(lowered[i], LowerChecked(models[i], backend));
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const auto backend, Backend::Choose(std::move(sets), forced, lower_all));
  Decoders decoders;
  for (size_t i = 0; i < models.size(); ++i) {
    Model model = std::move(models[i]);
    auto& [layers, plain] = lowered[i];
    if (!plain.empty()) {
      RETURN_IF_ERROR(CalibrateInt8(model, layers, std::move(plain), backend)).SetPrepend()
          << "calibrating int8: ";
    }
    ASSIGN_OR_RETURN(decoders.emplace_back(), Decoder::Create(model, std::move(layers), backend));
    if (on_decoder) {
      RETURN_IF_ERROR(on_decoder(*decoders.back(), model));
    }
  }
  return decoders;
}

absl::StatusOr<Decoders> LoadDecoders(std::span<const std::string> sources,
                                      const OperatorRequest& request, const OnDecoder& on_decoder) {
  // A request that cannot be met is refused before anything is downloaded.
  ASSIGN_OR_RETURN(const Resolution resolution, ResolveHere(request));
  LOG_IF(WARNING,
         request.set.empty() && !request.precision && !resolution.sets.front().entry->on_gpu())
      << "Decoding on the CPU, which is slow: " << resolution.reason
      << ". Give --operators cpu if that is meant, or --precision fp16 to fail without a GPU";
  std::vector<Model> models;
  for (const std::string& source : sources) {
    ASSIGN_OR_RETURN(models.emplace_back(), LoadModel(source));
  }
  LOG(INFO) << "Trying the " << resolution.sets.front().entry->name
            << " operators: " << resolution.reason;
  ASSIGN_OR_RETURN(OperatorSets sets, OpenSets(resolution));
  return MakeDecoders(std::move(models), std::move(sets), /*forced=*/!request.set.empty(),
                      on_decoder);
}

absl::StatusOr<std::unique_ptr<Decoder>> LoadDecoder(const std::string& source,
                                                     const OperatorRequest& request) {
  ASSIGN_OR_RETURN(Decoders decoders, LoadDecoders({&source, 1}, request));
  return std::move(decoders.front());
}

}  // namespace vaestream
