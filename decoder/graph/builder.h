// What a family builds its graph with. It takes each tensor of a checkpoint once, checks its shape,
// and lays it out for the operators. The first error is kept for Finish and later calls do nothing,
// so that a family's code can read like its model.
#ifndef VAESTREAM_DECODER_GRAPH_BUILDER_H_
#define VAESTREAM_DECODER_GRAPH_BUILDER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "decoder/checkpoint/checkpoint.h"
#include "decoder/graph/model.h"

namespace vaestream {

// A node, with its channels as the checkpoint counts them: `blocks` runs of `width`.
struct Value {
  NodeId node = -1;
  int width = 1;
  int blocks = 1;
};

struct ConvLayout {
  int out = 0;     // The filters of each block. With 0, the tensor says.
  int blocks = 1;  // Such as 3 for q, k and v.
  Window window;
  int rank = 5;  // Of the tensor: 4 if it has no time axis, and 2 for a linear layer.
  bool bias = true;
  std::vector<int> order;  // If not empty, output channel i is the tensor's filter order[i].
  // Whether each sum also gets a channel of the input, which are tiled over the filters.
  bool adds_input = false;
};

struct NormLayout {
  std::string tensor;  // The name of its scale. Empty if it has none.
  int rank = 1;        // Of that tensor, whose other axes have one element.
  float epsilon = 0;   // Added to the mean square.
};

struct ShuffleLayout {
  int out = 0;
  int time = 1;
  int space = 1;
};

class GraphBuilder {
 public:
  // Empties the tensors of `checkpoint`.
  explicit GraphBuilder(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // Whether any tensor of the module `name` is left.
  bool Has(const std::string& name) const;
  // The extent of one axis of `name`.weight.
  int Width(const std::string& name, int axis);
  // Keeps an error of the family's own, unless there is an earlier one.
  void Update(const absl::Status& status) { status_.Update(status); }

  // For a family that folds some tensors into others before it uses them. Take gives no values
  // after an error, or if the checkpoint has only shapes.
  std::vector<float> Take(const std::string& name, const std::vector<int64_t>& shape);
  void Put(const std::string& name, Tensor tensor) {
    checkpoint_.tensors[name] = std::move(tensor);
  }

  Value Latents(int channels);
  // Takes `name`.weight and `name`.bias.
  Value Conv(const std::string& name, Value x, ConvLayout layout);
  Value RmsNorm(const std::string& name, Value x, const NormLayout& layout);
  Value Silu(Value x);
  // `x` has two blocks, the gate first.
  Value SwiGlu(Value x);
  Value Add(Value x, Value y);
  // One head over each frame. `qkv` has three blocks.
  Value Attention(const std::string& name, Value qkv);
  // The norm and rotation of each head of the first block of `x`. Takes `name`.weight, and scales
  // the result by `factor`. `rope` needs only its head size, time channels and epsilon.
  Value QkNormRope(const std::string& name, Value x, vaestream::QkNormRope rope, float factor = 1);
  // `kv` has two blocks.
  Value NeighborhoodAttention(const std::string& name, Value q, Value kv, int head_size,
                              Window window);
  // For the frames of `like`, at four times its size.
  Value Noise(Value like);
  // Nearest-neighbour, in space.
  Value Upsample(const std::string& name, Value x, int factor);
  // Makes each block of `x` a frame of its own.
  Value BlocksToTime(Value x);
  // Deals out channels ordered [channel, frame, row, column]. If `x` has too few, each is repeated.
  Value Shuffle(const std::string& name, Value x, ShuffleLayout layout);
  // x[count:] and cat(head[:count], rest), along time.
  Value DropFrames(Value x, int count);
  Value PrependFrames(Value head, int count, Value rest);
  // These two are as in views.h.
  Value RepeatLastFrame(Value x, int count, int least_latents);
  Value CutFrames(Value x, int count, int least_latents);
  // Ends the graph. `x` has three colours for each pixel of a patch.
  void Pixels(Value x, int patch = 1);

  // All of a Model but its architecture, digest and origin. A tensor that is missing, surplus or of
  // the wrong shape is an INVALID_ARGUMENT that names it.
  absl::StatusOr<Model> Finish() &&;

 private:
  std::string NameAfter(Value x, std::string_view suffix) const;
  Value Append(std::string_view name, const Op& op, const std::vector<Value>& inputs, int width,
               Weights weights = {});
  void Refuse(std::string_view message) { Update(absl::InvalidArgumentError(message)); }

  Checkpoint& checkpoint_;
  Model model_;
  absl::Status status_;
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_GRAPH_BUILDER_H_
