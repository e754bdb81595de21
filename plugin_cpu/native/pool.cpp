#include "pool.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace ringloom {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSmall = std::size_t{32} << 10;  // malloc reuses these well enough
constexpr std::size_t kLargest = std::size_t{1} << 46;
constexpr std::size_t kMostBlocks = 1024;

std::size_t round_up(std::size_t x, std::size_t unit) { return (x + unit - 1) / unit * unit; }

#ifdef __SANITIZE_ADDRESS__
// AddressSanitizer guards the ends of what malloc returns, but not those of a mapping. `expose`
// has it guard a block's unused tail too, and the whole of an idle block.
void* map(std::size_t bytes) { return std::aligned_alloc(64, bytes); }
void unmap(void* data, std::size_t) { std::free(data); }
void expose(void* data, std::size_t bytes, std::size_t capacity) {
  __asan_poison_memory_region(data, capacity);
  __asan_unpoison_memory_region(data, bytes);
}
#else
// Large blocks start on a huge page.
void* map(std::size_t bytes) {
  const std::size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!slack) return mapped;
  const auto address = reinterpret_cast<std::size_t>(mapped);
  const std::size_t head = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(start + bytes, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start;
}
void unmap(void* data, std::size_t bytes) { munmap(data, bytes); }
void expose(void*, std::size_t, std::size_t) {}
#endif

class Pool {
 public:
  // Never destroyed, as tensors may outlive static objects at exit.
  static Pool& instance() {
    static Pool* pool = new Pool;
    return *pool;
  }

  // The latest block that is large enough, and at most a quarter larger, is the warmest.
  void* take(std::size_t& bytes) {
    std::lock_guard lock(mutex_);
    for (auto block = idle_.rbegin(); block != idle_.rend(); ++block) {
      if (block->bytes < bytes || block->bytes > bytes + bytes / 4) continue;
      void* data = block->data;
      idle_bytes_ -= bytes = block->bytes;
      idle_.erase(std::next(block).base());
      return data;
    }
    return nullptr;
  }

  void give(void* data, std::size_t bytes) {
    std::lock_guard lock(mutex_);
    if (bytes > std::max(limit_, largest_)) return unmap(data, bytes);
    expose(data, 0, bytes);
    idle_.push_back({data, bytes});
    idle_bytes_ += bytes;
    shrink(std::max(limit_, bytes));
  }

  void trim() {
    std::lock_guard lock(mutex_);
    shrink(0);
  }

  void set_limit(std::size_t bytes) {
    std::lock_guard lock(mutex_);
    shrink(limit_ = largest_ = bytes);
  }

  std::size_t idle_bytes() {
    std::lock_guard lock(mutex_);
    return idle_bytes_;
  }

 private:
  struct Idle {
    void* data;
    std::size_t bytes;
  };

  Pool() {
    idle_.reserve(kMostBlocks + 1);  // so that `give`, which destructors call, cannot throw
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  void shrink(std::size_t bytes) {
    while (idle_bytes_ > bytes || idle_.size() > kMostBlocks) {
      unmap(idle_.front().data, idle_.front().bytes);
      idle_bytes_ -= idle_.front().bytes;
      idle_.erase(idle_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Idle> idle_;
  std::size_t idle_bytes_ = 0, limit_ = std::size_t{1} << 30;
  // A block past the limit is kept alone until the next one is freed, for a loop over large
  // batches.
  std::size_t largest_ = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 8 * getpagesize();
};

}  // namespace

Block::Block(std::size_t bytes, Contents contents) : bytes_(bytes), contents_(contents) {
  if (bytes > kLargest) throw std::bad_alloc();
  if (bytes < kSmall) {
    data_ = std::aligned_alloc(64, capacity_ = round_up(bytes + 1, 64));
  } else {
    capacity_ = round_up(bytes, static_cast<std::size_t>(getpagesize()));
    if (contents != Contents::kSecret) data_ = Pool::instance().take(capacity_);
    if (!data_) data_ = map(capacity_);
    if (!data_) trim_pool(), data_ = map(capacity_);
  }
  if (!data_) throw std::bad_alloc();
  expose(data_, bytes, capacity_);
}

Block::~Block() {
  if (bytes_ >= kSmall && contents_ == Contents::kSecret) {
    unmap(data_, capacity_);
    return;
  }
  if (contents_ != Contents::kPublic) {
    std::memset(data_, 0, bytes_);
    asm volatile("" : : "r"(data_) : "memory");  // or the compiler drops a store before a free
  }
  bytes_ < kSmall ? std::free(data_) : Pool::instance().give(data_, capacity_);
}

std::size_t idle_pool_bytes() { return Pool::instance().idle_bytes(); }
void trim_pool() { Pool::instance().trim(); }
void set_pool_limit(std::size_t bytes) { Pool::instance().set_limit(bytes); }

}  // namespace ringloom
