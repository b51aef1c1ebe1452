#include "decoder/verify/plain_decoder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "decoder/graph/lowering.h"

namespace vaestream {
namespace {

void StoreSums(Layer& layer) {
  Fused storing = layer.fused;
  for (const Fused::Part& part : layer.fused.parts) {
    if (!Is<Norm>(part.op)) continue;
    Fused::Part& sum = storing.parts[part.inputs.front()];
    sum.stored |= Computes(sum.op);
  }
  if (!layer.set->CanRun(storing).ok()) return;
  layer.fused = std::move(storing);
  layer.requirements = layer.set->RequirementsOf(layer.fused);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> MakePlainDecoder(Model& model, bool on_gpu,
                                                          size_t most_bytes) {
  ASSIGN_OR_RETURN(const Resolution resolution,
                   ResolveHere({on_gpu ? "" : std::string(kCpuSet), Precision::kFp32}));
  ASSIGN_OR_RETURN(OperatorSets sets, OpenSets(resolution));
  std::vector<Layer> layers;
  // Its kernels get no self-check, since a fault in them shows in the comparison.
  const auto lower = [&](Backend& backend) -> absl::Status {
    ASSIGN_OR_RETURN(layers, Lower(Clock(model.graph), backend.sets(), {.forms = false}));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(auto backend, Backend::Choose(std::move(sets), /*forced=*/true, lower));
  backend->device().set_memory_limit(std::min(most_bytes, backend->device().memory_limit()));
  std::ranges::for_each(layers, StoreSums);
  return Decoder::Create(model, std::move(layers), std::move(backend));
}

absl::StatusOr<std::unique_ptr<Decoder>> MakePlainDecoderBeside(const Decoder& served,
                                                                Model& model) {
  const Device& device = served.backend().device();
  const bool on_gpu = served.backend().name() != kCpuSet;
  // On the CPU, the model's own copy of the weights is in the same memory.
  const size_t taken = device.allocated_bytes() * (on_gpu ? 1 : 2);
  return MakePlainDecoder(model, on_gpu,
                          device.memory_limit() - std::min(device.memory_limit(), taken));
}

void RoundTo(DType dtype, std::span<float> values) {
  std::vector<std::byte> narrow(values.size() * ByteSize(dtype));
  FromFloats(values, dtype, narrow.data());
  ToFloats(dtype, narrow.data(), values);
}

}  // namespace vaestream
