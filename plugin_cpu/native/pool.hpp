// Memory for tensors and scratch. A page fault costs more than most kernels spend on a page, so
// freed blocks are kept for reuse, up to a limit.
#pragma once

#include <cstddef>

#include "row_kernels.hpp"

namespace ringloom {

enum class Contents {
  kPublic,
  kWiped,   // scratch that may see a secret: zeroed before the pool has it back
  kSecret,  // a tensor that holds one: never from the pool and never into it
};

class Block {
 public:
  Block(std::size_t bytes, Contents contents);
  Block(const Block&) = delete;
  ~Block();
  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  std::size_t bytes_, capacity_;
  Contents contents_;
};

// Rows of work. The padding keeps equal positions of different rows in different cache sets.
class Scratch {
 public:
  Scratch(std::size_t rows, std::size_t degree, Contents contents = Contents::kWiped)
      : stride_(stride_for(degree)), block_(rows * stride_ * sizeof(Work), contents) {}
  Work* operator[](std::size_t row) const {
    return static_cast<Work*>(block_.data()) + row * stride_;
  }
  static std::size_t stride_for(std::size_t degree) { return degree + 72; }

 private:
  std::size_t stride_;
  Block block_;
};

std::size_t idle_pool_bytes();
void trim_pool();
void set_pool_limit(std::size_t bytes);

}  // namespace ringloom
