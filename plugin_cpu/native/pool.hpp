// Memory for tensors and scratch. A page fault costs more than most kernels spend on a page, so
// freed buffers are kept in a pool for reuse, up to the limit that `set_pool_limit` sets.
#pragma once

#include <cstddef>

#include "row_kernels.hpp"

namespace ringloom {

// What a buffer may hold, which decides what happens to it when it is freed.
enum class Contents {
  kPublic,  // No secret. It returns to the pool as it is.
  kWiped,   // Scratch that may see a secret. It is zeroed before it returns to the pool.
  kSecret,  // A tensor that holds a secret. It never comes from the pool or goes into it.
};

// Owns `bytes` bytes of uninitialised memory, aligned to a cache line.
class Buffer {
 public:
  Buffer(std::size_t bytes, Contents contents);
  Buffer(const Buffer&) = delete;
  ~Buffer();
  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  std::size_t bytes_, capacity_;
  Contents contents_;
};

// Temporary rows of `degree` 8-byte `Value`s each, where `degree` may be any length. The rows are
// padded, so that equal positions of neighbouring rows fall into different cache sets.
class Scratch {
 public:
  Scratch(std::size_t rows, std::size_t degree, Contents contents = Contents::kWiped)
      : stride_(stride_for(degree)), buffer_(rows * stride_ * sizeof(Value), contents) {}
  Value* operator[](std::size_t row) const {
    return static_cast<Value*>(buffer_.data()) + row * stride_;
  }
  // Returns the distance between the starts of two neighbouring rows, in `Value`s. The padding is
  // 9 cache lines of 64 bytes. That number is odd, so that successive rows cycle through the sets.
  static std::size_t stride_for(std::size_t degree) { return degree + 72; }

 private:
  std::size_t stride_;
  Buffer buffer_;
};

// These implement the Python functions of the same names in `ringloom_cpu`. See their docstrings.
std::size_t idle_pool_bytes();
void trim_pool();
void set_pool_limit(std::size_t bytes);

}  // namespace ringloom
