// The diffusion decoder takes one step, at one timestep, so its modulation is a constant of its
// weights. This computes it, and folds it into the layers on either side.
#ifndef VAESTREAM_DECODER_FAMILIES_LTX2_MODULATION_H_
#define VAESTREAM_DECODER_FAMILIES_LTX2_MODULATION_H_

#include <span>
#include <string>
#include <vector>

#include "decoder/graph/builder.h"

namespace vaestream::ltx2 {

class Modulation {
 public:
  // Takes the tensors that embed the timestep, for blocks of `width`.
  Modulation(GraphBuilder& b, int timestep, int width);

  // Takes the block's table. Each scale goes into its norm's weight, and each shift into the biases
  // of the layers that read the norm. `block`'s layers must have been stacked.
  void FoldInto(const std::string& block) const;

 private:
  void Fold(std::span<const float> rows, const std::string& norm,
            const std::vector<std::string>& readers) const;

  GraphBuilder& b_;
  int width_;
  std::vector<float> shared_;  // Seven rows. Empty if the checkpoint has only shapes.
};

}  // namespace vaestream::ltx2

#endif  // VAESTREAM_DECODER_FAMILIES_LTX2_MODULATION_H_
