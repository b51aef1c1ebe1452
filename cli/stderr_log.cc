#include "cli/stderr_log.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <thread>
#include <utility>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace vaestream::cli {
namespace {

using absl::LogSeverityAtLeast;

constexpr size_t kQueueBytes = size_t{256} << 10;
constexpr absl::Duration kLongestWait = absl::Seconds(1);

// gRPC applies GRPC_VERBOSITY to Abseil's log as a whole, which is ours too. So a value that would
// silence anything is taken from it, and applied to its own lines alone.
LogSeverityAtLeast TakeGrpcVerbosity() {
  const char* setting = std::getenv("GRPC_VERBOSITY");
  const bool none = setting != nullptr && absl::EqualsIgnoreCase(setting, "NONE");
  const bool errors = setting != nullptr && absl::EqualsIgnoreCase(setting, "ERROR");
  if (!none && !errors) return LogSeverityAtLeast::kInfo;
  unsetenv("GRPC_VERBOSITY");
  return none ? LogSeverityAtLeast::kInfinity : LogSeverityAtLeast::kError;
}

bool IsFromGrpc(const absl::LogEntry& entry) {
  return absl::StrContains(entry.source_filename(), "src/core/") ||
         absl::StrContains(entry.source_filename(), "src/cpp/");
}

// Not through stdio, whose lock a blocked write would keep from the rest of the process.
void WriteAll(std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd descriptor = {STDERR_FILENO, POLLOUT};
      poll(&descriptor, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

}  // namespace

StderrLog& StderrLog::Start() {
  auto* log = new StderrLog(TakeGrpcVerbosity());
  absl::InitializeLog();
  // Abseil writes only the line that ends the process, which a queue would lose.
  absl::SetStderrThreshold(LogSeverityAtLeast::kFatal);
  absl::AddLogSink(log);
  return *log;
}

void StderrLog::NeverBlock() {
  if (!queues_.exchange(true)) std::thread([this] { WriteQueue(); }).detach();
}

void StderrLog::Send(const absl::LogEntry& entry) {
  const absl::LogSeverity severity = entry.log_severity();
  if (severity == absl::LogSeverity::kFatal || (IsFromGrpc(entry) && severity < grpc_threshold_)) {
    return;
  }
  if (queues_ || severity >= absl::LogSeverity::kWarning) {
    Print(entry.text_message_with_prefix_and_newline());
  }
}

void StderrLog::Print(std::string_view text) {
  if (!queues_) return WriteAll(text);
  const absl::MutexLock lock(mutex_);
  if (queue_.size() >= kQueueBytes) {
    ++dropped_;
    return;
  }
  queue_ += text;
  unwritten_ = true;
}

void StderrLog::AwaitWritten() {
  const auto written = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !unwritten_; };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(&written), kLongestWait);
}

void StderrLog::WriteQueue() {
  int64_t reported = 0;
  while (true) {
    std::string text;
    {
      const absl::MutexLock lock(mutex_);
      unwritten_ = !queue_.empty();
      mutex_.Await(absl::Condition(&unwritten_));
      text = std::exchange(queue_, {});
      if (const int64_t lost = dropped_ - reported; lost > 0) {
        absl::StrAppend(&text, "vaestream: dropped ", lost, " log lines, since stderr was full\n");
        reported += lost;
      }
    }
    WriteAll(text);
  }
}

}  // namespace vaestream::cli
