// The emulated device: its limits, its shared memory, and the controls that tests reach by ctypes.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <utility>

#include "block.hpp"

constexpr std::size_t kSharedBytes = 48 << 10, kSectorBytes = 32;
alignas(16) std::int64_t ringloom_shared[kSharedBytes / 8];

struct Controls {
  std::int64_t order;             // 0 ascending, 1 descending, 2 shuffled
  std::int64_t skipped_barrier;   // or -1
  std::int64_t next_error;        // which the next launch returns
  std::int64_t capturing_stream;  // whose launches are frozen and not run, or -1
  std::int64_t launches, frozen, last_stream;
  std::int64_t major, double_ratio, devices;
  // With a positive `sampling`, one in that many blocks runs, stores nothing, and adds the sectors
  // that it touches to `bytes` for all of them. With a negative one, no block runs.
  std::int64_t sampling, bytes;
};

extern "C" {
Controls shim_controls = {2, -1, cudaSuccess, -1, 0, 0, 0, 9, 2, 1, 0, 0};
}
bool shim_counts_traffic = false;

namespace {

struct Launch {
  cudaLaunchConfig_t config;
  std::function<void()> thread;
};

std::mutex device;
std::deque<Launch> frozen;
std::vector<std::uintptr_t> accesses;  // twice the number of a sector, plus 1 for a write

std::vector<unsigned> in_order(unsigned count) {
  static std::minstd_rand random;
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (shim_controls.order == 1) std::ranges::reverse(order);
  if (shim_controls.order == 2) std::ranges::shuffle(order, random);
  return order;
}

// The engine's launches are one-dimensional, and so is the shim.
bool within_limits(const cudaLaunchConfig_t& c) {
  return c.gridDim.x >= 1 && c.gridDim.x < 1u << 31 && c.blockDim.x >= 1 && c.blockDim.x <= 1024 &&
         c.gridDim.y * c.gridDim.z * c.blockDim.y * c.blockDim.z == 1 &&
         c.dynamicSmemBytes <= kSharedBytes;
}

// The blocks of one row follow each other and do equal work, so a sample of each row stands for it.
cudaError_t count_traffic(const Launch& launch) {
  const std::int64_t step = shim_controls.sampling;
  if (step < 0) return cudaSuccess;
  if (launch.config.gridDim.x % step) return cudaErrorInvalidConfiguration;
  blockDim = launch.config.blockDim;
  shim_counts_traffic = true;
  for (unsigned block = 0; block < launch.config.gridDim.x; block += step) {
    blockIdx = dim3(block, 0, 0);
    accesses.clear();
    run_block(launch.thread, blockDim.x, in_order, -1);
    std::ranges::sort(accesses);
    const auto sectors = std::unique(accesses.begin(), accesses.end()) - accesses.begin();
    shim_controls.bytes += sectors * kSectorBytes * step;
  }
  shim_counts_traffic = false;
  return cudaSuccess;
}

cudaError_t run(const Launch& launch) {
  const std::size_t shared = launch.config.dynamicSmemBytes;
  ASAN_UNPOISON_MEMORY_REGION(ringloom_shared, kSharedBytes);
  ASAN_POISON_MEMORY_REGION(reinterpret_cast<char*>(ringloom_shared) + shared,
                            kSharedBytes - shared);
  if (shim_controls.sampling) return count_traffic(launch);
  blockDim = launch.config.blockDim;
  for (unsigned block : in_order(launch.config.gridDim.x)) {
    blockIdx = dim3(block, 0, 0);
    std::memset(ringloom_shared, 0x5a, shared);
    if (!run_block(launch.thread, blockDim.x, in_order, shim_controls.skipped_barrier)) {
      return cudaErrorLaunchFailure;
    }
  }
  return cudaSuccess;
}

}  // namespace

void shim_note_access(const void* at, bool is_write) {
  const std::uintptr_t access = reinterpret_cast<std::uintptr_t>(at) / kSectorBytes * 2 + is_write;
  if (accesses.empty() || accesses.back() != access) accesses.push_back(access);
}

cudaError_t cudaSetDevice(int device) {
  return device >= 0 && device < shim_controls.devices ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t enqueue(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const std::lock_guard lock(device);
  if (shim_controls.next_error) return cudaError_t(std::exchange(shim_controls.next_error, 0));
  if (!within_limits(config)) return cudaErrorInvalidConfiguration;
  shim_controls.launches += 1;
  shim_controls.last_stream = reinterpret_cast<std::int64_t>(config.stream);
  if (shim_controls.last_stream != shim_controls.capturing_stream) return run({config, thread});
  frozen.push_back({config, std::move(thread)});
  shim_controls.frozen += 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  const std::int64_t values[] = {shim_controls.major, 0, shim_controls.double_ratio};
  *value = static_cast<int>(values[which]);
  return cudaSetDevice(device);
}

const char* cudaGetErrorString(cudaError_t error) {
  const char* names[] = {"no error", "out of memory", "invalid configuration", "invalid device",
                         "launch failure"};
  return names[error];
}

extern "C" int shim_replay(std::int64_t index) {
  const std::lock_guard lock(device);
  return run(frozen.at(index));
}

// Launches a kernel in which the first `waiting` threads reach a barrier.
extern "C" int shim_try_launch(unsigned blocks, unsigned threads, unsigned shared,
                               unsigned waiting) {
  return enqueue({blocks, threads, shared, nullptr}, [=] {
    if (threadIdx.x < waiting) __syncthreads();
  });
}
