// The mapping from thread blocks to the rows of a result, and the function that launches a kernel.
//
// An item is one polynomial of the result, that is, one index into all the axes before `[limb, N]`.
// Each block works on one tile, which is a set of 2^log_tile of the N entries in one row of an
// item.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <string>

#include "arithmetic.cuh"
#include "tensor.hpp"

extern __shared__ std::int64_t ringloom_shared[];

namespace ringloom {

inline constexpr int kMaxThreads = 256;

template <class T>
__device__ T* shared_memory() {
  return reinterpret_cast<T*>(ringloom_shared);
}

// The tile, item and row that the current block works on. Over consecutive blocks the tile changes
// fastest, then the item, and the row slowest. A row's NTT roots and keys, which the items share,
// then stay in L2.
struct BlockPosition {
  const Extent& extent;
  std::uint32_t tile, item, row;

  __device__ BlockPosition(const Extent& launch_extent, int log_tile) : extent(launch_extent) {
    const int log_tiles = launch_extent.log_n - log_tile;
    const std::uint32_t polynomial = blockIdx.x >> log_tiles;
    tile = blockIdx.x & ((1u << log_tiles) - 1);
    row = polynomial / launch_extent.items;
    item = polynomial - row * launch_extent.items;
  }

  __device__ const Row& table_row() const { return extent.table[row]; }
  // Returns the item's index along the result's first axis, whose length is `size`.
  __device__ std::uint32_t first_coordinate(std::uint32_t size) const {
    return item / (extent.items / size);
  }

  // Returns the address of row `limb` of this block's item in `view`.
  template <class Word>
  __device__ Word* row_of(const View& view, std::int64_t limb) const {
    std::int64_t offset = limb * view.row_stride;
    std::uint32_t rest = item;
#pragma unroll 1
    for (int axis = extent.rank - 1; axis > 0; --axis) {
      offset += rest % extent.sizes[axis] * view.strides[axis];
      rest /= extent.sizes[axis];
    }
    return static_cast<Word*>(view.data) + offset + rest * view.strides[0];
  }
  // Returns the address of row `row` of this block's item in `view`.
  template <class Word>
  __device__ Word* row_of(const View& view) const {
    return row_of<Word>(view, row);
  }
};

// The number of entries that each thread has in a pointwise kernel, which is one that works entry
// by entry. They form two pairs of adjacent entries, and adjacent threads have adjacent pairs. A
// thread loads all its entries before it stores any, so that the loads overlap.
inline constexpr int kEntries = 4;

// Returns the log2 of the number of entries in a pointwise kernel's tile. The largest tile has
// kMaxThreads * kEntries = 2^10 entries.
__host__ __device__ inline int pointwise_tile(const Extent& extent) {
  return extent.log_n < 10 ? extent.log_n : 10;
}

// A thread's entries in a pointwise kernel. `index(k)` is the position of entry k in the row.
struct Entries : BlockPosition {
  __device__ explicit Entries(const Extent& launch_extent)
      : BlockPosition(launch_extent, pointwise_tile(launch_extent)) {}
  __device__ std::uint32_t index(int k) const {
    return 2 * ((2 * tile + k / 2) * blockDim.x + threadIdx.x) + k % 2;
  }
};

// Throws if a CUDA call failed. Python sees a MemoryError if memory ran out, and otherwise a
// RuntimeError that names `action`.
inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  // Clear the error, so that a later call does not report it again.
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string(action) + ": " + cudaGetErrorString(status));
}

struct LaunchShape {
  std::uint64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
};

// Returns the number of tiles in the whole result, which is the number of blocks.
inline std::uint64_t tiles(const Extent& extent, int log_tile) {
  return std::uint64_t{extent.items} * extent.rows << (extent.log_n - log_tile);
}

inline LaunchShape pointwise_shape(const Extent& extent) {
  return {tiles(extent, pointwise_tile(extent)), (1 << pointwise_tile(extent)) / kEntries};
}

// Queues `kernel(arguments)` on the context's device and stream. `name` is for error messages.
template <class Arguments>
void launch(const Context& context, const char* name, void (*kernel)(Arguments), LaunchShape shape,
            const Arguments& arguments) {
  static_assert(sizeof(Arguments) <= 4096, "a kernel's parameters are limited to 4 KiB");
  require(shape.blocks < std::uint64_t{1} << 31,
          "the result is too large: a launch must have fewer than 2^31 blocks");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(shape.blocks));
  config.blockDim = dim3(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = reinterpret_cast<cudaStream_t>(context.stream);
  check(cudaSetDevice(context.device), "choosing the device");
  check(cudaLaunchKernelEx(&config, kernel, arguments), name);
}

}  // namespace ringloom
