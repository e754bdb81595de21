// The checks of a launch's tensors. tensor.hpp documents them.
#include "tensor.hpp"

#include <bit>

namespace ringloom {

Tensor Tensor::operator[](std::int64_t index) const {
  require(shape.size() > 2 && index < shape[0],
          "a tensor must have a leading axis that is long enough for its components or digits");
  return {static_cast<char*>(data) + index * strides[0] * word_bytes,
          device,
          word_bytes,
          {shape.begin() + 1, shape.end()},
          {strides.begin() + 1, strides.end()}};
}

std::int64_t Tensor::from_end(std::size_t axis) const {
  require(shape.size() >= axis,
          "a tensor has too few axes: every operand needs two, and some tables need three");
  return shape[shape.size() - axis];
}

bool Tensor::is_aligned() const {
  for (std::size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] % 2) return false;
  }
  return reinterpret_cast<std::uintptr_t>(data) % (2 * word_bytes) == 0;
}

Layout::Layout(const Context& context, const Tensor& rows, const Tensor& result)
    : context_(context), shape_(result.shape), extent_{} {
  const auto degree = static_cast<std::uint64_t>(result.from_end(1));
  require(std::has_single_bit(degree) && degree >= 16 && degree <= 1 << 17,
          "N, the length of the result's last axis, must be a power of two from 2^4 to 2^17");
  require(result.from_end(2) >= 1 && result.from_end(2) <= 1024,
          "a result must have 1 to 1024 rows");
  extent_.table = static_cast<const Row*>(table(rows, {result.from_end(2), sizeof(Row) / 8}, 8));
  extent_.items = 1;
  extent_.rows = static_cast<std::uint32_t>(result.from_end(2));
  extent_.log_n = std::countr_zero(degree);
  for (std::size_t axis = 0; axis + 2 < shape_.size(); ++axis) {
    if (shape_[axis] == 1) continue;
    require(extent_.rank < kMaxAxes && shape_[axis] > 1 &&
                shape_[axis] <= (std::int64_t{1} << 31) / extent_.items,
            "a result must have 1 to 2^31 polynomials, and at most 13 leading axes that are longer "
            "than 1");
    extent_.items *= extent_.sizes[extent_.rank++] = static_cast<std::uint32_t>(shape_[axis]);
  }
}

View Layout::result(const Tensor& tensor) const {
  table(tensor, shape_, context_.word_bytes());
  return operand(tensor);
}

View Layout::operand(const Tensor& tensor, std::int64_t rows) const {
  const View found =
      view(tensor, rows < 0 ? extent_.rows : rows, shape_.back(), context_.word_bytes());
  require(tensor.is_aligned(), "an operand's rows must start at multiples of two words");
  return found;
}

View Layout::compact(const Tensor& tensor, int shift) const {
  if (shift == 0) return operand(tensor);
  return view(tensor, extent_.rows, shape_.back() >> shift, context_.word_bytes());
}

View Layout::view(const Tensor& tensor, std::int64_t rows, std::int64_t columns,
                  int word_bytes) const {
  require(tensor.device == context_.device, "all tensors must be on the device of the launch");
  require(tensor.from_end(2) >= rows && tensor.from_end(1) == columns &&
              tensor.word_bytes == word_bytes && tensor.shape.size() <= shape_.size(),
          "an operand must have no more axes than the result, and enough rows of the length and "
          "word size that the launch expects");
  require(tensor.strides.back() == 1, "an operand's last axis must be contiguous");
  View view{tensor.data, tensor.strides[tensor.strides.size() - 2]};
  const std::size_t missing = shape_.size() - tensor.shape.size();
  for (std::size_t axis = 0, kept = 0; axis + 2 < shape_.size(); ++axis) {
    const bool repeats = axis < missing || tensor.shape[axis - missing] == 1;
    require(repeats || tensor.shape[axis - missing] == shape_[axis],
            "an operand's leading axes must broadcast to those of the result");
    if (shape_[axis] > 1) view.strides[kept++] = repeats ? 0 : tensor.strides[axis - missing];
  }
  return view;
}

int Layout::repeat_bits(const Tensor& compact) const {
  const auto length = static_cast<std::uint64_t>(compact.from_end(1));
  require(std::has_single_bit(length) && compact.from_end(1) <= shape_.back(),
          "the length of a compact row must be a power of two, up to N");
  return extent_.log_n - std::countr_zero(length);
}

const void* Layout::table(const Tensor& tensor, const std::vector<std::int64_t>& shape,
                          int word_bytes) const {
  require(tensor.device == context_.device, "all tensors must be on the device of the launch");
  require(tensor.shape == shape && tensor.word_bytes == word_bytes,
          "a result or table must have exactly the shape and word size that the launch expects");
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis--; stride *= shape[axis]) {
    require(shape[axis] == 1 || tensor.strides[axis] == stride,
            "a result or table must be contiguous");
  }
  return tensor.data;
}

}  // namespace ringloom
