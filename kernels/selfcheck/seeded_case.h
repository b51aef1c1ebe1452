// The host's side of an OpCase: seeded weights and frames, and the results that they should give.
#ifndef VAESTREAM_KERNELS_SELFCHECK_SEEDED_CASE_H_
#define VAESTREAM_KERNELS_SELFCHECK_SEEDED_CASE_H_

#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "kernels/selfcheck/op_case.h"

namespace vaestream {

// One element for each part of the case's fusion.
std::vector<Weights> SeededWeights(const OpCase& test);

class SeededJob {
 public:
  // The start of a page, which the rest repeats. Empty for a null page.
  using PageStart = std::vector<std::byte>;

  // The rows of an input in bands repeat after this many bands.
  static constexpr int kBandPeriod = 7;

  // `test` and `weights` must outlive it.
  SeededJob(const OpCase& test, std::span<const Weights> weights, DType dtype, int index);

  // What Job::inputs and Job::kept hold before the launch.
  const std::vector<PageStart>& input_pages(int part) const { return pages_[part]; }
  // In place of those, if the input is in bands: one row of a plane of a page that is not null.
  std::vector<std::byte> PlaneRow(int part, int page, int plane, int band) const;
  const std::vector<PageStart>& kept_pages() const { return kept_pages_; }

  const ValueShape& shape(int part) const { return shapes_[part]; }
  Extent extent(int part) const { return test_.shape.extent.Scaled(shapes_[part].scale); }

  // One pixel of a part's result, plain whatever its form, by the references of its operators.
  const Channels& Expected(int part, PixelIndex at);
  // One pixel of a frame that was kept before the launch.
  Channels Kept(PixelIndex at) const;

 private:
  // The start of a frame's values. Empty for an absent frame.
  using Pattern = std::vector<float>;

  Pattern NewPattern(int part);
  // Also rounds `pattern` to what the page holds.
  PageStart Store(int part, Pattern& pattern, Form form) const;
  void SeedInput(int part);
  int64_t PatternPixel(int part, int y, int x) const;
  Channels Read(const Pattern& pattern, int part, PixelIndex at) const;

  const OpCase& test_;
  const std::span<const Weights> weights_;
  const DType dtype_;
  const std::vector<ValueShape> shapes_;
  uint64_t next_seed_;
  // By part; only inputs have any. Frames begin with the oldest that a window reaches.
  std::vector<std::vector<Pattern>> frames_;
  std::vector<std::vector<PageStart>> pages_;
  std::vector<std::vector<Pattern>> unrounded_pages_;
  std::vector<Pattern> kept_;
  std::vector<PageStart> kept_pages_;
  std::map<std::pair<int, PixelIndex>, Channels> known_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SELFCHECK_SEEDED_CASE_H_
