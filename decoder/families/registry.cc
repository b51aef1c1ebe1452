#include "decoder/families/registry.h"

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "decoder/families/ltx2/ltx2.h"
#include "decoder/families/wan/wan.h"

namespace vaestream {
namespace {

std::vector<const Family*>& Registry() {
  static absl::NoDestructor<std::vector<const Family*>> families(std::vector{
      &wan::Definition(),
      &ltx2::Definition(),
  });
  return *families;
}

template <typename Field, typename Wanted>
const Variant* FindVariant(Field Variant::* field, const Wanted& wanted) {
  const std::vector<const Variant*> variants = Variants();
  const auto found = std::ranges::find(variants, wanted, field);
  return found == variants.end() ? nullptr : *found;
}

}  // namespace

std::span<const Family* const> Families() { return Registry(); }

void RegisterFamily(const Family& family) { Registry().push_back(&family); }

std::vector<const Variant*> Variants() {
  std::vector<const Variant*> variants;
  for (const Family* family : Families()) {
    for (const Variant& variant : family->variants) variants.push_back(&variant);
  }
  return variants;
}

const Variant* VariantNamed(std::string_view name) { return FindVariant(&Variant::name, name); }

const Variant* VariantWithChannels(int64_t channels) {
  return FindVariant(&Variant::channels, channels);
}

std::string ListSyntheticSources() {
  return absl::StrJoin(Variants(), " or ", [](std::string* out, const Variant* variant) {
    absl::StrAppend(out, kSyntheticPrefix, variant->name);
  });
}

}  // namespace vaestream
