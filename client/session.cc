#include "client/session.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/internal/frame_index.h"
#include "vaestream/v1/decoder.grpc.pb.h"

namespace vaestream::client {
namespace {

constexpr absl::Duration kOpenTimeout = absl::Seconds(30);
constexpr absl::Duration kInterruptPeriod = absl::Milliseconds(50);
// gRPC aborts the process on a message that protobuf cannot serialize, which is one of 2 GiB.
constexpr size_t kLargestChunk = size_t{1} << 30;

template <typename... Pieces>
absl::Status ProtocolError(const Pieces&... pieces) {
  return absl::InternalError(absl::StrCat("the server broke the protocol: ", pieces...));
}

// Empty unless a balancer gave one that can be sent back to it.
std::string ReplicaName(const grpc::ClientContext& context) {
  const auto& headers = context.GetServerInitialMetadata();
  const auto found = headers.find("vaestream-replica");
  if (found == headers.end()) return "";
  const std::string name(found->second.data(), found->second.size());
  return std::ranges::all_of(name, absl::ascii_isgraph) ? name : "";
}

}  // namespace

absl::StatusOr<uint32_t> CountLatents(const v1::Open& open, v1::DataType dtype,
                                      std::string_view data) {
  const bool is_half = dtype == v1::DATA_TYPE_FLOAT16 || dtype == v1::DATA_TYPE_BFLOAT16;
  if (!is_half && dtype != v1::DATA_TYPE_FLOAT32) {
    return absl::InvalidArgumentError(
        absl::StrCat("dtype is ", dtype, "; use DATA_TYPE_FLOAT32, _FLOAT16 or _BFLOAT16"));
  }
  const uint64_t latent_bytes =
      uint64_t{open.channels()} * open.height() * open.width() * (is_half ? 2 : 4);
  if (latent_bytes == 0 || data.empty() || data.size() % latent_bytes != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a chunk of %d bytes is not one or more whole latents of %d bytes (%s)",
                        data.size(), latent_bytes, v1::DataType_Name(dtype)));
  }
  if (data.size() > kLargestChunk) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a chunk of %d bytes is over the limit of %d; send fewer latents at a time",
                        data.size(), kLargestChunk));
  }
  return data.size() / latent_bytes;
}

Session::Session(const v1::Open& open, Callbacks callbacks)
    : callbacks_(std::move(callbacks)), open_(open), next_latent_(open.first_latent()) {
  if (open.first_latent() == 0 && open.first_wanted_latent() == 0) next_frame_ = 0;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Open(
    const std::shared_ptr<grpc::Channel>& channel, const v1::Open& open, Callbacks callbacks,
    const std::function<absl::Status()>& interrupt, std::set<std::string>* tried) {
  std::unique_ptr<Session> session(new Session(open, std::move(callbacks)));
  if (tried != nullptr && !tried->empty()) {
    session->context_.AddMetadata("vaestream-refused-by", absl::StrJoin(*tried, ","));
  }
  // A deadline would bound the whole stream, so the reader opens it while this thread keeps time.
  session->reader_ = std::thread([self = session.get(), channel, open] {
    self->stream_ = v1::Decoder::Stub(channel).Decode(&self->context_);
    v1::DecodeRequest request;
    *request.mutable_open() = open;
    self->stream_->Write(request);  // If this fails, so does the first read.
    self->Read();
  });
  const absl::Time deadline = absl::Now() + kOpenTimeout;
  while (!session->answered_.WaitForNotificationWithTimeout(kInterruptPeriod)) {
    RETURN_IF_ERROR(interrupt ? interrupt() : absl::OkStatus());
    if (absl::Now() < deadline) continue;
    return absl::DeadlineExceededError(
        absl::StrCat("the server did not answer within ", absl::FormatDuration(kOpenTimeout)));
  }
  if (tried != nullptr && !session->replica_.empty()) tried->insert(session->replica_);
  if (!session->is_open_) return session->Conclude();
  if (session->opened_.heartbeat_ms() > 0) {
    session->watcher_ = std::thread([self = session.get()] { self->Watch(); });
  }
  return session;
}

Session::~Session() {
  if (result_) return;
  Cancel();
  Conclude().IgnoreError();
}

absl::Status Session::Send(v1::DataType dtype, v1::Layout layout, std::string_view data) {
  ASSIGN_OR_RETURN(const uint32_t latents, CountLatents(open_, dtype, data));
  v1::DecodeRequest request;
  v1::Chunk& chunk = *request.mutable_chunk();
  chunk.set_first_latent(next_latent_);
  chunk.set_latents(latents);
  chunk.set_dtype(dtype);
  chunk.set_layout(layout);
  chunk.set_data(data);
  next_latent_ += chunk.latents();
  return Write(request, {chunk.first_latent(), chunk.latents()});
}

absl::Status Session::Reset() {
  v1::DecodeRequest request;
  request.mutable_reset();
  next_latent_ = 0;
  return Write(request, {});
}

absl::Status Session::Finish() {
  if (!result_) HalfClose();
  return Conclude();
}

void Session::Cancel() { Fail(absl::CancelledError("the session was cancelled")); }

absl::Status Session::Write(const v1::DecodeRequest& request, Pending pending) {
  if (result_) {
    return result_->ok() ? absl::FailedPreconditionError("the session has finished") : *result_;
  }
  bool alive = false;
  {
    const absl::MutexLock lock(mutex_);
    // Recorded even if it is never sent, so that a stream that ended early with OK is an error.
    pending_.push_back(pending);
    alive = !ended_ && failure_.ok();
  }
  if (alive) {
    const absl::MutexLock lock(write_mutex_);
    alive = !half_closed_ && stream_->Write(request);
  }
  return alive ? absl::OkStatus() : Conclude();
}

void Session::HalfClose() {
  const absl::MutexLock lock(write_mutex_);
  // If this fails, the final status says why.
  if (!std::exchange(half_closed_, true)) stream_->WritesDone();
}

void Session::Fail(const absl::Status& status) {
  {
    const absl::MutexLock lock(mutex_);
    if (!ended_) failure_.Update(status);
    if (failure_.ok()) return;
  }
  context_.TryCancel();
}

absl::Status Session::Conclude() {
  if (result_) return *result_;
  reader_.join();
  if (watcher_.joinable()) watcher_.join();
  const absl::Status from_server = FromGrpc(stream_->Finish());
  const absl::MutexLock lock(mutex_);
  absl::Status& result = result_.emplace(failure_);
  result.Update(from_server);
  if (!is_open_) result.Update(ProtocolError("it ended the stream without Opened"));
  result.Update(CheckClipIsWhole());
  if (!pending_.empty()) {
    result.Update(ProtocolError("it ended with ", pending_.size(), " unacknowledged message(s)"));
  }
  return result;
}

absl::Status Session::CheckClipIsWhole() const {
  if (!frame_.empty()) return ProtocolError("it ended within frame ", *next_frame_);
  const uint64_t stride = opened_.model().temporal_stride();
  if (stride == 0) return absl::OkStatus();  // The server has not said how many frames are due.
  const uint64_t frames =
      next_frame_.value_or(internal::FirstFrameOf(open_.first_wanted_latent(), stride));
  const uint64_t due = internal::FirstFrameOf(acknowledged_latents_, stride);
  if (frames >= due) return absl::OkStatus();
  return ProtocolError("it ended the clip after ", frames, " frames, and its ",
                       acknowledged_latents_, " latents give ", due);
}

// It counts intervals and reads no clock, so a pause of this whole process is not held against the
// server.
void Session::Watch() {
  const absl::Duration interval = absl::Milliseconds(opened_.heartbeat_ms());
  {
    const absl::MutexLock lock(mutex_);
    do {
      if (mutex_.AwaitWithTimeout(absl::Condition(&ended_), interval)) return;
    } while (!missed_beats_ || ++*missed_beats_ <= kMissedHeartbeats);
  }
  fell_silent_ = true;
  Fail(absl::UnavailableError(absl::StrCat("it has sent nothing for ",
                                           absl::FormatDuration(kMissedHeartbeats * interval),
                                           ", not even a heartbeat")));
}

void Session::Read() {
  v1::DecodeResponse response;
  for (bool first = true; stream_->Read(&response); first = false) {
    {
      const absl::MutexLock lock(mutex_);
      missed_beats_.reset();
    }
    if (first) replica_ = ReplicaName(context_);
    if (const absl::Status status = Handle(response); !status.ok()) Fail(status);
    const absl::MutexLock lock(mutex_);
    if (!failure_.ok()) break;
    missed_beats_ = 0;
  }
  {
    const absl::MutexLock lock(mutex_);
    ended_ = true;
  }
  if (!is_open_) answered_.Notify();
  if (callbacks_.on_end) callbacks_.on_end();
}

absl::Status Session::Handle(const v1::DecodeResponse& response) {
  if (response.has_opened()) {
    if (is_open_) return ProtocolError("it sent Opened twice");
    if (response.opened().frame_bytes() == 0) return ProtocolError("Opened.frame_bytes is 0");
    opened_ = response.opened();
    is_open_ = true;
    answered_.Notify();
  } else if (response.has_frame_part()) {
    return Assemble(response.frame_part());
  } else if (response.has_chunk_done()) {
    const v1::ChunkDone& done = response.chunk_done();
    RETURN_IF_ERROR(Acknowledge({done.first_latent(), done.latents()}));
    acknowledged_latents_ = done.first_latent() + done.latents();
    if (callbacks_.on_chunk_done) callbacks_.on_chunk_done(done);
  } else if (response.has_reset_done()) {
    RETURN_IF_ERROR(Acknowledge({}));
    RETURN_IF_ERROR(CheckClipIsWhole());
    next_frame_ = acknowledged_latents_ = 0;
    if (callbacks_.on_reset_done) callbacks_.on_reset_done();
  } else if (response.has_ending()) {
    HalfClose();  // Or a balancer might lose the error that follows.
  }
  // Draining needs nothing: the status that follows it tells the caller.
  return absl::OkStatus();
}

absl::Status Session::Assemble(const v1::FramePart& part) {
  if (!is_open_) return ProtocolError("it sent a frame before Opened");
  if (!next_frame_) next_frame_ = part.frame();
  if (part.frame() != *next_frame_ || part.offset() != frame_.size()) {
    return ProtocolError("it sent frame ", part.frame(), " at offset ", part.offset(),
                         " in place of frame ", *next_frame_, " at offset ", frame_.size());
  }
  const bool varies = opened_.format() == v1::PIXEL_FORMAT_JPEG;
  const uint64_t size = varies ? part.frame_bytes() : opened_.frame_bytes();
  if (size == 0 || size > opened_.frame_bytes()) {
    return ProtocolError("frame ", part.frame(), " is to have ", size,
                         " bytes, and Opened allows from 1 to ", opened_.frame_bytes());
  }
  const uint64_t end = part.offset() + part.data().size();
  if (end > size) {
    return ProtocolError("frame ", part.frame(), " has ", end, " bytes, and it announced ", size);
  }
  frame_ += part.data();
  if (end < size) return absl::OkStatus();
  if (callbacks_.on_frame) {
    RETURN_IF_ERROR(callbacks_.on_frame({*next_frame_, frame_}));
  }
  frame_.clear();  // This keeps its capacity.
  ++*next_frame_;
  return absl::OkStatus();
}

absl::Status Session::Acknowledge(Pending done) {
  const absl::MutexLock lock(mutex_);
  if (pending_.empty() || pending_.front() != done) {
    return ProtocolError(
        "it acknowledged ",
        done.latents == 0 ? "a Reset" : absl::StrCat("the chunk at latent ", done.first_latent),
        " out of turn");
  }
  pending_.pop_front();
  return absl::OkStatus();
}

}  // namespace vaestream::client
