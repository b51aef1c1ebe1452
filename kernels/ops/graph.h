#ifndef VAESTREAM_KERNELS_OPS_GRAPH_H_
#define VAESTREAM_KERNELS_OPS_GRAPH_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/op.h"

namespace vaestream {

// Names an operator of a graph, and the one value that it gives.
using NodeId = int;

struct Node {
  std::string name;
  Op op;
  std::vector<NodeId> inputs;
  ValueShape shape;
  std::vector<NodeId> readers;  // In order, once for each input that this is.
};

// Operators in an order in which they can run. Every node is well formed, since Append checks it.
class Graph {
 public:
  // INVALID_ARGUMENT, with the name, if the inputs do not exist or do not suit `op`.
  absl::StatusOr<NodeId> Append(std::string name, const Op& op, std::vector<NodeId> inputs);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  const Node& back() const { return nodes_.back(); }
  std::span<const Node> nodes() const { return nodes_; }

 private:
  std::vector<Node> nodes_;
};

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_OPS_GRAPH_H_
