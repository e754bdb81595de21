// Tensors as the launch code receives them, and as kernels see them once they are checked.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

namespace ringloom {

enum class Arithmetic { kDoubles, kMontgomery64, kMontgomery32 };

// Where and how one operation runs.
struct Context {
  Arithmetic arithmetic;
  int device;
  std::uintptr_t stream;

  int word_bytes() const { return arithmetic == Arithmetic::kMontgomery32 ? 4 : 8; }
};

struct Tensor {
  void* data;
  int device, word_bytes;
  std::vector<std::int64_t> shape, strides;  // strides in words

  Tensor operator[](std::int64_t index) const;
  std::int64_t from_end(std::size_t axis) const;
  bool is_aligned() const;
};

// One row of a launch's int64 table. tables.py fills it, and its indices are trusted.
struct alignas(16) Row {
  std::int64_t prime;
  std::int64_t inverse;      // the bits of the double 1/q, or 1/q modulo the word
  std::int64_t r_squared;    // the word's range squared, modulo q
  std::int64_t factor;       // a constant whose meaning each kernel states
  std::int64_t roots;        // which prime of the root table this is
  std::int64_t source;       // the operands' row that this row of the result reads
  std::int64_t digit;        // the digit that has this prime, or -1
  std::int64_t last_factor;  // a second constant, by which the key product scales its result
};

inline constexpr int kMostAxes = 13;

// The rows of a result: `items` polynomials over the leading axes, times `rows` primes.
struct Extent {
  const Row* table;
  std::uint32_t items, rows;
  int log_n, rank;
  std::uint32_t sizes[kMostAxes];
};

// A tensor `[*axes, limb, N]`, broadcast to an Extent. A null one is an operand left out.
struct View {
  void* data = nullptr;
  std::int64_t row_stride = 0, strides[kMostAxes] = {};
};

// Checks tensors against a launch's result and table.
class Layout {
 public:
  Layout(const Context&, const Tensor& table, const Tensor& result);

  const Extent& extent() const { return extent_; }
  View result(const Tensor&) const;
  // At least `rows` rows of N words; by default, as many as the result has. Each row must start at
  // a multiple of two words, as kernels load pairs.
  View operand(const Tensor&, std::int64_t rows = -1) const;
  View view(const Tensor&, std::int64_t rows, std::int64_t columns, int word_bytes) const;
  // For rows in which each word stands for a run of 2^shift equal ones, returns that shift.
  int repeat_bits(const Tensor& compact) const;
  // An operand whose rows have N / 2^shift words.
  View compact(const Tensor&, int shift) const;
  // A contiguous table of exactly this shape.
  const void* table(const Tensor&, const std::vector<std::int64_t>& shape, int word_bytes) const;

 private:
  Context context_;
  std::vector<std::int64_t> shape_;
  Extent extent_;
};

// Becomes a ValueError in Python.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

}  // namespace ringloom
