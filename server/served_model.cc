#include "server/served_model.h"

#include <array>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "kernels/device/host.h"
#include "openssl/sha.h"

namespace vaestream {

std::string Fingerprint(const Decoder& decoder, std::string_view build) {
  const Backend& backend = decoder.backend();
  std::string facts = absl::StrCat(build, "\n", decoder.info().digest, "\n", decoder.precision(),
                                   "\n", backend.device().name());
  if (backend.name() == kCpuSet) absl::StrAppend(&facts, " with ", CpuInstructionSet());
  // A kernel that failed its self-check shows here, as a layer of another set.
  for (const Layer& layer : decoder.schedule().layers()) {
    absl::StrAppend(&facts, "\n", layer.set->name(), " ", Describe(layer.fused));
  }
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(facts.data()), facts.size(), digest.data());
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), 8});
}

}  // namespace vaestream
