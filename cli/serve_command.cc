#include "cli/serve_command.h"

#include <semaphore.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>

#include "absl/log/globals.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "decoder/runtime/load_decoder.h"
#include "server/grpc/server.h"
#include "server/model_name.h"

namespace vaestream::cli {
namespace {

// Posted by a signal or a lost device. A semaphore, since a handler may use little else.
sem_t stop_serving;

// CLI::Range lets NaN through.
std::string NotNan(const std::string& value) {
  double number = 0;
  return absl::SimpleAtod(value, &number) && !std::isnan(number) ? "" : value + " is not a number";
}

void AddSeconds(CLI::App& command, const std::string& name, absl::Duration& value, double least,
                const std::string& help) {
  command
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
  add_file("--token-file", files.token, "Admit only calls with this bearer token");
  AddLimitFlags(*serve, flags);
  return serve;
}

absl::Status Serve(const ServeFlags& flags) {
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  std::vector<ServedModel> models;
  std::vector<std::string> sources;
  for (const std::string& flag : flags.models) {
    const auto [name, source] = SplitName(flag);
    models.push_back({name.empty() ? DefaultModelName(source) : name});
    sources.push_back(source);
  }
  RETURN_IF_ERROR(PinDigests(flags.digests, models));
  ASSIGN_OR_RETURN(const auto decoders, LoadDecoders(sources, flags.request));
  const Backend& backend = decoders.front()->backend();
  RETURN_IF_ERROR(LimitMemory(backend.device(), flags.memory_mib));
  for (size_t i = 0; i < models.size(); ++i) {
    models[i].decoder = decoders[i].get();
    LOG(INFO) << "Serving " << models[i].name << " (" << decoders[i]->info().digest << ") on "
              << backend.device().name() << " with the " << backend.name() << " operators in "
              << decoders[i]->precision();
  }
  ServerOptions options = flags.server;
  LOG_IF(WARNING, !options.security.token.empty() && options.security.key.empty())
      << "Without --tls-cert, the token crosses the network in the clear";
  sem_init(&stop_serving, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int received) {
      std::signal(received, SIG_DFL);  // A second one does not wait for the drain.
      sem_post(&stop_serving);
    });
  }
  absl::Status fatal;
  options.on_fatal = [&](const absl::Status& status) {
    fatal = status;
    sem_post(&stop_serving);
  };
  ASSIGN_OR_RETURN(auto server, Server::Start(std::move(models), std::move(options)));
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
  server.reset();
  return fatal;
}

}  // namespace vaestream::cli
