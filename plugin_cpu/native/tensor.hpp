// Views of the tensors that Python passes. Operations find every row through `Rows`, whose
// constructors check shapes and strides, so that no kernel reads or writes out of bounds.
//
// A word is one integer of a tensor, and a row (or limb) is the words along its last axis. A full
// row has N words. A compact row has N >> shift words, and each of them stands for 2^shift adjacent
// entries that are equal.
#pragma once

#include <array>
#include <cstddef>

#include "modulus.hpp"

namespace ringloom {

// An unchecked view of an integer tensor, which owns no memory.
struct Tensor {
  static constexpr int kMaxAxes = 16;

  char* data = nullptr;
  int rank = 0;
  std::size_t word_bytes = 0;
  bool writable = false;  // True only if the tensor is also contiguous.
  std::array<std::ptrdiff_t, kMaxAxes> shape{}, strides{};  // The strides count bytes.

  bool operator==(const Tensor&) const = default;
  // Returns the slice at `index` of the first axis, such as one component of a ciphertext or one
  // digit of a key.
  Tensor operator[](std::ptrdiff_t index) const;
  // Returns the length of the limb axis, which is the second from the end.
  std::size_t limbs() const;
  // Returns the view without the first `first` limbs.
  Tensor from_limb(std::size_t first) const;
};

// A checked view of a tensor `[*batch, limb, N]`. Its batch axes are broadcast to those of the
// operation's result, and flattened into one index. An item is the polynomial at one such index.
class Rows {
 public:
  // These two check an operand, and broadcast it to `result`. The operand needs at least `rows`
  // rows of N >> `shift` words, with `word_bytes` bytes in a word. The second constructor expects
  // full rows and the result's word size.
  Rows(const Tensor& operand, const Rows& result, std::size_t rows, std::size_t word_bytes,
       int shift = 0);
  Rows(const Tensor& operand, const Rows& result, std::size_t rows)
      : Rows(operand, result, rows, result.view_.word_bytes) {}
  // Checks a result, which must be contiguous and writable, with one full row for each prime of
  // `basis`.
  Rows(const Tensor& result, const Basis& basis);

  bool operator==(const Rows&) const = default;
  std::size_t items() const { return items_; }
  // Returns the address of a row of one item.
  void* operator()(std::size_t item, std::size_t row) const {
    return view_.data + static_cast<std::ptrdiff_t>(row) * row_stride_ + (item ? offset(item) : 0);
  }
  // Returns the address of a chunk of one item. For compact rows, `repeat_bits` gives `shift`.
  void* operator()(std::size_t item, const Chunk& chunk, int shift = 0) const {
    return static_cast<char*>((*this)(item, chunk.row)) + (chunk.begin >> shift) * view_.word_bytes;
  }

 private:
  std::ptrdiff_t offset(std::size_t item) const;

  std::ptrdiff_t row_stride_ = 0;
  Tensor view_;
  std::size_t items_ = 1;
};

// Returns the shift of a tensor's rows, which is log2(N / their length). It is 0 for full rows.
// Compact rows must have a shift of at least 3, and any other length throws.
int repeat_bits(const Tensor& compact, const Basis&);

}  // namespace ringloom
