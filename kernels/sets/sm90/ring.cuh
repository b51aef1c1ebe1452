#ifndef VAESTREAM_KERNELS_SETS_SM90_RING_CUH_
#define VAESTREAM_KERNELS_SETS_SM90_RING_CUH_

#include "kernels/sets/sm90/ptx.cuh"

namespace vaestream::sm90 {

// One thread's cursor in a ring of shared-memory stages. Producers fill stages and consumer warps
// release them, each with a cursor of its own.
class Ring {
 public:
  static constexpr int kBarrierBytes = 16;  // For each stage: "full", then "empty".

  __device__ Ring(uint32_t data, uint32_t barriers, int stages, int stage_bytes)
      : data_(data), barriers_(barriers), stages_(stages), stage_bytes_(stage_bytes) {}

  // The ring that follows this one in shared memory.
  __device__ Ring Next(int stages, int stage_bytes) const {
    return {data_ + stages_ * stage_bytes_, barriers_ + stages_ * kBarrierBytes, stages,
            stage_bytes};
  }

  // By one thread, before PublishBarriers, with how many arrive at each side of a stage.
  __device__ void Init(int producers, int consumers) const {
    for (int i = 0; i < stages_; ++i) {
      InitBarrier(barriers_ + i * kBarrierBytes, producers);
      InitBarrier(barriers_ + i * kBarrierBytes + 8, consumers);
    }
  }

  __device__ uint32_t data() const { return data_ + index_ * stage_bytes_; }
  __device__ uint32_t full() const { return barriers_ + index_ * kBarrierBytes; }
  __device__ uint32_t empty() const { return full() + 8; }

  // Producer: waits until the stage is free.
  __device__ void Claim() const { WaitForPhase(empty(), parity_ ^ 1); }

  // Producer thread: the same, and copies of `bytes` in all must follow, to full().
  __device__ void Claim(int bytes) const {
    Claim();
    ArriveExpecting(full(), bytes);
  }

  // Producer thread: says that it has stored its part of the stage.
  __device__ void Publish() const { Arrive(full()); }

  // Consumer: waits until the stage is loaded.
  __device__ void Await() const { WaitForPhase(full(), parity_); }

  // Consumer: says that this warp is done with the stage whose empty() was `barrier`, if not 0.
  static __device__ void Release(uint32_t barrier) {
    if (barrier != 0 && threadIdx.x % 32 == 0) Arrive(barrier);
  }

  __device__ void Advance() {
    if (++index_ < stages_) return;
    index_ = 0;
    parity_ ^= 1;
  }

 private:
  uint32_t data_;
  uint32_t barriers_;
  int stages_;
  int stage_bytes_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

// The stages whose products may still be running. Each is released one step late, when those are
// known to be done.
struct UsedStages {
  uint32_t input = 0;
  uint32_t weights = 0;

  __device__ __forceinline__ void Release() {
    Ring::Release(input);
    Ring::Release(weights);
    input = 0;
  }
};

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_RING_CUH_
