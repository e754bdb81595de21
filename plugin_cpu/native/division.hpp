// Division by some primes of a basis, rounded to nearest. It serves both mod-down and rescale.
//
// The primes to divide by are "dropped" with their rows, and the others are "kept". Let D be the
// product of the dropped primes, and [x]_D the remainder of x modulo D that lies between -D/2 and
// D/2. On each kept row, in the NTT domain,
//
//   round(x / D) = x / D + NTT(-[x]_D / D).
//
// On the right, / D multiplies by the inverse of D modulo the row's prime. The second summand,
// called the correction, comes from a base conversion of the dropped rows.
#pragma once

#include "conversion.hpp"

namespace ringloom {

// The plan of a division that keeps the rows `kept` of `basis`, and divides by its other primes.
class Division {
 public:
  Division(const Basis& basis, Span kept);

  // Returns the conversion that gives the correction's coefficients. It takes N times the dropped
  // rows' coefficients, because the inverse NTT before it omits the division by N.
  const ConversionPlan& remainder() const { return remainder_; }
  const Basis& kept() const { return remainder_.to(); }
  const Basis& dropped() const { return remainder_.from(); }
  // These return the index, in the whole basis, of the i-th kept row and of the i-th dropped row.
  std::size_t row_of_kept(std::size_t i) const { return kept_.begin + i; }
  std::size_t row_of_dropped(std::size_t i) const {
    return i < kept_.begin ? i : i + kept().size();
  }
  // Returns 1 / D modulo a kept prime.
  std::uint64_t inverse(std::size_t kept_row) const { return inverses_[kept_row]; }

  // out = round(x / D). Both are `[*batch, limb, N]` in the NTT domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  void divide(const Rows& x, const Rows& out, Span items) const;

  Span kept_;
  std::vector<std::uint64_t> inverses_;
  ConversionPlan remainder_;
};

}  // namespace ringloom
