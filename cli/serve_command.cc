#include "cli/serve_command.h"

#include <semaphore.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "cli/process.h"
#include "cli/verify_command.h"
#include "cli/version.h"
#include "decoder/runtime/load_decoder.h"
#include "kernels/device/host.h"
#include "server/grpc/server.h"
#include "server/model_name.h"

namespace vaestream::cli {
namespace {

// Posted by a signal or a lost device. A semaphore, since a handler may use little else.
sem_t stop_serving;

// How long the server may take to stop, after its last call has had its time to drain.
constexpr absl::Duration kStoppingTime = absl::Seconds(3);

void HandleStopSignals(void (*handler)(int)) {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, handler);
}

// CLI::Range lets NaN through.
std::string NotNan(const std::string& value) {
  double number = 0;
  return absl::SimpleAtod(value, &number) && !std::isnan(number) ? "" : value + " is not a number";
}

CLI::Option* AddSeconds(CLI::App& command, const std::string& name, absl::Duration& value,
                        double least, const std::string& help) {
  return command
      .add_option_function<double>(
          name, [&value](double seconds) { value = absl::Seconds(seconds); }, help)
      ->check(NotNan)
      ->check(CLI::Range(least, 1e9).description(""))
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(value)));
}

// Splits [NAME=]VALUE. A name has no slash, so "./a=b" is a path.
std::pair<std::string, std::string> SplitName(const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || text.find('/') < equals) return {"", text};
  return {text.substr(0, equals), text.substr(equals + 1)};
}

absl::Status PinDigests(const std::vector<std::string>& pins, std::vector<ServedModel>& models) {
  for (const std::string& pin : pins) {
    const auto [name, digest] = SplitName(pin);
    const auto model = name.empty() && models.size() == 1
                           ? models.begin()
                           : std::ranges::find(models, name, &ServedModel::name);
    if (model == models.end() || digest.empty() || !model->digest.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--weights-digest ", pin, " does not pin one model once; give NAME=sha256:HEX"));
    }
    model->digest = digest;
  }
  return absl::OkStatus();
}

absl::Status LimitMemory(Device& device, size_t mebibytes) {
  if (mebibytes == 0) return absl::OkStatus();
  const size_t bytes = mebibytes << 20;
  if (bytes <= device.allocated_bytes() || bytes > device.memory_limit()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--memory-mib is %d; it must be above the weights' %.1f and at most the "
                        "%.0f that %s offers",
                        mebibytes, Mebibytes(device.allocated_bytes()),
                        Mebibytes(device.memory_limit()), device.name()));
  }
  device.set_memory_limit(bytes);
  return absl::OkStatus();
}

// By default the process aims at four fifths of what the host allows it. On the CPU, where the
// weights and caches are host memory too, they take three of those fifths.
absl::StatusOr<size_t> ShareMemory(const Backend& backend, const ServeFlags& flags) {
  Device& device = backend.device();
  const bool on_cpu = backend.name() == kCpuSet;
  RETURN_IF_ERROR(LimitMemory(device, flags.memory_mib));
  ReturnFreedHostMemory();
  const size_t limit = HostMemoryLimit();
  const size_t fifth = limit / 5;
  size_t host_bytes = flags.host_memory_mib << 20;
  if (host_bytes == 0) {
    host_bytes = on_cpu ? fifth : 4 * fifth - std::min(3 * fifth, ResidentHostBytes());
  }
  if (host_bytes >= limit) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--host-memory-mib is %d; it must be under the %.0f that the host allows",
                        flags.host_memory_mib, Mebibytes(limit)));
  }
  if (on_cpu && flags.memory_mib == 0) {
    const size_t left = 4 * fifth - std::min(3 * fifth, host_bytes);
    // Weights that need more than that leave the sessions whatever the device offers.
    if (left > device.allocated_bytes())
      device.set_memory_limit(std::min(left, device.memory_limit()));
  }
  LOG(INFO) << absl::StrFormat(
      "Weights and caches may take %.0f MiB on %s, and sessions %.0f of the host's %.0f MiB",
      Mebibytes(device.memory_limit()), device.name(), Mebibytes(host_bytes), Mebibytes(limit));
  return host_bytes;
}

// Drains the server. A device that hangs, or a step that outlasts the drain, cannot be interrupted
// and would keep the process for as long, so that ends without it.
void Stop(std::unique_ptr<Server> server, absl::Duration drain_time, bool failed, StderrLog& log) {
  const std::future<void> stopped = std::async(std::launch::async, [&] { server.reset(); });
  if (stopped.wait_for(absl::ToChronoMilliseconds(drain_time + kStoppingTime)) ==
      std::future_status::ready) {
    return;
  }
  LOG(WARNING) << "Exiting while the device is still busy";
  log.AwaitWritten();
  std::_Exit(failed ? 1 : 0);
}

void AddLimitFlags(CLI::App& command, ServeFlags& flags) {
  Limits& limits = flags.server.limits;
  command
      .add_option_function<std::string>(
          "--max-frame",
          [&limits](const std::string& text) { limits.frame = ReadSize("--max-frame", text); },
          "Refuse frames with more pixels than WIDTHxHEIGHT")
      ->default_str(absl::StrCat(limits.frame->width, "x", limits.frame->height));
  command
      .add_option_function<size_t>(
          "--max-chunk-mib", [&limits](size_t mib) { limits.chunk_bytes = mib << 20; },
          "The most data in one chunk")
      ->check(CLI::Range(1, 2000))
      ->default_str(absl::StrCat(limits.chunk_bytes >> 20));
  command.add_option("--max-sessions", limits.sessions, "Open sessions, parked ones included")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  command
      .add_option("--max-client-sessions", limits.client_sessions,
                  "Open sessions of one client, which is an IP address; no limit by default")
      ->check(CLI::Range(1, 1'000'000));
  command
      .add_option_function<std::string>(
          "--client-header",
          [&flags](const std::string& name) {
            flags.server.client_header = absl::AsciiStrToLower(name);
          },
          "The metadata in which a balancer names the client, such as x-forwarded-for")
      ->check(NotEmpty);
  command
      .add_option("--host-memory-mib", flags.host_memory_mib,
                  "Host memory for sessions' messages, latents and frames; by default a share of "
                  "the cgroup's limit")
      ->check(CLI::Range(16, 1 << 30));
  command
      .add_option("--memory-mib", flags.memory_mib,
                  "Device memory for weights and sessions; by default nearly all that is free")
      ->check(CLI::Range(1, 1 << 30).description(""));
  command
      .add_option("--reservable", limits.reservable,
                  "The share of the device's time that frame rates may reserve")
      ->check(NotNan)
      ->check(CLI::Range(0.0, 1.0))
      ->capture_default_str();
  AddSeconds(command, "--park-seconds", limits.park_time, 0,
             "A session that is idle this long gives up its device memory");
  AddSeconds(command, "--idle-seconds", limits.idle_time, 0.001,
             "A session that is idle this long is ended");
  AddSeconds(command, "--hold-seconds", limits.hold_time, 0.001,
             "A session that is idle this long gives up reserved memory that another needs");
  CLI::Option* release = AddSeconds(command, "--release-seconds", limits.release_time, 0,
                                    "Freed memory goes back to the system after this long");
  command
      .add_flag_callback(
          "--keep-memory", [&limits] { limits.release_time = absl::InfiniteDuration(); },
          "Keep freed memory for the next session, on a machine that is not shared")
      ->excludes(release);
  AddSeconds(command, "--stall-seconds", limits.stall_time, 0.5,
             "Fail if the device makes no progress for this long, beyond a step's own time");
  AddSeconds(command, "--drain-seconds", flags.server.drain_time, 0,
             "How long accepted chunks may take after SIGTERM");
}

}  // namespace

CLI::App* AddServe(CLI::App& app, ServeFlags& flags) {
  CLI::App* serve = app.add_subcommand("serve", "Serve models until SIGTERM or SIGINT");
  ServerOptions& options = flags.server;
  CLI::Option* model = serve->add_option(
      "--model", flags.models, absl::StrCat("[NAME=]SOURCE, repeatable. ", ModelSources()));
  AddOperatorFlags(*serve, model->required()->allow_extra_args(false), flags.request);
  serve->add_option("--weights-digest", flags.digests, "[NAME=]sha256:HEX that a model must have")
      ->allow_extra_args(false);
  AddSizes(*serve, "--warm-up", options.warm_up,
           "A WIDTHxHEIGHT to run and time before serving; repeatable; 832x480 on a GPU");
  serve->add_flag("--no-verify", flags.skips_verify,
                  "Skip the short comparison with fp32 at start-up");
  serve->add_option("--listen", options.listen, "HOST:PORT or unix:PATH; port 0 picks a free one")
      ->capture_default_str();
  serve->add_option("--probe-listen", options.probe_listen, "HOST:PORT for plaintext health alone");
  serve->add_option("--metrics", options.metrics_listen, "HOST:PORT for Prometheus");
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    return AddCredentialFile(*serve, name, path, help);
  };
  SecurityFiles& files = options.security;
  CLI::Option* certificate = add_file("--tls-cert", files.certificate, "The PEM certificate chain");
  certificate->needs(add_file("--tls-key", files.key, "Its PEM key")->needs(certificate));
  add_file("--tls-client-ca", files.client_ca, "Admit only clients whom these authorities signed")
      ->needs(certificate);
  add_file("--token-file", files.token, "Admit only calls with one of these bearer tokens");
  AddLimitFlags(*serve, flags);
  return serve;
}

absl::Status Serve(const ServeFlags& flags, StderrLog& log) {
  LimitAllocatorCaches();
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
  log.NeverBlock();
  std::vector<ServedModel> models;
  std::vector<std::string> sources;
  for (const std::string& flag : flags.models) {
    const auto [name, source] = SplitName(flag);
    models.push_back({name.empty() ? DefaultModelName(source) : name});
    sources.push_back(source);
  }
  RETURN_IF_ERROR(PinDigests(flags.digests, models));
  auto next = models.begin();
  const auto verify = [&](Decoder& decoder, Model& model) {
    if (!flags.skips_verify) next->verified_psnr = VerifyBriefly(next->name, decoder, model);
    ++next;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const auto decoders, LoadDecoders(sources, flags.request, verify));
  const Backend& backend = decoders.front()->backend();
  ServerOptions options = flags.server;
  ASSIGN_OR_RETURN(options.limits.host_bytes, ShareMemory(backend, flags));
  options.build = backend.name() == kCpuSet ? OwnVersionText() : VersionText();
  options.dropped_logs = [&log] { return log.dropped(); };
  for (size_t i = 0; i < models.size(); ++i) {
    models[i].decoder = decoders[i].get();
    LOG(INFO) << "Serving " << models[i].name << " (" << decoders[i]->info().digest << ") on "
              << backend.device().name() << " with the " << backend.name() << " operators in "
              << decoders[i]->precision();
  }
  LOG_IF(WARNING, !options.security.token.empty() && options.security.key.empty())
      << "Without --tls-cert, the token crosses the network in the clear";
  sem_init(&stop_serving, 0, 0);
  absl::Status fatal;
  absl::Notification failed;
  options.on_fatal = [&](const absl::Status& status) {
    fatal = status;
    failed.Notify();
    sem_post(&stop_serving);
  };
  ASSIGN_OR_RETURN(auto server, Server::Start(std::move(models), std::move(options)));
  // Until here there is nothing to drain, and a signal ends the process at once.
  HandleStopSignals([](int /*number*/) {
    HandleStopSignals(ExitOnSignal);  // A second one, of either kind, does not wait for the drain.
    sem_post(&stop_serving);
  });
  log.AwaitWritten();
  absl::PrintF("vaestream: listening on %s\n", server->address());
  if (!server->probe_address().empty()) {
    absl::PrintF("vaestream: probes on %s\n", server->probe_address());
  }
  if (!server->metrics_address().empty()) {
    absl::PrintF("vaestream: metrics on %s\n", server->metrics_address());
  }
  std::fflush(stdout);
  while (sem_wait(&stop_serving) != 0) {
  }
  LOG(INFO) << "Draining";
  Stop(std::move(server), flags.server.drain_time, failed.HasBeenNotified(), log);
  return fatal;
}

}  // namespace vaestream::cli
