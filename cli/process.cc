#include "cli/process.h"

#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>
#include <string>

#include "kernels/device/host.h"

namespace vaestream::cli {
namespace {

// Returns whether it was unset.
bool SetDefault(const char* name, const std::string& value) {
  return std::getenv(name) == nullptr && setenv(name, value.c_str(), 0) == 0;
}

}  // namespace

void ConfigureOpenMp(char** argv) {
  // Spinning threads of several processes take the cores from the very threads that they wait for.
  bool changed = SetDefault("OMP_WAIT_POLICY", "passive");
  const std::optional<int> cpus = ReadCgroupLimits().cpus;
  cpu_set_t allowed;
  if (cpus && sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && *cpus < CPU_COUNT(&allowed)) {
    changed |= SetDefault("OMP_NUM_THREADS", std::to_string(*cpus));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how getauxval gives the program's path.
  if (changed) execv(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv);
}

void ExitOnSignal(int number) { _exit(128 + number); }

void ExitOnSignalsAsInit() {
  if (getpid() != 1) return;
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, ExitOnSignal);
}

}  // namespace vaestream::cli
