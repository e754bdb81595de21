// Exact base conversion.
//
// The source rows become the balanced digits of x = d_0 + q_0 (d_1 + q_1 (...)), and each target
// row is a weighted sum of those digits.
#pragma once

#include <vector>

#include "tensor.hpp"

namespace ringloom {

class Conversion {
 public:
  // The source rows hold x times `source_scale` and all of `divisors`. Target t receives
  // `factors[t]` x, or x if there are no factors.
  Conversion(Basis from, Basis to, std::uint64_t source_scale,
             const std::vector<std::uint64_t>& factors = {}, const Primes& divisors = {});

  // Target i receives digit i.
  static Conversion to_digits(const Basis&);

  const Basis& from() const { return from_; }
  const Basis& to() const { return to_; }

  // One polynomial's digits take this many rows, and source row i goes in `place(i)`.
  std::size_t digit_rows() const { return places_.back(); }
  std::size_t place(std::size_t row) const { return places_[row]; }

  // Turns the source rows, which are `stride` apart, into digits, in place.
  void digitize(Work* digits, std::size_t stride, Span, Prefetch*) const;
  void evaluate(const Work* digits, std::size_t stride, std::size_t target, Work* out, Span,
                Prefetch*) const;

  // `x` and `out` are `[*batch, limb, N]` in the coefficient domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  struct Weights {
    std::vector<Work> constants;
    std::size_t run;
    Digits on(const Work* digits, std::size_t stride) const {
      return {digits, stride, constants.data(), constants.size(), run};
    }
  };

  Weights weights(const Modulus& q, std::size_t rows, std::uint64_t factor,
                  std::size_t first = 0) const;

  Basis from_, to_;
  std::vector<std::size_t> places_;
  std::vector<Work> digit_factors_;
  std::vector<Weights> digit_weights_, target_weights_;
};

// One polynomial on its way from the NTT domain of some primes to that of others. The rows `from`
// lack only the top of their inverse NTTs, and the rows `to` receive the top of their forward ones.
// A target whose row is null is left out.
struct Crossing {
  const Conversion* conversion;
  std::vector<Columns> from, to;
};

// Works on a few columns of all rows at a time, so that nothing between the two leaves the cache.
void cross(const std::vector<Crossing>&);

}  // namespace ringloom
