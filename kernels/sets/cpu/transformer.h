// The CPU's kernels for a transformer's blocks, in fp32.
#ifndef VAESTREAM_KERNELS_SETS_CPU_TRANSFORMER_H_
#define VAESTREAM_KERNELS_SETS_CPU_TRANSFORMER_H_

#include "kernels/sets/transformer_args.h"

namespace vaestream::cpu {

void RunSwiGlu(const SwiGluArgs& args);
void RunRope(const RopeArgs& args);
void RunNoise(const NoiseArgs& args);
void RunNeighborhood(const NeighborhoodArgs& args);

}  // namespace vaestream::cpu

#endif  // VAESTREAM_KERNELS_SETS_CPU_TRANSFORMER_H_
