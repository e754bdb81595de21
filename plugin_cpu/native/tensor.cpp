#include "tensor.hpp"

#include <algorithm>
#include <bit>

#include "require.hpp"

namespace ringloom {

Tensor Tensor::operator[](std::ptrdiff_t index) const {
  require(rank > 2 && index < shape[0],
          "a tensor must have a leading axis that is long enough for its components or digits");
  Tensor part = *this;
  part.data += index * strides[0];
  part.rank -= 1;
  std::copy(shape.begin() + 1, shape.end(), part.shape.begin());
  std::copy(strides.begin() + 1, strides.end(), part.strides.begin());
  return part;
}

std::size_t Tensor::limbs() const {
  require(rank >= 2, "a tensor needs a limb axis and a coefficient axis");
  return static_cast<std::size_t>(shape[rank - 2]);
}

Tensor Tensor::from_limb(std::size_t first) const {
  require(first <= limbs(), "an operand must have at least the rows that the operation skips");
  Tensor part = *this;
  part.data += static_cast<std::ptrdiff_t>(first) * strides[rank - 2];
  part.shape[rank - 2] -= static_cast<std::ptrdiff_t>(first);
  return part;
}

Rows::Rows(const Tensor& result, const Basis& basis) : view_(result) {
  require(result.limbs() == basis.size() && result.word_bytes == basis.word_bytes() &&
              result.shape[result.rank - 1] == static_cast<std::ptrdiff_t>(basis.degree()),
          "a result must have one row for each prime of its basis, with that basis's degree and "
          "word size");
  require(result.writable, "a result must be contiguous and writable");
  row_stride_ = result.strides[result.rank - 2];
  for (int axis = 0; axis < result.rank - 2; ++axis) items_ *= result.shape[axis];
}

Rows::Rows(const Tensor& operand, const Rows& result, std::size_t rows, std::size_t word_bytes,
           int shift)
    : view_(result.view_), items_(result.items_) {
  const int last = operand.rank - 1, missing = view_.rank - operand.rank;
  require(
      operand.limbs() >= rows && operand.word_bytes == word_bytes &&
          operand.shape[last] == view_.shape[view_.rank - 1] >> shift,
      "an operand must have enough rows, with the length and word size that the operation expects");
  require(operand.strides[last] == static_cast<std::ptrdiff_t>(word_bytes),
          "an operand's last axis must be contiguous");
  require(missing >= 0, "an operand must have no more axes than its result");
  view_.data = operand.data, view_.word_bytes = word_bytes;
  row_stride_ = operand.strides[last - 1];
  for (int axis = 0; axis < view_.rank - 2; ++axis) {
    const bool repeats = axis < missing || operand.shape[axis - missing] == 1;
    require(repeats || operand.shape[axis - missing] == view_.shape[axis],
            "an operand's batch axes must broadcast to those of the result");
    view_.strides[axis] = repeats ? 0 : operand.strides[axis - missing];
  }
}

std::ptrdiff_t Rows::offset(std::size_t item) const {
  std::ptrdiff_t at = 0;
  auto rest = static_cast<std::ptrdiff_t>(item);
  for (int axis = view_.rank - 3; rest; rest /= view_.shape[axis--]) {
    at += rest % view_.shape[axis] * view_.strides[axis];
  }
  return at;
}

int repeat_bits(const Tensor& compact, const Basis& basis) {
  require(compact.limbs() > 0, "a tensor of compact rows must have at least one row");
  const auto length = static_cast<std::size_t>(compact.shape[compact.rank - 1]);
  require(std::has_single_bit(length) && (length == basis.degree() || length <= basis.degree() / 8),
          "the length of a compact row must be N, or a power of two up to N/8");
  return std::countr_zero(basis.degree() / length);
}

}  // namespace ringloom
