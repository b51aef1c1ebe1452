#include "kernels/device/host.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <vector>

#include "absl/strings/str_split.h"

namespace vaestream {
namespace {

namespace fs = std::filesystem;

// A word in place of a number, such as "max", or a negative one, means that there is no limit.
void Tighten(CgroupLimits& limits, const fs::path& folder) {
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (size_t bytes = 0; std::ifstream(folder / file) >> bytes) {
      limits.memory_bytes = std::min(bytes, limits.memory_bytes.value_or(bytes));
    }
  }
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
  std::ifstream(folder / "cpu.cfs_period_us") >> period;
  std::ifstream(folder / "cpu.max") >> quota >> period;
  if (quota <= 0 || period <= 0) return;
  const auto cpus = static_cast<int>((quota + period - 1) / period);
  limits.cpus = std::min(cpus, limits.cpus.value_or(cpus));
}

// A column of /proc/self/statm, counted from 0.
size_t Statm(int column) {
  std::ifstream file("/proc/self/statm");
  size_t pages = 0;
  for (int i = 0; i <= column; ++i) file >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // ID:CONTROLLERS:PATH, where version 2 lists no controllers.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    // A container may have its own cgroup mounted at the top, where the path leads nowhere.
    fs::path folder = root / "sys/fs/cgroup" / fields[1];
    Tighten(limits, folder);
    for (const fs::path& part : fs::path(fields[2]).relative_path())
      Tighten(limits, folder /= part);
  }
  return limits;
}

size_t HostMemoryLimit() {
  const size_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min({machine, ReadCgroupLimits().memory_bytes.value_or(machine),
                   std::min(MappableHostBytes(), machine) + ResidentHostBytes()});
}

size_t MappableHostBytes() {
  rlimit limit{};
  if (getrlimit(RLIMIT_DATA, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  constexpr int kDataAndStacks = 5;
  return limit.rlim_cur - std::min<size_t>(limit.rlim_cur, Statm(kDataAndStacks));
}

size_t ResidentHostBytes() { return Statm(1); }

void LimitAllocatorCaches() {
  // By default glibc has eight arenas for each core, and learns to keep 64 MiB at the top of each,
  // which malloc_trim does not return. Messages, of about 1 MiB, still come from the arenas.
  mallopt(M_ARENA_MAX, 4);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
}

void ReturnFreedHostMemory() { malloc_trim(0); }

std::string CpuInstructionSet() {
  if (__builtin_cpu_supports("avx512vl")) return "AVX-512";
  if (__builtin_cpu_supports("avx2")) return "AVX2";
  return __builtin_cpu_supports("avx") ? "AVX" : "SSE";
}

}  // namespace vaestream
