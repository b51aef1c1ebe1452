#include "kernels/ops/window.h"

#include <algorithm>

namespace vaestream {
namespace {

// An axis that is too short for the rule repeats its far edge.
std::optional<int64_t> Source(int64_t first, int tap, int taps, int64_t size, Padding padding) {
  if (padding == Padding::kShift) first = std::max<int64_t>(0, std::min(first, size - taps));
  int64_t index = first + tap;
  if (index >= 0 && index < size) return index;
  if (padding == Padding::kZeros) return std::nullopt;
  if (padding == Padding::kReflect) index = index < 0 ? -index : 2 * (size - 1) - index;
  return std::clamp<int64_t>(index, 0, size - 1);
}

}  // namespace

std::optional<int64_t> Window::SourceFrame(int64_t at, int tap, int64_t frames) const {
  return Source(at - past, tap, time_taps(), frames, time);
}

std::optional<int64_t> Window::SourcePixel(int64_t at, int tap, int64_t size) const {
  return Source(at - halo, tap, space_taps(), size, space);
}

}  // namespace vaestream
