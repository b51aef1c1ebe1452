// The `vaestream` command. Exit status: 0 for success, 1 for a failure, 2 for a wrong command line.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/bench/bench.h"
#include "cli/decode_command.h"
#include "cli/decode_flags.h"
#include "cli/decode_many.h"
#include "cli/flags.h"
#include "cli/inspect_command.h"
#include "cli/process.h"
#include "cli/serve_command.h"
#include "cli/stderr_log.h"
#include "cli/verify_command.h"
#include "cli/version.h"
#include "client/connection.h"
#include "decoder/runtime/load_decoder.h"
#include "server/grpc/server.h"
#include "server/model_name.h"

namespace vaestream::cli {
namespace {

struct Flags {
  ModelFlags model;
  ServeFlags serve;
  std::string server;
  DecodeOptions decode;
  ManyOptions many;
  InspectOptions inspect;
  VerifyOptions verify;
  bench::Options bench;
  bool json = false;
};

// Returns --server, which is added to `group`.
CLI::Option* AddServerFlags(CLI::App& command, CLI::App& group, Flags& flags) {
  CLI::Option* server = group.add_option("--server", flags.server,
                                         "HOST:PORT of running servers, or several with commas");
  client::ConnectionOptions& options = flags.decode.connection;
  command.add_flag("--tls", options.tls, "Use TLS; the other --tls flags imply it")->needs(server);
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    return AddCredentialFile(command, name, path, help)->needs(server);
  };
  add_file("--tls-ca", options.ca_file, "PEM roots to trust in place of the system's");
  CLI::Option* cert = add_file("--tls-cert", options.cert_file, "This client's PEM certificate");
  cert->needs(add_file("--tls-key", options.key_file, "Its PEM key")->needs(cert));
  add_file("--token-file", options.token_file, "Holds the bearer token");
  return server;
}

CLI::App* AddDecode(CLI::App& app, Flags& flags) {
  CLI::App* decode = app.add_subcommand("decode", "Decode files of latents");
  DecodeOptions& options = flags.decode;
  decode
      ->add_option("latents", flags.many.inputs,
                   "Files of NumPy, safetensors, ComfyUI or torch.save, or folders of them")
      ->required();
  AddOutputFlags(*decode, options.output);
  CLI::App* where = decode->add_option_group("Decoder")->require_option(1);
  CLI::Option* server = AddServerFlags(*decode, *where, flags);
  decode->add_option("--name", options.model_name, "Which of the server's models")->needs(server);
  AddModelFlags(*decode, *where, flags.model);
  AddSpaceFlags(*decode, options);
  AddSelectionFlags(*decode, options.selection);
  AddPackedSizeFlag(*decode, options.selection);
  AddSeedFlag(*decode, options.seed);
  AddManyFlags(*decode, flags.many);
  decode->add_option("--chunk", options.chunk, "Latents in each message")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  decode->add_option("--from-latent", options.from_latent, "Write the frames of this latent onward")
      ->check(CLI::NonNegativeNumber);
  decode->add_option("--parallel", options.parallel, "Cut the clip into this many parts")
      ->check(CLI::Range(1, 256))
      ->needs(server)
      ->capture_default_str();
  decode
      ->add_option("--resume-seconds", options.resume_seconds,
                   "How long to look for a replica after losing one; 0 fails at once")
      ->check(CLI::Range(0.0, 86'400.0))
      ->needs(server)
      ->capture_default_str();
  return decode;
}

CLI::App* AddInspect(CLI::App& app, InspectOptions& options) {
  CLI::App* command = app.add_subcommand("inspect", "Describe a model or latents, and their cost");
  command->add_option("source", options.source, "A file of latents, or what --model takes")
      ->required();
  AddSizes(*command, "--size", options.sizes,
           "A WIDTHxHEIGHT to give a model's cost at, repeatable; or that of packed tokens");
  AddSelectionFlags(*command, options.selection);
  return command;
}

CLI::App* AddVerify(CLI::App& app, Flags& flags) {
  CLI::App* command =
      app.add_subcommand("verify", "Check a precision against fp32 on your weights");
  VerifyOptions& options = flags.verify;
  AddModelFlags(*command, *command, flags.model)->required();
  command
      ->add_option("--latents", options.input.latents, "A file of latents; seeded ones by default")
      ->check(NotEmpty);
  AddSpaceFlags(*command, options.input);
  AddSelectionFlags(*command, options.input.selection);
  command->add_option_function<std::string>(
      "--size", [&options](const std::string& text) { options.frame = ReadSize("--size", text); },
      "The frames' WIDTHxHEIGHT, to which a file's are cropped; 128x96 for seeded latents");
  command
      ->add_option("--count", options.count, "How many latents; 16 of a file's, or 3 seeded ones")
      ->check(CLI::Range(1, 100'000));
  command
      ->add_option("-o,--output", options.picture,
                   "A .png for the worst frame in fp32, in the precision, and their difference")
      ->check(NotEmpty);
  return command;
}

CLI::App* AddBench(CLI::App& app, Flags& flags) {
  CLI::App* command = app.add_subcommand("bench", "Measure speed and memory");
  bench::Options& options = flags.bench;
  AddModelFlags(*command, *command, flags.model)->required();
  const auto read_size = [&frame = options.frame](const std::string& text) {
    frame = ReadSize("--size", text);
  };
  command->add_option_function<std::string>("--size", read_size, "The frame's WIDTHxHEIGHT")
      ->required();
  command->add_option("--sessions", options.sessions, "How many decode at once")
      ->check(CLI::Range(1, 256))
      ->capture_default_str();
  command->add_option("--seconds", options.seconds, "The length of each timing, and of its warm-up")
      ->check(CLI::Range(0.0, 600.0))
      ->capture_default_str();
  command
      ->add_option("--realtime", options.frames_per_second,
                   "Pace the sessions at this frame rate for --seconds, beside an offline one")
      ->check(CLI::Range(0.1, 10'000.0));
  command->add_option("--latents", options.latents, "Time this many latents instead")
      ->check(CLI::Range(1, 1'000'000))
      ->excludes("--realtime");
  command
      ->add_option("--clip", options.clip_latents,
                   "Time whole clips of this many latents, flush included")
      ->check(CLI::Range(1, 100'000))
      ->excludes("--realtime", "--latents", "--sessions");
  command->add_flag("--json", flags.json, "Print one JSON object");
  return command;
}

absl::Status Decode(Flags& flags) {
  // The embedded server has no replica to wait for.
  if (!flags.model.source.empty()) flags.decode.resume_seconds = 0;
  std::unique_ptr<Decoder> decoder;
  std::unique_ptr<Server> embedded;
  const auto server_address = [&]() -> absl::StatusOr<std::string> {
    if (flags.model.source.empty()) return flags.server;
    ASSIGN_OR_RETURN(decoder, LoadDecoder(flags.model.source, flags.model.request));
    // The least warm-up: nothing here reserves a frame rate, or waits for the first frame.
    ASSIGN_OR_RETURN(embedded,
                     Server::Start(*decoder, {.model_name = DefaultModelName(flags.model.source),
                                              .warm_up = {{1, 1}}}));
    return embedded->address();
  };
  if (flags.many.Applies()) return RunDecodeMany(flags.decode, flags.many, server_address);
  flags.decode.latents = flags.many.inputs.front();
  return RunDecode(flags.decode, server_address);
}

absl::Status Bench(Flags& flags) {
  ASSIGN_OR_RETURN(const auto decoder, LoadDecoder(flags.model.source, flags.model.request));
  flags.bench.model_name = DefaultModelName(flags.model.source);
  const auto print = [&](const auto& report) {
    if (report.ok()) absl::PrintF("%s", flags.json ? ToJson(*report) : ToText(*report));
    return report.status();
  };
  if (flags.bench.clip_latents > 0) return print(bench::RunClips(*decoder, flags.bench));
  return flags.bench.frames_per_second > 0 ? print(bench::RunRealtime(*decoder, flags.bench))
                                           : print(bench::Run(*decoder, flags.bench));
}

absl::Status ListModels(const Flags& flags) {
  ASSIGN_OR_RETURN(const auto replicas,
                   client::Replicas::Create(flags.server, flags.decode.connection));
  ASSIGN_OR_RETURN(const auto models, replicas->ListModels());
  for (const v1::Model& model : models) {
    absl::PrintF("%s\t%s\t%s\t%s\t%s\n", model.name(), model.architecture(), model.operator_set(),
                 model.precision(), model.weights_digest());
  }
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  ExitOnSignalsAsInit();
  CLI::App app("Turns streams of video-VAE latents into frames.", "vaestream");
  app.require_subcommand(1);
  app.set_version_flag("--version", VersionText, "Print the commit and the libraries' versions");
  Flags flags;
  const CLI::App* serve = AddServe(app, flags.serve);
  const CLI::App* decode = AddDecode(app, flags);
  const CLI::App* inspect = AddInspect(app, flags.inspect);
  const CLI::App* verify = AddVerify(app, flags);
  const CLI::App* bench = AddBench(app, flags);
  CLI::App* models = app.add_subcommand("models", "List a server's models");
  AddServerFlags(*models, *models, flags)->required();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (serve->parsed() || !flags.model.source.empty()) ConfigureOpenMp(argv);
  StderrLog& log = StderrLog::Start();
  // `bazel run` starts programs elsewhere, but their paths are meant from where it was typed.
  if (const char* typed_in = std::getenv("BUILD_WORKING_DIRECTORY")) {
    std::filesystem::current_path(typed_in);
  }
  absl::Status status = serve->parsed()     ? Serve(flags.serve, log)
                        : decode->parsed()  ? Decode(flags)
                        : inspect->parsed() ? Inspect(flags.inspect)
                        : verify->parsed()
                            ? Verify(flags.model.source, flags.model.request, flags.verify)
                        : bench->parsed() ? Bench(flags)
                                          : ListModels(flags);
  // A report comes before the error that cut it short, and one that was lost is no success.
  if (std::fflush(stdout) != 0) status.Update(absl::ErrnoToStatus(errno, "stdout"));
  if (!status.ok()) log.Print(absl::StrFormat("vaestream: %s\n", status.message()));
  log.AwaitWritten();
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace vaestream::cli

int main(int argc, char** argv) {
  try {
    return vaestream::cli::Main(argc, argv);
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "vaestream: %s\n", error.what());
    return 1;
  }
}
