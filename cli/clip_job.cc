#include "cli/clip_job.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/progress.h"
#include "cli/signal_guard.h"
#include "cli/spool.h"
#include "client/resuming_session.h"
#include "decoder/families/registry.h"

namespace vaestream::cli {
namespace {

// How soon a signal is noticed.
constexpr std::chrono::milliseconds kTick{50};

absl::Status About(std::string_view subject, const absl::Status& status) {
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

// Decodes a file into a writer, in one or more consecutive parts that run at once.
class Job {
 public:
  Job(const Clip& clip, const Destination& output, const ClipJobContext& context)
      : options_(clip.options),
        file_(clip.file),
        model_(clip.model),
        context_(context),
        output_(output) {}

  // Opens every part's session.
  absl::Status Open() {
    const int64_t wanted = file_.latents() - options_.from_latent;
    const int64_t parts = std::min<int64_t>(options_.parallel, wanted);
    std::optional<v1::Model> model = model_;
    for (int64_t i = 0; i < parts; ++i) {
      Part& part = parts_.emplace_back();
      part.first_wanted = options_.from_latent + wanted * i / parts;
      part.end = options_.from_latent + wanted * (i + 1) / parts;
      if (model) part.first = std::max<int64_t>(0, part.first_wanted - model->history_latents());
      if (i > 0) part.spool.emplace(output_.spool_folder);
      RETURN_IF_ERROR(OpenPart(part, i > 0 || context_.only_these_weights ? model : std::nullopt));
      model = opened().model();
    }
    return absl::OkStatus();
  }

  // Returns a description of the frames.
  absl::StatusOr<std::string> Run() {
    // Whatever may block runs on other threads, which leaves this one free to cancel it.
    for (Part& part : parts_) {
      part.done = std::async(std::launch::async, [&] { Note(SendPart(part)); });
    }
    const std::future<void> done = std::async(std::launch::async, [&] { Note(Join()); });
    const uint64_t total = FramesOf(options_.from_latent, file_.latents());
    do {
      uint64_t frames = 0;
      for (const Part& part : parts_) frames += part.frames;
      context_.on_progress(frames, total);
      Note(context_.signals.status());
    } while (done.wait_for(kTick) != std::future_status::ready);
    for (Part& part : parts_) part.done.wait();
    RETURN_IF_ERROR(status());
    context_.on_progress(total, total);
    const bool one = total == 1 || options_.output.frame;
    return absl::StrCat(one ? "1 frame" : absl::StrCat(total, " frames"), " of ",
                        FrameSize(opened()));
  }

 private:
  struct Part {
    int64_t first = 0;  // Latents from here to `first_wanted` only rebuild the state.
    int64_t first_wanted = 0;
    int64_t end = 0;
    std::optional<Spool> spool;  // The first part goes straight to the writer.
    std::atomic<uint64_t> frames = 0;
    std::unique_ptr<client::ResumingSession> session;
    std::shared_future<void> done;
  };

  static std::string FrameSize(const v1::Opened& opened) {
    return absl::StrCat(opened.frame_width(), "x", opened.frame_height());
  }

  const v1::Opened& opened() const { return parts_.front().session->opened(); }

  uint64_t FramesOf(int64_t first, int64_t end) const {
    const int64_t stride = opened().model().temporal_stride();
    return first == 0 ? 1 + (end - 1) * stride : (end - first) * stride;
  }

  int64_t ChunkLatents() const {
    return std::min<int64_t>(options_.chunk, kLargestChunkBytes / file_.latent_bytes());
  }

  int64_t SendsUpTo(const Part& part) const {
    return std::min<int64_t>(part.end + opened().model().lookahead_latents(), file_.latents());
  }

  absl::Status OpenPart(Part& part, std::optional<v1::Model> like) {
    v1::Open open;
    open.set_model(options_.model_name);
    open.set_channels(file_.channels());
    open.set_height(file_.height());
    open.set_width(file_.width());
    open.set_space(options_.space);
    open.set_format(output_.format);
    open.set_jpeg_quality(options_.output.jpeg_quality);
    open.set_seed(options_.seed);
    open.set_clip_latents(file_.latents());
    open.set_chunk_latents(ChunkLatents());
    open.set_first_latent(part.first);
    open.set_first_wanted_latent(part.first_wanted);
    FrameWriter& sink = part.spool ? *part.spool : *output_.writer;
    const auto on_frame = [this, &part, &sink](const client::Frame& frame) {
      if (!started_) return absl::InternalError("the server sent a frame before it had any latent");
      // The latents that a part sends for look-ahead also give frames of the next part.
      if (frame.index >= FramesOf(0, part.end) && SendsUpTo(part) > part.end)
        return absl::OkStatus();
      ++part.frames;
      const absl::Status written = About(output_.name, sink.Write(frame.data));
      Note(written);
      return written;
    };
    auto session =
        client::ResumingSession::Open(context_.replicas, open, {on_frame},
                                      {.resume_time = absl::Seconds(options_.resume_seconds),
                                       .model = std::move(like),
                                       .on_warning = Progress::Warn},
                                      [&] { return context_.signals.status(); });
    if (!session.ok()) return ExplainRefusal(session.status());
    part.session = *std::move(session);

    const v1::Opened& answer = part.session->opened();
    if (FrameSize(answer) != FrameSize(opened()) || !output_.Takes(answer)) {
      return absl::InternalError(absl::StrFormat(
          "server %s: its frames of %s have %d bytes, so are not %s", part.session->address(),
          FrameSize(opened()), answer.frame_bytes(), v1::PixelFormat_Name(output_.format)));
    }
    const Variant* known = VariantNamed(answer.model().architecture());
    const FrameRate rate = options_.output.fps.value_or(
        known != nullptr ? FrameRate{known->frames_per_second} : FrameRate{});
    return About(output_.name, sink.Start({answer.frame_height(), answer.frame_width(), rate}));
  }

  // Adds what only this side knows to the server's reason for not opening a session.
  absl::Status ExplainRefusal(const absl::Status& refusal) const {
    if (!absl::IsInvalidArgument(refusal)) return refusal;
    if (!model_ || model_->latent_channels() == file_.channels()) {
      return About(options_.latents, refusal);
    }
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: %s. %s", options_.latents, refusal.message(),
                        ExplainMismatch(file_.reading(), model_->latent_channels())));
  }

  absl::Status SendPart(Part& part) {
    started_ = true;
    v1::DataType dtype = v1::DATA_TYPE_FLOAT32;
    if (file_.dtype() == DType::kFp16) dtype = v1::DATA_TYPE_FLOAT16;
    if (file_.dtype() == DType::kBf16) dtype = v1::DATA_TYPE_BFLOAT16;
    const int64_t chunk = ChunkLatents();
    absl::Status sent;
    const int64_t end = SendsUpTo(part);
    for (int64_t first = part.first; first < end && sent.ok(); first += chunk) {
      const std::string latents = file_.Read(first, std::min(chunk, end - first));
      RETURN_IF_ERROR(file_.CheckUnchanged());
      sent = part.session->Send(dtype, v1::LAYOUT_TCHW, latents);
    }
    if (sent.ok()) sent = part.session->Finish();
    if (!sent.ok()) return absl::IsInvalidArgument(sent) ? About(options_.latents, sent) : sent;
    if (const uint64_t due = FramesOf(part.first_wanted, part.end); part.frames != due) {
      return absl::InternalError(absl::StrFormat(
          "server %s: it sent %d frames, and %d latents make %d", part.session->address(),
          part.frames.load(), part.end - part.first_wanted, due));
    }
    return part.spool ? About(output_.name, part.spool->Finish()) : absl::OkStatus();
  }

  absl::Status Join() {
    for (Part& part : parts_) {
      part.done.wait();
      RETURN_IF_ERROR(status());
      if (!part.spool) continue;
      RETURN_IF_ERROR(About(output_.name, part.spool->MoveTo(*output_.writer)));
    }
    return About(output_.name, output_.writer->Finish());
  }

  // The first error is the job's, and stops everything.
  void Note(const absl::Status& result) {
    const absl::MutexLock lock(mutex_);
    if (result.ok() || !status_.ok()) return;
    status_ = result;
    output_.writer->Cancel();
    for (Part& part : parts_) {
      part.session->Cancel();
      if (part.spool) part.spool->Cancel();
    }
  }

  absl::Status status() {
    const absl::MutexLock lock(mutex_);
    return status_;
  }

  const DecodeOptions& options_;
  const LatentFile& file_;
  const std::optional<v1::Model>& model_;
  const ClipJobContext& context_;
  const Destination& output_;
  std::atomic<bool> started_ = false;
  absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::deque<Part> parts_;  // Last, since the sessions' callbacks use the rest.
};

}  // namespace

std::optional<v1::Model> ChooseModel(const std::vector<v1::Model>& models,
                                     const std::string& name) {
  for (const v1::Model& model : models) {
    if (name.empty() ? models.size() == 1 : model.name() == name) return model;
  }
  return std::nullopt;
}

absl::StatusOr<std::string> DecodeClip(const Clip& clip, const Destination& output,
                                       const ClipJobContext& context) {
  Job job(clip, output, context);
  const absl::Status opened = job.Open();
  absl::StatusOr<std::string> frames = opened.ok() ? job.Run() : opened;
  // Ctrl-C reaches ffmpeg too, so a signal explains any other error.
  RETURN_IF_ERROR(context.signals.status()).SetAppend()
      << (output.staged ? "; nothing was written" : "");
  if (frames.ok() && output.staged) {
    RETURN_IF_ERROR(About(output.name, output.staged->Commit()));
  }
  return frames;
}

}  // namespace vaestream::cli
