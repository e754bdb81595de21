// Tensors as the host code receives them (`Tensor`), the class that checks them (`Layout`), and the
// plain structs that kernels receive afterwards (`Extent`, `View` and `Row`).
//
// Polynomials are `[*axes, limb, N]`, where `axes` are the leading axes. A word is one element of a
// tensor, an int64 or an int32. A launch is one of the functions in launches.hpp.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace ringloom {

// The ways to compute modulo a prime, which arithmetic.cuh implements. runtime.py has the same
// list, in the same order.
enum class Arithmetic { kDoubles, kMontgomery64, kMontgomery32 };

// The arithmetic, the device and the CUDA stream of one operation.
struct Context {
  Arithmetic arithmetic;
  int device;
  std::uintptr_t stream;

  int word_bytes() const { return arithmetic == Arithmetic::kMontgomery32 ? 4 : 8; }
};

// An unchecked view of an integer tensor on a GPU, which owns no memory.
struct Tensor {
  void* data;
  int device, word_bytes;
  std::vector<std::int64_t> shape, strides;  // The strides count words.

  // Returns the slice at `index` of the first axis, such as a component or a digit.
  Tensor operator[](std::int64_t index) const;
  // Returns the length of an axis, counted from the end: 1 is the last axis, and 2 the one before.
  std::int64_t from_end(std::size_t axis) const;
  // Returns whether every row starts at a multiple of two words.
  bool is_aligned() const;
};

// The prime q and the other parameters of one row of a launch's result. tables.py makes an int64
// table of these. Kernels use `roots`, `source` and `digit` without checking them. R is the
// Montgomery radix, 2^32 or 2^64. A constant is a multiplier that was prepared for the arithmetic,
// as arithmetic.cuh describes.
struct alignas(16) Row {
  std::int64_t prime;
  std::int64_t inverse;      // For doubles, the bits of 1/q. Otherwise the inverse of q modulo R.
  std::int64_t r_squared;    // R^2 mod q.
  std::int64_t factor;       // A constant, whose meaning launches.hpp gives for each launch.
  std::int64_t roots;        // The index of this prime in the table of NTT roots.
  std::int64_t source;       // The operands' row that `inverse_ntt_runs` or `key_product` reads.
  std::int64_t digit;        // The raised digit that a mod-up leaves unwritten on this row, or -1.
  std::int64_t last_factor;  // A second constant, by which the key product scales its result.
};

// The most leading axes that a result may have, not counting those of length 1.
inline constexpr int kMaxAxes = 13;

// The shape of a launch's result: `items` polynomials of `rows` rows each. `rank` counts the
// leading axes that are longer than 1, `sizes` has their lengths, and `items` is the product of
// those.
struct Extent {
  const Row* table;  // One Row for each of the `rows`.
  std::uint32_t items, rows;
  int log_n, rank;
  std::uint32_t sizes[kMaxAxes];
};

// A tensor `[*axes, limb, N]`, broadcast to an Extent. Its strides count words, and are 0 on a
// broadcast axis. Null `data` stands for an absent operand.
struct View {
  void* data = nullptr;
  std::int64_t row_stride = 0, strides[kMaxAxes] = {};
};

// A checker for the tensors of one launch, which holds the shape of the result. Its methods check a
// tensor against that shape and return what the kernel needs to address it, or throw.
class Layout {
 public:
  // `table` has one Row for each row of `result`.
  Layout(const Context&, const Tensor& table, const Tensor& result);

  const Extent& extent() const { return extent_; }
  // Checks a result, which must be contiguous and have the shape of the constructor's `result`.
  View result(const Tensor&) const;
  // Checks an operand with at least `rows` rows of N words; by default, as many as the result has.
  // Each row must start at a multiple of two words, because kernels load pairs.
  View operand(const Tensor&, std::int64_t rows = -1) const;
  // Checks an operand with at least `rows` rows, each of `columns` words of `word_bytes` bytes. The
  // rows need not be aligned.
  View view(const Tensor&, std::int64_t rows, std::int64_t columns, int word_bytes) const;
  // Returns the `shift` for which the rows of `compact` have N / 2^shift words. In such a compact
  // row, each word stands for 2^shift consecutive entries that are equal.
  int repeat_bits(const Tensor& compact) const;
  // Checks an operand with compact rows of N / 2^shift words.
  View compact(const Tensor&, int shift) const;
  // Checks a table, which must be contiguous and have exactly `shape`, and returns its address.
  const void* table(const Tensor&, const std::vector<std::int64_t>& shape, int word_bytes) const;

 private:
  Context context_;
  std::vector<std::int64_t> shape_;
  Extent extent_;
};

// Throws unless `condition` holds. Python sees a ValueError whose message is `expectation`.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

}  // namespace ringloom
