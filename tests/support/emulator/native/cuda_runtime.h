// The part of CUDA that the engine uses, for the host. With this header in place of NVIDIA's, the
// engine's own kernels and launch code compile as C++ and run on the CPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
#define __CUDA_ARCH_LIST__ 800, 900
#define CUDART_VERSION 0

using std::fma;
using std::max;
using std::min;
using std::rint;

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx, blockDim;

void __syncthreads();

struct alignas(8) int2 {
  int x, y;
};
struct alignas(16) longlong2 {
  long long x, y;
};

// While traffic is counted, each access through the intrinsics below is noted.
extern bool shim_counts_traffic;
void shim_note_access(const void* at, bool is_write);

template <class T>
T __ldg(const T* at) {
  if (shim_counts_traffic) shim_note_access(at, false);
  return *at;
}
template <class T>
T __ldcg(const T* at) {
  return __ldg(at);
}
template <class T>
T __ldcs(const T* at) {
  return __ldg(at);
}
template <class T>
void __stcg(T* at, T value) {
  if (shim_counts_traffic) return shim_note_access(at, true);
  *at = value;
}
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorInvalidDevice,
  cudaErrorLaunchFailure,
};
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor,
  cudaDevAttrComputeCapabilityMinor,
  cudaDevAttrSingleToDoublePrecisionPerfRatio,
};
using cudaStream_t = struct Stream*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int device);
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int device);

cudaError_t enqueue(const cudaLaunchConfig_t&, std::function<void()> thread);

// As on a device, the arguments are copied at the launch, pointers and all.
template <class Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Arguments),
                               const Arguments& arguments) {
  return enqueue(*config, [=] { kernel(arguments); });
}
