#ifndef VAESTREAM_CLI_STDERR_LOG_H_
#define VAESTREAM_CLI_STDERR_LOG_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/base/log_severity.h"
#include "absl/base/thread_annotations.h"
#include "absl/log/log_sink.h"
#include "absl/synchronization/mutex.h"

namespace vaestream::cli {

// The program's log, which begins with warnings and errors. Thread-safe.
class StderrLog final : private absl::LogSink {
 public:
  // Call it once, before gRPC starts. The log lives as long as the process.
  static StderrLog& Start();

  // For a server: logs information too, and never blocks a caller. A thread of its own writes the
  // lines, and those that find its queue full are dropped and counted.
  void NeverBlock();
  int64_t dropped() const { return dropped_; }

  // Writes `text` as it is, in order with the log.
  void Print(std::string_view text);
  // Waits for the queue to be written, but no longer than a second.
  void AwaitWritten();

 private:
  explicit StderrLog(absl::LogSeverityAtLeast grpc_threshold) : grpc_threshold_(grpc_threshold) {}

  void Send(const absl::LogEntry& entry) override;
  [[noreturn]] void WriteQueue();

  const absl::LogSeverityAtLeast grpc_threshold_;
  std::atomic<bool> queues_ = false;
  std::atomic<int64_t> dropped_ = 0;
  absl::Mutex mutex_;
  std::string queue_ ABSL_GUARDED_BY(mutex_);
  bool unwritten_ ABSL_GUARDED_BY(mutex_) = false;  // In the queue, or taken from it.
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_STDERR_LOG_H_
