// Every family of models. The loader, the server and the command line know none but through this.
#ifndef VAESTREAM_DECODER_FAMILIES_REGISTRY_H_
#define VAESTREAM_DECODER_FAMILIES_REGISTRY_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/families/family.h"

namespace vaestream {

std::span<const Family* const> Families();

// Adds a family from outside the library. It must live for ever, and no other thread may be using
// the registry.
void RegisterFamily(const Family& family);

// Of all families.
std::vector<const Variant*> Variants();

// The first that fits, or null.
const Variant* VariantNamed(std::string_view name);
const Variant* VariantWithChannels(int64_t channels);

// What names a variant's seeded weights in place of a checkpoint.
inline constexpr std::string_view kSyntheticPrefix = "synthetic:";
// "synthetic:A or synthetic:B", for help and messages.
std::string ListSyntheticSources();

}  // namespace vaestream

#endif  // VAESTREAM_DECODER_FAMILIES_REGISTRY_H_
