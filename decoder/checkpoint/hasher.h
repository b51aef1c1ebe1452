#ifndef VAESTREAM_DECODER_CHECKPOINT_HASHER_H_
#define VAESTREAM_DECODER_CHECKPOINT_HASHER_H_

#include <openssl/evp.h>

#include <array>
#include <memory>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace vaestream {

// A digest of bytes that come in pieces.
class Hasher {
 public:
  explicit Hasher(const EVP_MD* algorithm) {
    CHECK_EQ(EVP_DigestInit_ex(context_.get(), algorithm, nullptr), 1);
  }

  void Add(const void* bytes, size_t size) {
    CHECK_EQ(EVP_DigestUpdate(context_.get(), bytes, size), 1);
  }

  std::string Hex() && {
    std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
    unsigned size = 0;
    CHECK_EQ(EVP_DigestFinal_ex(context_.get(), digest.data(), &size), 1);
    return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), size});
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_CHECKPOINT_HASHER_H_
