// Views of the tensors that Python passes. Operations find every row through `Rows`, whose
// constructors check shapes and strides, so that no kernel reads or writes out of bounds.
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
  // Returns the slice at `index` of the first axis, such as a component or a digit.
  Tensor operator[](std::ptrdiff_t index) const;
  // Returns the length of the limb axis, which is the second from the end.
  std::size_t limbs() const;
  // Returns the view without the first `first` limbs.
  Tensor from_limb(std::size_t first) const;
};

// A checked view of a tensor `[*batch, limb, N]`. Its batch axes are broadcast to those of the
// operation's result, and flattened into one index, the item.
class Rows {
 public:
  // Checks an operand against `result`. The operand needs at least `rows` rows of N >> `shift`
  // words. Without `word_bytes`, its words must have the size of the result's words.
  Rows(const Tensor& operand, const Rows& result, std::size_t rows, std::size_t word_bytes,
       int shift = 0);
  Rows(const Tensor& operand, const Rows& result, std::size_t rows)
      : Rows(operand, result, rows, result.view_.word_bytes) {}
  // Checks a result, which must be contiguous and have exactly the rows of `basis`.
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

// Returns the shift of a tensor of compact rows. Such a row has N >> shift words, and each word
// stands for 2^shift equal entries. The shift is 0 for full rows, and otherwise at least 3.
int repeat_bits(const Tensor& compact, const Basis&);

}  // namespace ringloom
