// What the machine, or the container, allows this process.
#ifndef VAESTREAM_KERNELS_DEVICE_HOST_H_
#define VAESTREAM_KERNELS_DEVICE_HOST_H_

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace vaestream {

struct CgroupLimits {
  std::optional<size_t> memory_bytes;
  std::optional<int> cpus;  // Its share of CPU time, rounded up.
};

// The tightest limits of this process's cgroups and their ancestors, in version 1 or 2. `root`
// holds proc/ and sys/.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

// The most that the process can hold: the least of the machine's memory, the cgroup's limit, and
// what RLIMIT_DATA allows.
size_t HostMemoryLimit();

// How much more RLIMIT_DATA lets the process map; SIZE_MAX if it is not set.
size_t MappableHostBytes();

size_t ResidentHostBytes();

// Bounds how much freed memory the allocator keeps in reserve. Call it before threads start.
void LimitAllocatorCaches();

// Hands the allocator's free pages back to the system.
void ReturnFreedHostMemory();

// The widest vector instructions of the CPU, by which oneDNN chooses its kernels.
std::string CpuInstructionSet();

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_DEVICE_HOST_H_
