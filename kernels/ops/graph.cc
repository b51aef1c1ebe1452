#include "kernels/ops/graph.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace vaestream {

absl::StatusOr<NodeId> Graph::Append(std::string name, const Op& op, std::vector<NodeId> inputs) {
  const auto invalid = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(name, " (", Describe(op), "): ", why));
  };
  std::vector<ValueShape> shapes;
  for (const NodeId input : inputs) {
    if (input < 0 || input >= size()) return invalid("it reads a value that is not made before it");
    if (Is<Pixels>(nodes_[input].op)) return invalid("it reads finished pixels");
    if (Is<RepeatLastFrame>(nodes_[input].op) && !Computes(op))
      return invalid("it is a view of repeated frames");
    shapes.push_back(nodes_[input].shape);
  }
  const absl::StatusOr<ValueShape> shape = ShapeOf(op, shapes);
  if (!shape.ok()) return invalid(shape.status().message());
  for (const NodeId input : inputs) nodes_[input].readers.push_back(size());
  nodes_.push_back({std::move(name), op, std::move(inputs), *shape});
  return size() - 1;
}

}  // namespace vaestream
