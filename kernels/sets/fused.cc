#include "kernels/sets/fused.h"

#include <algorithm>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "kernels/forms/quantize.h"

namespace vaestream {
namespace {

std::string_view Suffix(Form form) {
  constexpr std::string_view kSuffixes[] = {"",      ":F2",   ":F4",   ":int8", ":F1x6",
                                            ":F2x4", ":F4x4", ":F2x6", ":F4x6", ":F4s"};
  return kSuffixes[static_cast<int>(form)];
}

absl::StatusOr<std::vector<ValueShape>> InferShapes(const Fused& fused) {
  Graph graph;
  std::vector<ValueShape> shapes;
  for (const Fused::Part& part : fused.parts) {
    RETURN_IF_ERROR(
        graph.Append(absl::StrCat("part ", graph.size()), part.op, part.inputs).status());
    shapes.push_back(graph.back().shape);
  }
  return shapes;
}

// Why the outputs would not all be made of the same frames of every input, or nothing.
std::string_view TimeFault(const Fused& fused, Shapes shapes) {
  std::vector<std::set<int>> sources(fused.parts.size());
  int windows = 0;
  for (int i = 0; i < std::ssize(fused.parts); ++i) {
    const Fused::Part& part = fused.parts[i];
    if (!Computes(part.op) && !Is<Input>(part.op)) return "views of time are not fused";
    if (Is<Input>(part.op)) sources[i] = {i};
    for (const int input : part.inputs)
      sources[i].insert(sources[input].begin(), sources[input].end());
    if (WindowOf(part.op).time_taps() > 1 &&
        (++windows > 1 || sources[part.inputs[0]].size() > 1 || shapes[i].rate > 1)) {
      return "one operator at most has taps in time, on one input, before any shuffle in time";
    }
    if (part.stored &&
        (sources[i].size() != fused.inputs().size() || shapes[i].rate != shapes.back().rate)) {
      return "every output must come from every input, and have as many frames";
    }
  }
  return "";
}

// Why a form cannot hold what the part reads or writes, or nothing.
std::string_view FormFault(const Fused& fused, const Fused::Part& part, int channels) {
  if (part.form == Form::kPlain) return "";
  if (channels > kWidestForm) return "it is too wide for its form";
  if (part.form == Form::kInt8) {
    return CanRotate(channels) ? "" : "there is no Hadamard rotation of that width";
  }
  return TileFrames(part.form) == fused.tile_frames() && fused.time_factor() == 1
             ? ""
             : "its Winograd tiles must all have the frames of a launch";
}

}  // namespace

std::vector<int> Fused::inputs() const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (Is<Input>(parts[i].op)) found.push_back(i);
  }
  return found;
}

std::vector<int> Fused::outputs() const {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (parts[i].stored) found.push_back(i);
  }
  return found;
}

std::vector<ValueShape> Fused::shapes() const { return InferShapes(*this).value(); }

Window Fused::window(int part) const {
  for (int i = part + 1; i < std::ssize(parts); ++i) {
    if (std::ranges::count(parts[i].inputs, part) == 0) continue;
    const Window window = WindowOf(parts[i].op);
    if (window.time_taps() > 1 && parts[i].inputs[0] == part) return window;
    part = i;
  }
  return {};
}

int Fused::time_factor() const {
  int factor = 1;
  for (const Part& part : parts) factor *= TimeFactor(part.op);
  return factor;
}

int Fused::tile_frames() const {
  int frames = 0;
  for (const Part& part : parts) frames = std::max(frames, TileFrames(part.form));
  return frames;
}

int Fused::InputPages(int part, int frames) const {
  // Winograd's points have the earlier frames mixed in already.
  const Form form = parts[part].form;
  return TileFrames(form) > 0 ? PagesFor(form, frames) : frames + window(part).time_taps() - 1;
}

std::string Describe(const Fused& fused) {
  std::string text;
  std::string_view read_form;
  for (const Fused::Part& part : fused.parts) {
    if (Is<Input>(part.op)) {
      read_form = Suffix(part.form);
      continue;
    }
    std::string words = Describe(part.op);
    words.insert(std::min(words.find(' '), words.size()), std::exchange(read_form, ""));
    const bool sum = Is<Conv>(part.op) || Is<Add>(part.op) || Is<Shuffle>(part.op);
    absl::StrAppend(&text, text.empty() ? "" : " ", words, part.stored && sum ? " raw" : "",
                    Suffix(part.form));
  }
  return absl::StrReplaceAll(text, {{"norm silu", "norm_silu"}});
}

absl::Status Validate(const Fused& fused) {
  if (fused.parts.empty() || !fused.parts.back().stored) {
    return absl::InvalidArgumentError("a fusion must end in an output");
  }
  ASSIGN_OR_RETURN(const std::vector<ValueShape> shapes, InferShapes(fused));
  std::string_view fault = TimeFault(fused, shapes);
  for (size_t i = 0; i < shapes.size() && fault.empty(); ++i) {
    fault = FormFault(fused, fused.parts[i], shapes[i].channels);
  }
  if (fault.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(Describe(fused), ": ", fault));
}

double Flops(const Fused& fused, LaunchShape shape) {
  const std::vector<ValueShape> shapes = fused.shapes();
  double total = 0;
  for (const Fused::Part& part : fused.parts) {
    if (part.inputs.empty()) continue;
    const int input = part.inputs.front();
    const Form form = fused.parts[input].form;
    double frames = shape.frames * shapes[input].rate;
    // Each of Winograd's products takes one tap in time.
    if (IsTile(form, shape.frames)) frames = ProductsPerTile(form);
    if (TileFrames(form) > 0) frames /= WindowOf(part.op).time_taps();
    // Likewise, each point of a band takes one of the three taps down the frame.
    if (const int rows = BandRows(FormOfLaunch(form, shape.frames)); rows > 0) {
      frames *= PlanesOf(form) / (3.0 * rows);
    }
    total += frames * Flops(part.op, shape.extent.Scaled(shapes[input].scale));
  }
  return total;
}

Excerpt Extract(const Graph& graph, std::span<const NodeId> nodes) {
  Excerpt excerpt;
  std::vector<Fused::Part>& parts = excerpt.fused.parts;
  const auto outside = [&](NodeId id) { return std::ranges::count(nodes, id) == 0; };
  const int base_scale = graph[graph[nodes.front()].inputs.front()].shape.scale;
  for (const NodeId id : nodes) {
    const Node& node = graph[id];
    Fused::Part part = {
        .op = node.op,
        .stored = node.readers.empty() || std::ranges::any_of(node.readers, outside)};
    for (const NodeId input : node.inputs) {
      if (!outside(input)) {
        part.inputs.push_back(std::ranges::find(excerpt.nodes, input) - excerpt.nodes.begin());
        continue;
      }
      const ValueShape& shape = graph[input].shape;
      part.inputs.push_back(static_cast<int>(parts.size()));
      parts.push_back({.op = Input{shape.channels, shape.scale / base_scale}});
      excerpt.nodes.push_back(input);
    }
    parts.push_back(std::move(part));
    excerpt.nodes.push_back(id);
  }
  return excerpt;
}

}  // namespace vaestream
