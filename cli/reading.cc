#include "cli/reading.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/axis_order.h"
#include "cli/comfy_workflow.h"
#include "cli/tensor_choice.h"

namespace vaestream::cli {
namespace {

constexpr std::string_view kComfyKey = "latent_tensor";
constexpr std::string_view kComfyMarker = "latent_format_version_0";
constexpr std::string_view kPacked = "packed tokens";

// Of other families' latents, of moments, and of latents joined to a mask or a condition.
constexpr int64_t kUsualChannels[] = {4, 8, 12, 20, 24, 32, 36, 64, 96, 128};

// The mean of a latent over all its channels is within about 1 of zero, in either space.
constexpr double kHighestMeanLogVariance = -3;

// Whether the second half of the first clip's channels is far too negative for latents.
bool EndsInLogVariance(ClipView view) {
  view.KeepChannels(view.channels() / 2, view.channels() / 2);
  double sum = 0, count = 0;
  for (int64_t t = 0; t < view.latents(); ++t) {
    const std::string bytes = view.Read(0, t, 1);
    const std::vector<float> values = Array{.dtype = view.dtype(), .data = bytes}.Floats();
    sum = std::accumulate(values.begin(), values.end(), sum);
    count += static_cast<double>(values.size());
  }
  return sum / count < kHighestMeanLogVariance;
}

// Reads one array of floats that is not empty.
class Settler {
 public:
  Settler(const ArrayFile& file, const std::string& key, const LatentSelection& selection,
          std::span<const ModelShape> models)
      : file_(file),
        key_(key),
        array_(file.arrays.at(key)),
        selection_(selection),
        models_(models) {}

  absl::StatusOr<Reading> Settle() const {
    std::optional<Reading> packed = AsPacked();
    ASSIGN_OR_RETURN(Reading reading, packed ? *std::move(packed) : AsDense());
    const int64_t dropped = selection_.drop_latents, latents = reading.view.latents();
    if (dropped < 0 || dropped >= latents) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--drop-latents is %d; it must be from 0 to %d, since %s read as %s has %d", dropped,
          latents - 1, ShapeText(array_.shape), reading.layout, latents));
    }
    reading.view.KeepLatents(dropped, latents - dropped);
    return reading;
  }

 private:
  bool from_comfy() const { return key_ == kComfyKey; }
  size_t rank() const { return array_.shape.size(); }
  int64_t ChannelsIn(const std::string& order) const { return array_.shape[order.find('c')]; }

  // The model for which `count` is `multiple` times the channels, or null.
  const ModelShape* ModelWith(int64_t count, int64_t multiple = 1) const {
    const auto found = std::ranges::find_if(
        models_, [&](const ModelShape& model) { return model.channels * multiple == count; });
    return found == models_.end() ? nullptr : &*found;
  }

  const ModelShape* ModelOfTokens() const {
    if (rank() < 2) return nullptr;
    const auto found = std::ranges::find(models_, array_.shape.back(), &ModelShape::token_values);
    return found == models_.end() ? nullptr : &*found;
  }

  // ComfyUI rescales a file that lacks its marker as if it were Stable Diffusion 1's.
  SpaceClaim ClaimedSpace(const ModelShape* model) const {
    if (!from_comfy()) return {};
    if (!file_.arrays.contains(kComfyMarker)) {
      return {.reason = absl::StrCat("it lacks ComfyUI's marker ", kComfyMarker)};
    }
    if (model != nullptr && model->comfyui_normalizes) {
      return {Space::kNormalized, "as ComfyUI saves this model's latents"};
    }
    const auto prompt = file_.metadata.find("prompt");
    return SpaceOfWorkflow(prompt == file_.metadata.end() ? "" : prompt->second);
  }

  // If --size is that of frames with this many tokens.
  std::optional<Reading> AsPacked() const {
    if (!selection_.size || selection_.layout || selection_.moments || rank() < 2) return {};
    const auto [width, height] = *selection_.size;
    for (const ModelShape& model : models_) {
      const int64_t stride = model.spatial_stride, side = model.token_side * stride;
      if (array_.shape.back() != model.token_values() || side == 0 || width % side != 0 ||
          height % side != 0) {
        continue;
      }
      const int64_t tokens = array_.shape[rank() - 2], in_latent = (width / side) * (height / side);
      if (model.packs_whole_clips ? tokens % in_latent != 0 : tokens != in_latent) continue;
      return Reading{key_, array_.shape, std::string(kPacked),
                     ClipView::Packed(array_, model.token_side, height / stride, width / stride),
                     ClaimedSpace(&model)};
    }
    return {};
  }

  absl::Status RefuseTokens(const ModelShape& model) const {
    const int64_t side = model.token_side * model.spatial_stride;
    const std::string tokens =
        absl::StrFormat("the shape %s looks like %d packed tokens, each of %dx%d pixels",
                        ShapeText(array_.shape), array_.shape[rank() - 2], side, side);
    if (!selection_.size) {
      return absl::InvalidArgumentError(tokens + "; give the frames' --size WIDTHxHEIGHT");
    }
    return absl::InvalidArgumentError(
        absl::StrFormat("%s, and those do not make --size %dx%d; give the size that was generated",
                        tokens, selection_.size->width, selection_.size->height));
  }

  // The orders to try, the likeliest first.
  absl::StatusOr<std::vector<std::string>> Orders() const {
    if (selection_.layout) {
      ASSIGN_OR_RETURN(const std::string order, FitAxisOrder(*selection_.layout, array_.shape));
      return std::vector{order};
    }
    // ComfyUI keeps a batch and then the channels.
    if (from_comfy() && rank() == 4) return std::vector<std::string>{"bchw"};
    if (from_comfy() && rank() == 5) return std::vector<std::string>{"bcthw"};
    return UsualAxisOrders(rank());
  }

  bool HoldsMoments(const std::string& order) const {
    if (ModelWith(ChannelsIn(order), 2) == nullptr) return false;
    return selection_.moments || HasStatistics(file_.arrays) ||
           EndsInLogVariance(ClipView::Dense(array_, order));
  }

  Reading As(const std::string& order) const {
    return {key_, array_.shape, order, ClipView::Dense(array_, order),
            ClaimedSpace(ModelWith(ChannelsIn(order)))};
  }

  Reading AsMoments(const std::string& order) const {
    Reading reading = As(order);
    const int64_t half = reading.view.channels() / 2;
    reading.view.KeepChannels(0, half);
    reading.space = {Space::kRaw, "as an encoder gives its mean"};
    if (selection_.moments) return reading;
    const std::vector<std::string> others = OrdersWith(half, array_.shape);
    reading.notes.push_back(absl::StrFormat(
        "its %d channels are taken for a mean and a log-variance, and the mean is decoded; "
        "--moments says so%s",
        2 * half, others.empty() ? "" : ", and --layout " + others.front() + " is the other way"));
    return reading;
  }

  absl::StatusOr<Reading> AsDense() const {
    ASSIGN_OR_RETURN(const std::vector<std::string> orders, Orders());
    for (const std::string& order : orders) {
      if (!selection_.moments && ModelWith(ChannelsIn(order)) != nullptr) {
        return WithDoubts(As(order), orders);
      }
      if (HoldsMoments(order)) return AsMoments(order);
    }
    if (selection_.moments) {
      return absl::InvalidArgumentError(
          absl::StrFormat("--moments needs twice a model's channels, such as %d, and the shape is "
                          "%s; leave it out, "
                          "or check --layout",
                          2 * models_.front().channels, ShapeText(array_.shape)));
    }
    if (!selection_.layout && rank() < 4) {
      if (const ModelShape* model = ModelOfTokens()) return RefuseTokens(*model);
      return absl::InvalidArgumentError(absl::StrFormat(
          "the shape %s has rank %d; latents have 5 axes, 4 without the batch, or 3 for an image",
          ShapeText(array_.shape), rank()));
    }
    // The server will say which channels its model takes. An axis of 1 is not the channels.
    return As(orders.size() > 1 && ChannelsIn(orders[0]) == 1 ? orders[1] : orders[0]);
  }

  // No server can notice these mistakes.
  absl::StatusOr<Reading> WithDoubts(Reading reading,
                                     const std::vector<std::string>& orders) const {
    const ClipView& view = reading.view;
    const auto note = [&](const auto&... words) {
      reading.notes.push_back(absl::StrCat("it is read as ", reading.layout, "; ", words...));
    };
    const auto has_the_size = [&](const ModelShape& model) {
      return selection_.size && model.channels == view.channels() &&
             view.width() * model.spatial_stride == selection_.size->width &&
             view.height() * model.spatial_stride == selection_.size->height;
    };
    const bool sized = std::ranges::any_of(models_, has_the_size);
    // Trainers put the latent's size into the tensor's name.
    const bool named = absl::StrContains(key_, absl::StrCat(view.height(), "x", view.width()));
    const ModelShape* tokens_for =
        rank() == 3 && !selection_.layout && !sized && !named ? ModelOfTokens() : nullptr;
    if (selection_.size && !sized) {
      if (tokens_for != nullptr) return RefuseTokens(*tokens_for);
      note("--size unpacks tokens, which these are not, and it resizes nothing");
    }
    if (selection_.layout) return reading;

    if (tokens_for != nullptr) {
      note("for a batch of packed tokens, give the pictures' --size WIDTHxHEIGHT");
    }
    if (from_comfy() && rank() == 4) {
      note("ComfyUI gives a video VAE's latents five axes, even for an image, so these are likely ",
           "of Flux or Stable Diffusion 3, and then their colours will be wrong");
    }
    const auto fits_too = [&](const std::string& order) {
      return order != reading.layout && ChannelsIn(order) == view.channels();
    };
    if (const auto other = std::ranges::find_if(orders, fits_too); other != orders.end()) {
      note("it has two axes of ", view.channels(), ", and --layout ", *other, " is the other way");
    } else if (reading.layout.ends_with('c')) {
      note("if its last axis, of ", view.channels(), ", is the width, it is for another model");
    } else if (reading.layout == "tchw" && view.latents() > 1) {
      note("for a batch of images, give --layout bchw and --item or --all-items");
    }
    if (const int64_t usual = ChannelsIn(orders.front());
        reading.layout != orders.front() && std::ranges::count(kUsualChannels, usual) > 0) {
      note("if its axis of ", usual, " is the channels, ",
           usual == 2 * view.channels() ? "of a mean and a log-variance, give --moments"
                                        : "it is for another model",
           "; if not, --layout ", reading.layout, " says so");
    }
    return reading;
  }

  const ArrayFile& file_;
  const std::string& key_;
  const Array& array_;
  const LatentSelection& selection_;
  const std::span<const ModelShape> models_;
};

}  // namespace

absl::StatusOr<Reading> SettleReading(const ArrayFile& file, const LatentSelection& selection,
                                      std::span<const ModelShape> models) {
  ASSIGN_OR_RETURN(const std::string key, ChooseTensor(file.arrays, selection, models));
  const Array& array = file.arrays.at(key);
  if (!array.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("the type ", Quoted(array.type_name),
                                                   " is not a float; save the latents as float32"));
  }
  if (array.data.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape ", ShapeText(array.shape), " has an empty axis"));
  }
  return Settler(file, key, selection, models).Settle();
}

std::string Describe(const SpaceClaim& claim) {
  return absl::StrCat("it is ", claim.space == Space::kRaw ? "raw" : "normalized", ", ",
                      claim.reason, claim.doubt.empty() ? "" : "; but ", claim.doubt);
}

std::string ExplainMismatch(const Reading& reading, int64_t channels) {
  std::string text =
      absl::StrCat("The shape ", ShapeText(reading.shape), " was read as ", reading.layout);
  if (const auto others = OrdersWith(channels, reading.shape); !others.empty()) {
    absl::StrAppend(&text, "; --layout ", others.front(), " would fit");
  } else if (reading.view.channels() == 2 * channels) {
    absl::StrAppend(&text, "; if it holds a mean and a log-variance, give --moments");
  }
  return text;
}

}  // namespace vaestream::cli
