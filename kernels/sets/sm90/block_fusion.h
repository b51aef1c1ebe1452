// The three pieces into which this set cuts a transformer's block, if that has its kernels' sizes.
#ifndef VAESTREAM_KERNELS_SETS_SM90_BLOCK_FUSION_H_
#define VAESTREAM_KERNELS_SETS_SM90_BLOCK_FUSION_H_

#include <optional>
#include <vector>

#include "kernels/sets/operator.h"

namespace vaestream::sm90 {

inline constexpr int kAbsent = -1;

// Each field is the number of a part of the Fused, or kAbsent.
struct BlockFusion {
  // A projection, rope(linear([norm](x))), which gives keys and values, or else queries.
  int norm = kAbsent;
  int projection = kAbsent;
  int rope = kAbsent;
  // Attention. If it makes its own queries, those need not wait in pages for later keys.
  int attention = kAbsent;
  // What FeedForwardParams describes. It has `norm` too.
  int first = kAbsent;
  int hidden = kAbsent;
  int last = kAbsent;
  int context = kAbsent;

  static std::optional<BlockFusion> Parse(const Fused& fused);
};

// The most nodes from `first` on that make a BlockFusion which `set` can run, if any do.
std::vector<NodeId> MatchBlock(const OperatorSet& set, const Graph& graph, NodeId first);

}  // namespace vaestream::sm90

#endif  // VAESTREAM_KERNELS_SETS_SM90_BLOCK_FUSION_H_
