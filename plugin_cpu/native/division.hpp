// round(x / D) on the rows `kept` of a basis, where D is the product of its other primes:
// x / D + NTT(-[x mod D] / D).
#pragma once

#include "conversion.hpp"

namespace ringloom {

class Division {
 public:
  Division(const Basis& basis, Span kept);

  // From N times the dropped rows' coefficients to the second term, before its NTT.
  const Conversion& remainder() const { return remainder_; }
  const Basis& kept() const { return remainder_.to(); }
  const Basis& dropped() const { return remainder_.from(); }
  std::size_t row_of_kept(std::size_t i) const { return kept_.begin + i; }
  std::size_t row_of_dropped(std::size_t i) const {
    return i < kept_.begin ? i : i + kept().size();
  }
  std::uint64_t inverse(std::size_t kept_row) const { return inverses_[kept_row]; }

  // `x` and `out` are `[*batch, limb, N]` in the NTT domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  void divide(const Rows& x, const Rows& out, Span items) const;

  Span kept_;
  std::vector<std::uint64_t> inverses_;
  Conversion remainder_;
};

}  // namespace ringloom
