#ifndef VAESTREAM_CLI_SIGNAL_GUARD_H_
#define VAESTREAM_CLI_SIGNAL_GUARD_H_

#include <csignal>
#include <map>

#include "absl/status/status.h"

namespace vaestream::cli {

// While it lives, signals that would end the process give it the chance to clean up instead.
// SIGINT, SIGTERM and SIGHUP are noted, whichever thread they reach. SIGPIPE and SIGXFSZ are
// ignored, so that the write fails. Only one guard may live at a time.
class SignalGuard {
 public:
  SignalGuard();
  SignalGuard(const SignalGuard&) = delete;
  SignalGuard& operator=(const SignalGuard&) = delete;
  ~SignalGuard();

  // CANCELLED once a signal has been noted.
  absl::Status status() const;

 private:
  std::map<int, struct sigaction> previous_;
};

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_SIGNAL_GUARD_H_
