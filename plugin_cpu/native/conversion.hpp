// Exact base conversion, and the division that is built on it.
//
// The source rows become the balanced digits of x = d_0 + q_0 (d_1 + q_1 (...)), and each target
// row is a weighted sum of those digits.
#pragma once

#include <functional>
#include <vector>

#include "tensor.hpp"

namespace ringloom {

class Conversion {
 public:
  // The source rows hold `source_scale` x, and target t receives `factors[t]` x (or x, if empty).
  Conversion(Basis from, Basis to, std::uint64_t source_scale,
             const std::vector<std::uint64_t>& factors = {});

  const Basis& from() const { return from_; }
  const Basis& to() const { return to_; }

  // One polynomial's digits take this many rows of a Scratch, and source row i goes in `place(i)`.
  std::size_t digit_rows() const { return places_.back(); }
  std::size_t place(std::size_t row) const { return places_[row]; }

  // Turns the source rows into digits, in place, for `count` polynomials one after another.
  void digitize(Work* digits, std::size_t count = 1) const;
  void evaluate(const Work* digits, std::size_t target, Work* out, Span) const;

  // `x` and `out` are `[*batch, limb, N]` in the coefficient domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  std::vector<Work> weights(const Modulus& q, std::size_t rows, std::uint64_t factor) const;

  Basis from_, to_;
  std::vector<std::size_t> places_;
  std::vector<Work> digit_factors_;
  std::vector<std::vector<Work>> digit_weights_, target_weights_;
};

// round(x / D) on the rows `kept` of a basis, where D is the product of its other primes:
// x / D + NTT(-[x mod D] / D).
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
  Span kept_;
  std::vector<std::uint64_t> inverses_;
  Conversion remainder_;
};

// Work over all rows of digits goes in spans of this many positions, which stay in L1.
inline constexpr std::size_t kConversionSpan = 256;

template <class Body>
void for_each_span(std::size_t degree, Body body) {
  const std::size_t size = std::min(degree, kConversionSpan);
  for (std::size_t begin = 0; begin < degree; begin += size) body(Span{begin, begin + size});
}

}  // namespace ringloom
