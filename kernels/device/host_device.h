#ifndef VAESTREAM_KERNELS_DEVICE_HOST_DEVICE_H_
#define VAESTREAM_KERNELS_DEVICE_HOST_DEVICE_H_

// Marks a function that both the CPU's kernels and a GPU's call.
#ifdef __CUDACC__
#define VAESTREAM_HOST_DEVICE __host__ __device__
#else
#define VAESTREAM_HOST_DEVICE
#endif

#endif  // VAESTREAM_KERNELS_DEVICE_HOST_DEVICE_H_
