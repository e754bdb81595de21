#include "automorphism.hpp"

#include <span>

#include "pointwise.hpp"
#include "require.hpp"

namespace ringloom {

Automorphism::Automorphism(std::size_t degree, std::uint64_t element) {
  require(element % 2 == 1, "an automorphism X -> X^element needs an odd element");
  const auto reversed = bit_reversal(degree);
  moves_.resize(degree / 8);
  for (std::uint32_t i = 0; i < degree; ++i) {
    // Entry i of a row is the polynomial evaluated at psi^e, where e = 2 * bitreverse(i) + 1 and
    // psi is a root of unity of order 2N. So entry i of the result is the operand evaluated at
    // psi^(e * element), which is the operand's entry `source`.
    const std::uint32_t source = reversed[((2 * reversed[i] + 1) * element / 2) & (degree - 1)];
    if (i % 8 == 0) starts_.push_back(source), moves_[source / 8] = i + source % 8;
    orders_[starts_.back() % 8][i % 8] = {source % 8 * 2, source % 8 * 2 + 1};
    places_[starts_.back() % 8][source % 8] = i % 8;
  }
}

template <class Word>
void Automorphism::gather(const void* row, const Chunk& chunk, void* out) const {
  auto* to = static_cast<Word*>(out);
  for (const std::uint32_t start : std::span(starts_).subspan(chunk.begin / 8, chunk.size / 8)) {
    const Word* const run = static_cast<const Word*>(row) + start / 8 * 8;
    for (const LaneIndex& lane : orders_[start % 8]) *to++ = run[lane.low / 2];
  }
}

void Automorphism::apply(const Basis& basis, const Tensor& x, const Tensor& out) const {
  require(basis.degree() == degree(), "an automorphism must have its operand's degree");
  const Rows result(out, basis), xs(x, result, basis.size());
  const auto permute = basis.word_bytes() == 8 ? &Automorphism::gather<std::int64_t>
                                               : &Automorphism::gather<std::int32_t>;
  for_each_part(basis, result.items(), [&](auto&, std::size_t item, const Chunk& part) {
    (this->*permute)(xs(item, part.row), part, result(item, part));
  });
}

}  // namespace ringloom
