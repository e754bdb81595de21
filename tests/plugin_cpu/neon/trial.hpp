// `Trial` makes the operands and holds the results of one call. Two trials with the same ring and
// pattern draw equal operands.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <random>

#include "tensor.hpp"

namespace ringloom {

enum class Pattern { kRandom, kLargest, kMiddle, kEdges };

using Shape = std::vector<std::size_t>;

class Trial {
 public:
  Trial(const Basis& basis, Pattern pattern) : basis(basis), pattern_(pattern) {}

  const Basis& basis;

  std::uint64_t residue(const Modulus& modulus) {
    const std::uint64_t q = modulus.value(), edges[] = {0, 1, q / 2, q / 2 + 1, q - 1};
    if (pattern_ == Pattern::kLargest) return q - 1;
    if (pattern_ == Pattern::kMiddle) return q / 2;  // the largest once centred
    return pattern_ == Pattern::kEdges ? edges[random_() % 5] : random_() % q;
  }

  // Returns an operand `[*batch, limb, N >> shift]` of residues.
  Tensor residues(const Basis& rows, const Shape& batch, int shift = 0) {
    const std::size_t length = rows.degree() >> shift;
    return fill(operands_, batch, rows.size(), length, rows.word_bytes(),
                [&](std::size_t row) { return residue(rows[row]); });
  }

  // Returns an operand `[*batch, word, N]` of integers, with each word in [-2^62, 2^62).
  Tensor integers(const Shape& batch, std::size_t words) {
    return fill(operands_, batch, words, basis.degree(), 8, [&](std::size_t) {
      constexpr std::int64_t kMost = (std::int64_t{1} << 62) - 1;
      const std::int64_t edges[] = {0, 1, -1, 0xffffffff, kMost, ~kMost};
      const auto drawn = random_();
      return pattern_ == Pattern::kRandom ? static_cast<std::int64_t>(drawn) >> 1
                                          : edges[drawn % 6];
    });
  }

  Tensor result(const Basis& rows, const Shape& batch) {
    return fill(results_, batch, rows.size(), rows.degree(), rows.word_bytes(),
                [](std::size_t) { return -1; });
  }

  bool same_results(const Trial& other) const {
    return !results_.empty() && results_ == other.results_;
  }

 private:
  using Buffers = std::deque<std::vector<char>>;

  template <class Draw>
  static Tensor fill(Buffers& buffers, Shape shape, std::size_t rows, std::size_t length,
                     std::size_t word_bytes, Draw draw) {
    shape.insert(shape.end(), {rows, length});
    Tensor tensor{nullptr, static_cast<int>(shape.size()), word_bytes, true};
    std::size_t bytes = word_bytes;
    for (int axis = tensor.rank - 1; axis >= 0; bytes *= shape[axis--]) {
      tensor.shape[axis] = shape[axis];
      tensor.strides[axis] = bytes;
    }
    tensor.data = buffers.emplace_back(bytes).data();
    for (std::size_t i = 0; i < bytes / word_bytes; ++i) {
      const std::int64_t word = draw(i / length % rows);
      std::memcpy(tensor.data + i * word_bytes, &word, word_bytes);  // little-endian
    }
    return tensor;
  }

  Pattern pattern_;
  std::mt19937_64 random_;
  Buffers operands_, results_;
};

}  // namespace ringloom
