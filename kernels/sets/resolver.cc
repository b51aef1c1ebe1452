#include "kernels/sets/resolver.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace vaestream {
namespace {

std::string Text(ComputeCapability capability) {
  return absl::StrCat(capability.major, ".", capability.minor);
}

bool Offers(const SetEntry& entry, Precision precision) {
  return std::ranges::count(entry.precisions, precision) > 0;
}

bool RunsOn(const SetEntry& entry, const absl::StatusOr<GpuFacts>& gpu) {
  return entry.on_gpu() && gpu.ok() && gpu->capability >= *entry.least &&
         gpu->capability <= entry.most.value_or(gpu->capability);
}

// "compute capability 8.0 or later".
std::string Hardware(const SetEntry& entry) {
  const std::string least = "compute capability " + Text(*entry.least);
  if (!entry.most) return least + " or later";
  return entry.most == entry.least ? least : least + " to " + Text(*entry.most);
}

std::string Reason(const absl::StatusOr<GpuFacts>& gpu, std::span<const SetEntry> registry) {
  if (!gpu.ok()) return std::string(gpu.status().message());
  std::string reason = absl::StrCat(gpu->name, " has compute capability ", Text(gpu->capability));
  std::optional<ComputeCapability> least;
  for (const SetEntry& entry : registry) {
    if (entry.on_gpu()) least = std::min(least.value_or(*entry.least), *entry.least);
  }
  if (gpu->capability < least)
    absl::StrAppend(&reason, ", and ", Text(*least), " is the least supported");
  return reason;
}

// Says what `request` would need, since no set here meets it.
std::string Refusal(const OperatorRequest& request, Precision precision, std::string_view reason,
                    std::span<const SetEntry> registry) {
  if (precision == Precision::kInt8) {
    std::vector<std::string> able;
    for (const SetEntry& entry : registry) {
      if (!entry.on_gpu() || !Offers(entry, precision)) continue;
      able.push_back(absl::StrCat("the ", entry.name, " operators, on ", Hardware(entry)));
    }
    return absl::StrCat("int8 needs ", absl::StrJoin(able, ", or "), "; ", reason,
                        ". With --operators cpu it is emulated, which shows its frames but saves "
                        "no time");
  }
  const auto asked = std::ranges::find(registry, request.set, &SetEntry::name);
  if (asked == registry.end() || !asked->on_gpu()) {
    return absl::StrCat(Name(precision), " needs a GPU, but ", reason,
                        "; the CPU computes in fp32, so leave out --precision");
  }
  if (Offers(*asked, precision)) {
    return absl::StrCat("the ", asked->name, " operators cannot run: they need ", Hardware(*asked),
                        ", and ", reason);
  }
  const auto name = [](std::string* out, Precision one) { absl::StrAppend(out, Name(one)); };
  return absl::StrCat("the ", asked->name, " operators need ",
                      absl::StrJoin(asked->precisions, " or ", name), ", and the precision is ",
                      Name(precision));
}

}  // namespace

absl::StatusOr<Resolution> Resolve(const absl::StatusOr<GpuFacts>& gpu,
                                   const OperatorRequest& request,
                                   std::span<const SetEntry> registry) {
  if (!request.set.empty() && std::ranges::count(registry, request.set, &SetEntry::name) == 0) {
    return absl::InvalidArgumentError(absl::StrCat("no operator set is called ", request.set));
  }
  Resolution resolution = {.reason = request.set == kCpuSet ? "--operators is cpu"
                                                            : Reason(gpu, registry)};
  const Precision on_gpu = request.precision.value_or(Precision::kFp16);
  for (const SetEntry& entry : registry) {
    const bool asked = request.set == entry.name;
    if (!entry.on_gpu()) {
      // The CPU only emulates int8, so it is no stand-in for a GPU there.
      const Precision precision = request.precision.value_or(Precision::kFp32);
      if (Offers(entry, precision) &&
          (asked || (request.set.empty() && precision != Precision::kInt8))) {
        resolution.sets.push_back({&entry, precision});
      }
    } else if (!RunsOn(entry, gpu)) {
      continue;
    } else if (Offers(entry, on_gpu) &&
               (asked || request.set.empty() || !resolution.sets.empty())) {
      resolution.sets.push_back({&entry, on_gpu});
    } else if (on_gpu == Precision::kInt8 && !resolution.sets.empty() &&
               Offers(entry, Precision::kFp16)) {
      // What the best set declines need not be in 8 bits.
      resolution.sets.push_back({&entry, Precision::kFp16});
    }
  }
  if (!resolution.sets.empty()) return resolution;
  return absl::FailedPreconditionError(Refusal(request, on_gpu, resolution.reason, registry));
}

}  // namespace vaestream
