#include "automorphism.hpp"

#include "pointwise.hpp"
#include "require.hpp"

namespace ringloom {
namespace {

template <class Word>
void gather(const std::uint32_t* sources, std::size_t count, const void* x, void* out) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<Word*>(out)[i] = static_cast<const Word*>(x)[sources[i]];
  }
}

}  // namespace

Automorphism::Automorphism(std::size_t degree, std::uint64_t element) {
  require(element % 2 == 1, "an automorphism needs an odd element");
  const auto reversed = bit_reversal(degree);
  sources_.reserve(degree);
  for (std::uint64_t index : reversed) {
    sources_.push_back(reversed[((2 * index + 1) * element / 2) & (degree - 1)]);
  }
}

void Automorphism::apply(const Basis& basis, const Tensor& x, const Tensor& out) const {
  require(basis.degree() == degree(), "an automorphism must have its operand's degree");
  const Rows result(out, basis), xs(x, result, basis.size());
  const auto permute = basis.word_bytes() == 8 ? gather<std::int64_t> : gather<std::int32_t>;
  for_each_row(basis, result.items(), 0, [&](auto&, std::size_t item, std::size_t row, auto&) {
    permute(sources(), degree(), xs(item, row), result(item, row));
  });
}

}  // namespace ringloom
