// Checked views of tensors. Every row that a kernel touches is found through `Rows`.
#pragma once

#include <array>
#include <cstddef>

#include "modulus.hpp"

namespace ringloom {

struct Tensor {
  static constexpr int kMostAxes = 16;

  char* data = nullptr;
  int rank = 0;
  std::size_t word_bytes = 0;
  bool writable = false;                                     // and contiguous
  std::array<std::ptrdiff_t, kMostAxes> shape{}, strides{};  // strides in bytes

  bool operator==(const Tensor&) const = default;
  Tensor operator[](std::ptrdiff_t index) const;
  std::size_t limbs() const;
  Tensor from_limb(std::size_t first) const;
};

// `[*batch, limb, N]`, with the batch broadcast to that of a result and flattened into items.
class Rows {
 public:
  // An operand. It may have more rows than are used. Its rows have N >> `shift` words.
  Rows(const Tensor& operand, const Rows& result, std::size_t rows, std::size_t word_bytes,
       int shift = 0);
  Rows(const Tensor& operand, const Rows& result, std::size_t rows)
      : Rows(operand, result, rows, result.view_.word_bytes) {}
  // A result, with exactly the rows of `basis`.
  Rows(const Tensor& result, const Basis& basis);

  bool operator==(const Rows&) const = default;
  std::size_t items() const { return items_; }
  void* operator()(std::size_t item, std::size_t row) const {
    return view_.data + static_cast<std::ptrdiff_t>(row) * row_stride_ + (item ? offset(item) : 0);
  }
  // Where a chunk starts, if each word stands for 2^shift.
  void* operator()(std::size_t item, const Chunk& chunk, int shift = 0) const {
    return static_cast<char*>((*this)(item, chunk.row)) + (chunk.begin >> shift) * view_.word_bytes;
  }

 private:
  std::ptrdiff_t offset(std::size_t item) const;

  std::ptrdiff_t row_stride_ = 0;
  Tensor view_;
  std::size_t items_ = 1;
};

// For rows in which each word stands for a run of 2^shift equal ones, returns that shift.
int repeat_bits(const Tensor& compact, const Basis&);

}  // namespace ringloom
