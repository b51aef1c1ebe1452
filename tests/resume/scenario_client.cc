// Drives ResumingSessions by commands on stdin, for scenarios_test.py:
//
//   open ADDRESSES RESUME_SECONDS STALL_SECONDS FIRST_LATENT FIRST_WANTED_LATENT
//   send LETTERS
//   reset
//   finish
//
// It prints a line for each callback, and answers `finish` with "status CODE MESSAGE".
//
// With a number of channels as its argument it suits a real model, for the soak: each letter gives
// a latent of one cell, and frames are printed in hex.
#include <cstdio>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "client/resuming_session.h"

namespace vaestream::client {
namespace {

int channels = 1;

absl::StatusOr<std::unique_ptr<ResumingSession>> Open() {
  std::string addresses;
  double resume_seconds = 0;
  double stall_seconds = 0;
  uint64_t first = 0;
  uint64_t first_wanted = 0;
  CHECK(std::cin >> addresses >> resume_seconds >> stall_seconds >> first >> first_wanted);
  v1::Open open;
  open.set_channels(channels);
  open.set_space(v1::LATENT_SPACE_RAW);
  open.set_height(1);
  open.set_width(1);
  open.set_first_latent(first);
  open.set_first_wanted_latent(first_wanted);
  const Callbacks callbacks = {
      .on_frame =
          [](const Frame& frame) {
            absl::PrintF(
                "frame %d %s\n", frame.index,
                channels == 1 ? std::string(frame.data) : absl::BytesToHexString(frame.data));
            return absl::OkStatus();
          },
      .on_chunk_done =
          [](const v1::ChunkDone& done) { absl::PrintF("acknowledged %d\n", done.first_latent()); },
      .on_reset_done = [] { absl::PrintF("acknowledged |\n"); }};
  ASSIGN_OR_RETURN(auto replicas, Replicas::Create(addresses));
  return ResumingSession::Open(
      replicas, open, callbacks,
      {.resume_time = absl::Seconds(resume_seconds),
       .on_warning = [](std::string_view text) { absl::PrintF("warning %s\n", text); },
       .stall_time = absl::Seconds(stall_seconds)});
}

absl::Status Send(ResumingSession& session, const std::string& letters) {
  std::vector<float> codes;
  for (const unsigned char letter : letters) {
    for (int c = 0; c < channels; ++c) {
      codes.push_back(channels == 1 ? letter : static_cast<float>(letter * (c + 3) % 17 - 8) / 4);
    }
  }
  return session.Send(v1::DATA_TYPE_FLOAT32, v1::LAYOUT_TCHW,
                      {reinterpret_cast<const char*>(codes.data()), sizeof(float) * codes.size()});
}

// Follows the commands after `open`, up to and including `finish`.
absl::Status RunSession() {
  const auto session = Open();
  for (std::string command; std::cin >> command && command != "finish";) {
    std::string letters;
    if (command == "send") std::cin >> letters;
    // Finish repeats any error.
    if (session.ok())
      (letters.empty() ? (*session)->Reset() : Send(**session, letters)).IgnoreError();
  }
  return session.ok() ? (*session)->Finish() : session.status();
}

}  // namespace
}  // namespace vaestream::client

int main(int argc, char** argv) {
  if (argc > 1) vaestream::client::channels = std::stoi(argv[1]);
  for (std::string command; std::cin >> command;) {
    CHECK_EQ(command, "open");
    const absl::Status status = vaestream::client::RunSession();
    absl::PrintF("status %s %s\n", absl::StatusCodeToString(status.code()), status.message());
    std::fflush(stdout);
  }
  return 0;
}
