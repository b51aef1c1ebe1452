#ifndef VAESTREAM_SERVER_SERVED_MODEL_H_
#define VAESTREAM_SERVER_SERVED_MODEL_H_

#include <optional>
#include <string>
#include <string_view>

#include "decoder/runtime/decoder.h"

namespace vaestream {

struct ServedModel {
  std::string name;
  Decoder* decoder = nullptr;
  std::string digest;  // If set, the server does not start with other weights.
  // The worst frame's dB against plain fp32, if that was measured before serving.
  std::optional<double> verified_psnr;
  std::string fingerprint;  // Set by the Service.
};

// A digest of all that decides the bytes of the decoder's frames. `build` names the program and the
// versions of its libraries.
std::string Fingerprint(const Decoder& decoder, std::string_view build);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_SERVED_MODEL_H_
