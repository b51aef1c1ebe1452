#include "server/protocol/wire.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "decoder/families/registry.h"
#include "formats/array.h"
#include "server/protocol/jpeg.h"

namespace vaestream {
namespace {

constexpr uint32_t kShortestHeartbeatMs = 50;

constexpr double kLowestFrameRate = 0.01;

constexpr int kDefaultJpegQuality = 90;

absl::StatusOr<int> FindModel(std::span<const ServedModel> models, std::string_view name) {
  if (name.empty() && models.size() == 1) return 0;
  const auto found = std::ranges::find(models, name, &ServedModel::name);
  if (found != models.end()) return static_cast<int>(found - models.begin());
  const std::string names = absl::StrJoin(
      models, ", ", [](std::string* out, const ServedModel& model) { *out += model.name; });
  if (name.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("Open names no model; choose from ", names));
  }
  return absl::NotFoundError(
      absl::StrCat("there is no model ", Quoted(name), "; this server has ", names));
}

absl::Status WrongChannels(std::span<const ServedModel> models, const ServedModel& model,
                           uint32_t channels) {
  const Variant* variant = VariantWithChannels(channels);
  std::string hint = variant == nullptr
                         ? "check the layout of the latents"
                         : absl::StrCat(channels, " channels are for ", variant->description);
  for (const ServedModel& other : models) {
    if (other.decoder->info().latent_channels != channels) continue;
    absl::StrAppend(&hint, "; this server's model ", other.name, " takes them");
    break;
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("the latents have %d channels, but model %s takes %d; %s", channels,
                      model.name, model.decoder->info().latent_channels, hint));
}

absl::StatusOr<PixelFormat> ReadFormat(v1::PixelFormat format) {
  switch (format) {
    case v1::PIXEL_FORMAT_UNSPECIFIED:
    case v1::PIXEL_FORMAT_RGB8:
    case v1::PIXEL_FORMAT_JPEG:
      return PixelFormat::kRgb8;
    case v1::PIXEL_FORMAT_FLOAT16:
      return PixelFormat::kFloat16;
    case v1::PIXEL_FORMAT_FLOAT32:
      return PixelFormat::kFloat32;
    case v1::PIXEL_FORMAT_YUV420P:
      return PixelFormat::kYuv420p;
    default:
      return absl::UnimplementedError(
          absl::StrCat("pixel format ", static_cast<int>(format),
                       " is unknown; use RGB8, FLOAT16, FLOAT32, YUV420P or JPEG"));
  }
}

absl::StatusOr<int> ReadJpegQuality(const v1::Open& open) {
  const uint32_t quality = open.jpeg_quality();
  if (quality == 0) return kDefaultJpegQuality;
  if (open.format() != v1::PIXEL_FORMAT_JPEG) {
    return absl::InvalidArgumentError(
        absl::StrCat("jpeg_quality is ", quality,
                     ", but the format is not JPEG; set the format, or leave it 0"));
  }
  if (quality > 100) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "jpeg_quality is %d; it must be from 1 to 100, or 0 for %d", quality, kDefaultJpegQuality));
  }
  return static_cast<int>(quality);
}

absl::StatusOr<DType> ReadDType(v1::DataType dtype) {
  switch (dtype) {
    case v1::DATA_TYPE_FLOAT32:
      return DType::kFp32;
    case v1::DATA_TYPE_FLOAT16:
      return DType::kFp16;
    case v1::DATA_TYPE_BFLOAT16:
      return DType::kBf16;
    default:
      return absl::InvalidArgumentError(
          "the chunk's dtype is unset or unknown; set FLOAT32, FLOAT16 or BFLOAT16");
  }
}

}  // namespace

v1::Model Describe(const ServedModel& served) {
  const Decoder& decoder = *served.decoder;
  const ModelInfo& info = decoder.info();
  v1::Model model;
  model.set_name(served.name);
  model.set_architecture(info.architecture);
  model.set_weights_digest(info.digest);
  model.set_operator_set(decoder.backend().name());
  model.set_precision(decoder.precision());
  model.set_latent_channels(info.latent_channels);
  model.set_spatial_stride(info.spatial_stride);
  model.set_temporal_stride(info.temporal_stride);
  model.set_history_latents(decoder.schedule().most_history());
  model.set_least_history_latents(decoder.schedule().least_history());
  model.set_fingerprint(served.fingerprint);
  model.set_lookahead_latents(decoder.schedule().lookahead());
  model.mutable_latents_mean()->Assign(info.statistics.mean.begin(), info.statistics.mean.end());
  model.mutable_latents_std()->Assign(info.statistics.std.begin(), info.statistics.std.end());
  return model;
}

absl::StatusOr<OpenRequest> ReadOpen(std::span<const ServedModel> models, const v1::Open& open) {
  ASSIGN_OR_RETURN(const int index, FindModel(models, open.model()));
  const ServedModel& model = models[index];
  if (open.space() != v1::LATENT_SPACE_NORMALIZED && open.space() != v1::LATENT_SPACE_RAW) {
    return absl::InvalidArgumentError(
        "the latent space is unset or unknown: set NORMALIZED for a diffusion model's latents, or "
        "RAW for those that a VAE's decode takes");
  }
  if (open.channels() != model.decoder->info().latent_channels) {
    return WrongChannels(models, model, open.channels());
  }
  const double rate = open.frames_per_second();
  if (!std::isfinite(rate) || (rate != 0 && rate < kLowestFrameRate)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "frames_per_second is %g; it must be finite and at least %g, or 0 to reserve nothing", rate,
        kLowestFrameRate));
  }
  const auto side = [](uint32_t value) {
    return static_cast<int>(std::min<uint32_t>(value, INT_MAX));
  };
  OpenRequest request = {
      .session = {.model = index,
                  .options = {.latent = {side(open.height()), side(open.width())},
                              .first_latent = static_cast<int64_t>(open.first_latent()),
                              .first_wanted_latent =
                                  static_cast<int64_t>(open.first_wanted_latent()),
                              .seed = open.seed()},
                  .frames_per_second = rate},
      .normalized = open.space() == v1::LATENT_SPACE_NORMALIZED};
  ASSIGN_OR_RETURN(request.session.options.format, ReadFormat(open.format()));
  if (open.format() != v1::PIXEL_FORMAT_UNSPECIFIED) request.format = open.format();
  ASSIGN_OR_RETURN(request.jpeg_quality, ReadJpegQuality(open));
  if (open.heartbeat_ms() > 0) {
    request.heartbeat = absl::Milliseconds(std::max(open.heartbeat_ms(), kShortestHeartbeatMs));
  }
  SessionRequest& session = request.session;
  if (open.clip_latents() > 0) {
    session.clip_latents = static_cast<int64_t>(std::min<uint64_t>(open.clip_latents(), INT64_MAX));
  }
  session.options.one_latent = session.clip_latents == 1;
  session.chunk_latents = static_cast<int>(
      std::min<int64_t>({open.chunk_latents() > 0 ? open.chunk_latents() : kMostLatentsInChunk,
                         kMostLatentsInChunk, session.clip_latents}));
  RETURN_IF_ERROR(model.decoder->Check(request.session.options));
  request.frame = request.session.options.latent.Scaled(model.decoder->info().spatial_stride);
  return request;
}

v1::Opened WriteOpened(const ServedModel& model, const OpenRequest& request) {
  const Extent frame = request.frame;
  v1::Opened opened;
  opened.set_session_id(request.session.name);
  *opened.mutable_model() = Describe(model);
  opened.set_frame_height(frame.height);
  opened.set_frame_width(frame.width);
  opened.set_format(request.format);
  opened.set_frame_bytes(request.format == v1::PIXEL_FORMAT_JPEG
                             ? LargestJpegBytes(frame)
                             : PixelBytes(frame, request.session.options.format));
  opened.set_short_history(!model.decoder->RebuildsExactly(request.session.options));
  opened.set_heartbeat_ms(absl::ToInt64Milliseconds(request.heartbeat));
  return opened;
}

v1::ChunkDone WriteChunkDone(const ChunkReceipt& receipt) {
  v1::ChunkDone done;
  done.set_first_latent(receipt.first_latent);
  done.set_latents(receipt.latents);
  done.set_queue_ms(absl::ToDoubleMilliseconds(receipt.queued));
  done.set_decode_ms(receipt.decode_ms);
  return done;
}

absl::StatusOr<std::vector<PackedLatent>> ReadChunk(const ServedModel& model,
                                                    const OpenRequest& request, int64_t next_latent,
                                                    size_t most_bytes, const v1::Chunk& chunk) {
  if (chunk.data().size() > most_bytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the chunk has %d bytes, and the limit is %d; send fewer latents in each, or raise the "
        "server's --max-chunk-mib, which counts up to a sixth of --host-memory-mib",
        chunk.data().size(), most_bytes));
  }
  if (chunk.first_latent() != next_latent) {
    return absl::InvalidArgumentError(
        absl::StrFormat("chunk out of order: it begins at latent %d, but latent %d is next",
                        chunk.first_latent(), next_latent));
  }
  const SessionRequest& session = request.session;
  if (chunk.latents() > session.clip_latents - next_latent) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the chunk takes the clip to %d latents, but Open.clip_latents is %d",
                        next_latent + chunk.latents(), session.clip_latents));
  }
  if (chunk.latents() < 1 || chunk.latents() > session.chunk_latents) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a chunk must hold from 1 to %d latents%s, not %d", session.chunk_latents,
        session.chunk_latents < kMostLatentsInChunk ? ", as Open said" : "", chunk.latents()));
  }
  if (chunk.layout() != v1::LAYOUT_CTHW && chunk.layout() != v1::LAYOUT_TCHW) {
    return absl::InvalidArgumentError("the chunk's layout is unset or unknown; set CTHW or TCHW");
  }
  ASSIGN_OR_RETURN(const DType dtype, ReadDType(chunk.dtype()));
  return PackLatents(model.decoder->info(), model.decoder->backend().dtype(),
                     {.first_latent = next_latent,
                      .latents = chunk.latents(),
                      .extent = request.session.options.latent,
                      .dtype = dtype,
                      .channels_first = chunk.layout() == v1::LAYOUT_CTHW,
                      .normalized = request.normalized,
                      .data = chunk.data()});
}

}  // namespace vaestream
