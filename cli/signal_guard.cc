#include "cli/signal_guard.h"

#include <atomic>
#include <cstring>

#include "absl/strings/str_cat.h"

namespace vaestream::cli {
namespace {

std::atomic<int> noted = 0;
static_assert(decltype(noted)::is_always_lock_free, "a signal handler may take no lock");

void Note(int number) { noted = number; }

}  // namespace

SignalGuard::SignalGuard() {
  noted = 0;
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}) {
    sigaction(number, nullptr, &previous_[number]);
    if (number == SIGHUP && previous_[number].sa_handler == SIG_IGN) continue;  // Under nohup.
    struct sigaction action{};
    action.sa_handler = number == SIGPIPE || number == SIGXFSZ ? SIG_IGN : Note;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

SignalGuard::~SignalGuard() {
  for (const auto& [number, action] : previous_) sigaction(number, &action, nullptr);
}

absl::Status SignalGuard::status() const {
  if (noted == 0) return absl::OkStatus();
  return absl::CancelledError(absl::StrCat("interrupted by SIG", sigabbrev_np(noted)));
}

}  // namespace vaestream::cli
