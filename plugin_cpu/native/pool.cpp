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
// Buffers below this size bypass the pool, because malloc reuses them well enough.
constexpr std::size_t kSmall = std::size_t{32} << 10;
// A larger request is refused at once, so that rounding its size up cannot overflow.
constexpr std::size_t kLargest = std::size_t{1} << 46;
constexpr std::size_t kMaxIdleBuffers = 1024;

std::size_t round_up(std::size_t x, std::size_t unit) { return (x + unit - 1) / unit * unit; }

#ifdef __SANITIZE_ADDRESS__
// AddressSanitizer guards the ends of what malloc returns, but not those of what mmap returns, so
// a sanitized build uses malloc. `set_accessible_bytes` makes the sanitizer also guard the unused
// tail of a buffer, and the whole of a buffer that is idle in the pool.
void* map(std::size_t bytes) { return std::aligned_alloc(64, bytes); }
void unmap(void* data, std::size_t) { std::free(data); }
void set_accessible_bytes(void* data, std::size_t bytes, std::size_t capacity) {
  __asan_poison_memory_region(data, capacity);
  __asan_unpoison_memory_region(data, bytes);
}
#else
// Maps fresh memory, or returns null. A buffer of 2 MiB or more starts at a multiple of 2 MiB, so
// that the system can back it with huge pages.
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
void set_accessible_bytes(void*, std::size_t, std::size_t) {}
#endif

// The idle buffers, which have been freed and are kept for reuse. When they exceed `limit_` bytes,
// or number more than kMaxIdleBuffers, the oldest are unmapped first. `single_buffer_limit_`
// describes the one exception.
class Pool {
 public:
  // The pool is never destroyed, because tensors may outlive static objects at exit.
  static Pool& instance() {
    static Pool* pool = new Pool;
    return *pool;
  }

  // Returns an idle buffer whose size is from `bytes` to 1.25 * `bytes`, and sets `bytes` to its
  // size. Returns null if there is none. The most recently freed buffer that fits is chosen, as it
  // is the likeliest to be in cache.
  void* reuse(std::size_t& bytes) {
    std::lock_guard lock(mutex_);
    for (auto buffer = idle_.rbegin(); buffer != idle_.rend(); ++buffer) {
      if (buffer->bytes < bytes || buffer->bytes > bytes + bytes / 4) continue;
      void* data = buffer->data;
      idle_bytes_ -= bytes = buffer->bytes;
      idle_.erase(std::next(buffer).base());
      return data;
    }
    return nullptr;
  }

  // Keeps a freed buffer for reuse, or unmaps it if it is too large to keep.
  void release(void* data, std::size_t bytes) {
    std::lock_guard lock(mutex_);
    if (bytes > std::max(limit_, single_buffer_limit_)) return unmap(data, bytes);
    set_accessible_bytes(data, 0, bytes);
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
    shrink(limit_ = single_buffer_limit_ = bytes);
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
    // With this capacity `release`, which destructors call, never allocates and so cannot throw.
    idle_.reserve(kMaxIdleBuffers + 1);
    // Hold the lock across a fork, so that the child never inherits a half-changed pool.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  // Unmaps the oldest buffers until at most `bytes` bytes and kMaxIdleBuffers buffers are idle.
  void shrink(std::size_t bytes) {
    while (idle_bytes_ > bytes || idle_.size() > kMaxIdleBuffers) {
      unmap(idle_.front().data, idle_.front().bytes);
      idle_bytes_ -= idle_.front().bytes;
      idle_.erase(idle_.begin());
    }
  }

  std::mutex mutex_;
  std::vector<Idle> idle_;
  std::size_t idle_bytes_ = 0, limit_ = std::size_t{1} << 30;
  // A freed buffer that is larger than `limit_`, but no larger than this, is kept as the only idle
  // buffer until another enters the pool. That lets a loop over large batches reuse its memory.
  // This limit is an eighth of the RAM, until `set_limit` makes it equal to `limit_`.
  std::size_t single_buffer_limit_ =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) / 8 * getpagesize();
};

}  // namespace

Buffer::Buffer(std::size_t bytes, Contents contents) : bytes_(bytes), contents_(contents) {
  if (bytes > kLargest) throw std::bad_alloc();
  if (bytes < kSmall) {
    data_ = std::aligned_alloc(64, capacity_ = round_up(bytes + 1, 64));
  } else {
    capacity_ = round_up(bytes, static_cast<std::size_t>(getpagesize()));
    if (contents != Contents::kSecret) data_ = Pool::instance().reuse(capacity_);
    if (!data_) data_ = map(capacity_);
    if (!data_) trim_pool(), data_ = map(capacity_);
  }
  if (!data_) throw std::bad_alloc();
  set_accessible_bytes(data_, bytes, capacity_);
}

Buffer::~Buffer() {
  if (bytes_ >= kSmall && contents_ == Contents::kSecret) {
    unmap(data_, capacity_);
    return;
  }
  if (contents_ != Contents::kPublic) {
    std::memset(data_, 0, bytes_);
    // Without this barrier the compiler would drop the memset, as a store just before a free.
    asm volatile("" : : "r"(data_) : "memory");
  }
  bytes_ < kSmall ? std::free(data_) : Pool::instance().release(data_, capacity_);
}

std::size_t idle_pool_bytes() { return Pool::instance().idle_bytes(); }
void trim_pool() { Pool::instance().trim(); }
void set_pool_limit(std::size_t bytes) { Pool::instance().set_limit(bytes); }

}  // namespace ringloom
