#include "cli/decode_command.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <future>
#include <memory>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/architecture.h"
#include "cli/progress.h"
#include "cli/signal_guard.h"
#include "cli/spool.h"
#include "client/resuming_session.h"

namespace vaestream::cli {
namespace {

// Half of the server's receive limit, less room for a chunk's other fields.
constexpr int64_t kLargestChunkBytes = (32 << 20) - 64;
// How soon a signal is noticed.
constexpr std::chrono::milliseconds kTick{50};

absl::Status About(std::string_view subject, const absl::Status& status) {
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

absl::StatusOr<v1::LatentSpace> ChooseSpace(const DecodeOptions& options, const LatentFile& file) {
  using enum LatentFile::Origin;
  if (file.origin() == kComfyUi && options.space == v1::LATENT_SPACE_NORMALIZED) {
    Progress::Warn(absl::StrCat(options.latents,
                                " is from ComfyUI, whose own samplers save raw "
                                "latents; taking it as normalized, as --space says"));
  }
  if (options.space != v1::LATENT_SPACE_UNSPECIFIED) return options.space;
  if (file.origin() == kComfyUi) return v1::LATENT_SPACE_RAW;
  return absl::InvalidArgumentError(absl::StrCat(
      options.latents, ": the file ",
      file.origin() == kUnmarkedComfyUi ? "lacks ComfyUI's marker latent_format_version_0, so it "
                                        : "",
      "does not tell its latent space; give --space normalized for a diffusion model's latents, or "
      "--space raw for those that a VAE's decode takes"));
}

// No server can notice these mistakes.
void WarnOfAGuessedLayout(const std::string& path, const LatentFile& file) {
  std::string doubt;
  if (const auto other = file.OtherLayoutWith(file.channels())) {
    doubt = absl::StrFormat("it has two axes of %d, and --layout %s is the other way",
                            file.channels(), *other);
  } else if (file.layout().ends_with('c')) {
    doubt = absl::StrFormat("if its last axis, of %d, is the width, it is not for a Wan VAE",
                            file.channels());
  } else if (file.layout() == "tchw" && file.latents() > 1) {
    doubt = "for a batch of images, give --layout bchw and --item";
  }
  if (!doubt.empty())
    Progress::Warn(absl::StrCat(path, " is read as ", file.layout(), "; ", doubt));
}

// Finds what Destination::Open would refuse, and leaves nothing behind.
absl::Status CheckOutput(const DecodeOptions& options) {
  const SignalGuard signals;
  RETURN_IF_ERROR(Destination::Open(options.output, options.latents).status());
  return signals.status();
}

// Whether a writer for `format` can take the frames that `opened` announces.
bool Announces(const v1::Opened& opened, v1::PixelFormat format) {
  if (format == v1::PIXEL_FORMAT_JPEG) return opened.format() == format;
  const int64_t shape[] = {opened.frame_height(), opened.frame_width()};
  const int64_t rgb_bytes = CheckedBytes(shape, 3).value_or(0);
  return opened.frame_bytes() == (format == v1::PIXEL_FORMAT_RGB8 ? rgb_bytes : rgb_bytes / 2);
}

std::optional<v1::Model> Choose(const std::vector<v1::Model>& models, const std::string& name) {
  for (const v1::Model& model : models) {
    if (name.empty() ? models.size() == 1 : model.name() == name) return model;
  }
  return std::nullopt;
}

// Decodes a file into a writer, in one or more consecutive parts that run at once.
class Job {
 public:
  Job(const DecodeOptions& options, const LatentFile& file,
      std::shared_ptr<client::Replicas> replicas, const SignalGuard& signals,
      const Destination& output)
      : options_(options),
        file_(file),
        replicas_(std::move(replicas)),
        signals_(signals),
        output_(output) {}

  // Opens every part's session.
  absl::Status Open() {
    const int64_t wanted = file_.latents() - options_.from_latent;
    const int64_t parts = std::min<int64_t>(options_.parallel, wanted);
    // If there is no such model, the server will say so.
    std::optional<v1::Model> model;
    if (options_.from_latent > 0) {
      ASSIGN_OR_RETURN(const auto models, replicas_->ListModels());
      model = Choose(models, options_.model_name);
    }
    for (int64_t i = 0; i < parts; ++i) {
      Part& part = parts_.emplace_back();
      part.first_wanted = options_.from_latent + wanted * i / parts;
      part.end = options_.from_latent + wanted * (i + 1) / parts;
      if (model) part.first = std::max<int64_t>(0, part.first_wanted - model->history_latents());
      if (i > 0) part.spool.emplace(output_.spool_folder);
      RETURN_IF_ERROR(OpenPart(part, i > 0 ? model : std::nullopt));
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
    Progress progress(total);
    while (done.wait_for(kTick) != std::future_status::ready) {
      uint64_t frames = 0;
      for (const Part& part : parts_) frames += part.frames;
      progress.Show(frames);
      Note(signals_.status());
    }
    for (Part& part : parts_) part.done.wait();
    RETURN_IF_ERROR(status());
    return absl::StrCat(total, total == 1 ? " frame of " : " frames of ", FrameSize(opened()));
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

  absl::Status OpenPart(Part& part, std::optional<v1::Model> like) {
    v1::Open open;
    open.set_model(options_.model_name);
    open.set_channels(file_.channels());
    open.set_height(file_.height());
    open.set_width(file_.width());
    open.set_space(options_.space);
    open.set_format(output_.format);
    open.set_jpeg_quality(options_.output.jpeg_quality);
    open.set_first_latent(part.first);
    open.set_first_wanted_latent(part.first_wanted);
    FrameWriter& sink = part.spool ? *part.spool : *output_.writer;
    const auto on_frame = [this, &part, &sink](const client::Frame& frame) {
      if (!started_) return absl::InternalError("the server sent a frame before it had any latent");
      ++part.frames;
      const absl::Status written = About(output_.name, sink.Write(frame.data));
      Note(written);
      return written;
    };
    auto session =
        client::ResumingSession::Open(replicas_, open, {on_frame},
                                      {.resume_time = absl::Seconds(options_.resume_seconds),
                                       .model = std::move(like),
                                       .on_warning = Progress::Warn},
                                      [&] { return signals_.status(); });
    if (!session.ok()) return ExplainRefusal(session.status());
    part.session = *std::move(session);

    const v1::Opened& answer = part.session->opened();
    if (FrameSize(answer) != FrameSize(opened()) || !Announces(answer, output_.format)) {
      return absl::InternalError(absl::StrFormat(
          "server %s: its frames of %s have %d bytes, so are not %s", part.session->address(),
          FrameSize(opened()), answer.frame_bytes(), v1::PixelFormat_Name(output_.format)));
    }
    const Architecture* known =
        FindArchitecture(&Architecture::name, answer.model().architecture());
    const FrameRate rate = options_.output.fps.value_or(
        known != nullptr ? FrameRate{known->frames_per_second} : FrameRate{});
    return About(output_.name, sink.Start({answer.frame_height(), answer.frame_width(), rate}));
  }

  // Adds what only this side knows to the server's reason for not opening a session.
  absl::Status ExplainRefusal(const absl::Status& refusal) const {
    if (!absl::IsInvalidArgument(refusal)) return refusal;
    const std::optional<v1::Model> model =
        Choose(replicas_->ListModels().value_or(std::vector<v1::Model>()), options_.model_name);
    const int64_t channels = model ? model->latent_channels() : 0;
    const std::optional<std::string> other = file_.OtherLayoutWith(channels);
    if (channels == file_.channels() || !other) return About(options_.latents, refusal);
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: %s. The file was read as %s; --layout %s would fit", options_.latents,
                        refusal.message(), file_.layout(), *other));
  }

  absl::Status SendPart(Part& part) {
    started_ = true;
    v1::DataType dtype = v1::DATA_TYPE_FLOAT32;
    if (file_.dtype() == DType::kFp16) dtype = v1::DATA_TYPE_FLOAT16;
    if (file_.dtype() == DType::kBf16) dtype = v1::DATA_TYPE_BFLOAT16;
    const int64_t chunk =
        std::min<int64_t>(options_.chunk, kLargestChunkBytes / file_.latent_bytes());
    absl::Status sent;
    for (int64_t first = part.first; first < part.end && sent.ok(); first += chunk) {
      const int64_t count = std::min(chunk, part.end - first);
      sent = part.session->Send(dtype, v1::LAYOUT_TCHW, file_.Read(first, count));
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
  const std::shared_ptr<client::Replicas> replicas_;
  const SignalGuard& signals_;
  const Destination& output_;
  std::atomic<bool> started_ = false;
  absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::deque<Part> parts_;  // Last, since the sessions' callbacks use the rest.
};

}  // namespace

absl::Status RunDecode(DecodeOptions options,
                       const std::function<absl::StatusOr<std::string>()>& server_address) {
  for (const auto& [flag, value] :
       {std::pair("--chunk", options.chunk), std::pair("--parallel", options.parallel)}) {
    if (value >= 1) continue;
    return absl::InvalidArgumentError(absl::StrCat(flag, " is ", value, "; it must be at least 1"));
  }
  ASSIGN_OR_RETURN(const LatentFile file, LatentFile::Open(options.latents, options.selection));
  ASSIGN_OR_RETURN(options.space, ChooseSpace(options, file));
  if (!options.selection.layout) WarnOfAGuessedLayout(options.latents, file);
  if (file.latent_bytes() > kLargestChunkBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s: one latent of %s has %d bytes, and a message holds %d; check --layout, or use fp16",
        options.latents, ShapeText({{file.channels(), file.height(), file.width()}}),
        file.latent_bytes(), kLargestChunkBytes));
  }
  if (options.from_latent < 0 || options.from_latent >= file.latents()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--from-latent is %d; it must be from 0 to %d, the last latent of %s",
                        options.from_latent, file.latents() - 1, options.latents));
  }
  RETURN_IF_ERROR(CheckOutput(options));
  // This may download a model for minutes, so signals stay fatal, and there is nothing to clean up.
  ASSIGN_OR_RETURN(const std::string address, server_address());

  // The order of these matters: the writer stops, its files go, and then signals are fatal again.
  const SignalGuard signals;
  ASSIGN_OR_RETURN(const Destination output, Destination::Open(options.output, options.latents));
  ASSIGN_OR_RETURN(auto replicas, client::Replicas::Create(address, options.connection));
  Job job(options, file, std::move(replicas), signals, output);
  const absl::Status opened = job.Open();
  const absl::StatusOr<std::string> frames = opened.ok() ? job.Run() : opened;
  // Ctrl-C reaches ffmpeg too, so a signal explains any other error.
  RETURN_IF_ERROR(signals.status()).SetAppend() << (output.staged ? "; nothing was written" : "");
  RETURN_IF_ERROR(frames.status());
  if (output.staged) {
    RETURN_IF_ERROR(About(output.name, output.staged->Commit()));
  }
  absl::FPrintF(stderr, "Wrote %s to %s\n", *frames, output.name);
  return absl::OkStatus();
}

}  // namespace vaestream::cli
