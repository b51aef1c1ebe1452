#ifndef VAESTREAM_KERNELS_SETS_CPU_CPU_DEVICE_H_
#define VAESTREAM_KERNELS_SETS_CPU_CPU_DEVICE_H_

#include <memory>

#include "kernels/device/device.h"

namespace vaestream {

// The host as a device: work is done by the time that it is queued. Its memory limit starts at
// 80% of the machine's or the container's, since Linux would sooner kill a process than refuse it.
std::shared_ptr<Device> OpenCpuDevice();

}  // namespace vaestream

#endif  // VAESTREAM_KERNELS_SETS_CPU_CPU_DEVICE_H_
