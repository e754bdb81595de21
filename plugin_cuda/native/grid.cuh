// How blocks map to rows, and the checked launch.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "arithmetic.cuh"
#include "tensor.hpp"

extern __shared__ std::int64_t ringloom_shared[];

namespace ringloom {

inline constexpr int kMostThreads = 256;

template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(ringloom_shared);
}

// A block's tile of one row. Items come before rows, so a row's roots and keys stay in L2.
struct Place {
  const Extent& extent;
  std::uint32_t tile, item, row;

  __device__ Place(const Extent& of, int log_tile) : extent(of) {
    const int log_tiles = of.log_n - log_tile;
    const std::uint32_t polynomial = blockIdx.x >> log_tiles;
    tile = blockIdx.x & ((1u << log_tiles) - 1);
    row = polynomial / of.items;
    item = polynomial - row * of.items;
  }

  __device__ const Row& prime() const { return extent.table[row]; }
  __device__ std::uint32_t first_coordinate(std::uint32_t size) const {
    return item / (extent.items / size);
  }

  template <class Word>
  __device__ Word* at(const View& view, std::int64_t limb) const {
    std::int64_t offset = limb * view.row_stride;
    std::uint32_t rest = item;
#pragma unroll 1
    for (int axis = extent.rank - 1; axis > 0; --axis) {
      offset += rest % extent.sizes[axis] * view.strides[axis];
      rest /= extent.sizes[axis];
    }
    return static_cast<Word*>(view.data) + offset + rest * view.strides[0];
  }
  template <class Word>
  __device__ Word* at(const View& view) const {
    return at<Word>(view, row);
  }
};

// In a pointwise kernel a thread has two pairs of entries, and a warp's pairs are adjacent. It
// loads all of them before it stores any, so that the loads are in flight together.
inline constexpr int kEntries = 4;

__host__ __device__ inline int pointwise_tile(const Extent& extent) {
  return extent.log_n < 10 ? extent.log_n : 10;
}

struct Entries : Place {
  __device__ explicit Entries(const Extent& of) : Place(of, pointwise_tile(of)) {}
  __device__ std::uint32_t index(int k) const {
    return 2 * ((2 * tile + k / 2) * blockDim.x + threadIdx.x) + k % 2;
  }
};

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a later call does not report it again
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(status));
}

struct Shape {
  std::uint64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
};

inline std::uint64_t tiles(const Extent& extent, int log_tile) {
  return std::uint64_t{extent.items} * extent.rows << (extent.log_n - log_tile);
}

inline Shape pointwise_shape(const Extent& extent) {
  return {tiles(extent, pointwise_tile(extent)), (1 << pointwise_tile(extent)) / kEntries};
}

template <class Arguments>
void launch(const Context& context, const char* name, void (*kernel)(Arguments), Shape shape,
            const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096, "a kernel's parameters are limited to 4 KiB");
  require(shape.blocks < std::uint64_t{1} << 31, "a launch has fewer than 2^31 blocks");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = reinterpret_cast<cudaStream_t>(context.stream);
  check(cudaSetDevice(context.device), "choosing the device");
  check(cudaLaunchKernelEx(&config, kernel, arguments), name);
}

}  // namespace ringloom
