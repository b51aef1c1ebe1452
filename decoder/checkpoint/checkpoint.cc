#include "decoder/checkpoint/checkpoint.h"

#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "decoder/checkpoint/hasher.h"

namespace vaestream {

absl::Status CheckpointOrigin::Respell(const absl::Status& status) const {
  return {status.code(), absl::StrReplaceAll(status.message(), spellings)};
}

std::string Checkpoint::DescribeOrigin() const {
  const size_t shards = origin.weights.size();
  return absl::StrCat(Name(origin.container),
                      shards > 1 ? absl::StrCat(" in ", shards, " shards") : "", ", ",
                      absl::StrJoin(origin.types, " and "), ", ", origin.naming, " tensor names",
                      origin.prefix.empty() ? "" : " under " + Quoted(origin.prefix),
                      config.path().empty() ? ", no" : ", with", " config.json");
}

std::string Digest(const Checkpoint& checkpoint) {
  Hasher hasher(EVP_sha256());
  const auto add = [&](const auto& values) {
    const uint64_t size = std::span(values).size_bytes();
    hasher.Add(&size, sizeof(size));
    hasher.Add(values.data(), size);
  };
  for (const auto& [name, tensor] : checkpoint.tensors) {
    add(name);
    add(tensor.shape);
    add(tensor.values);
  }
  add(checkpoint.statistics.mean);
  add(checkpoint.statistics.std);
  for (const auto& [name, values] : checkpoint.settings) {
    add(name);
    add(values);
  }
  return "sha256:" + std::move(hasher).Hex();
}

}  // namespace vaestream
