// DoubleField with a forward NTT butterfly of five operations instead of eight, for primes q <
// 2^46. The butterfly turns x and y into x + w * y and x - w * y modulo q, for a root of unity w.
//
// Between the stages of the NTT, each value has an offset added to it: the multiple of q nearest to
// 1.5 * 2^52. The offset leaves the residue unchanged, and puts the value in [2^52, 2^53). Every
// double in that range is an integer, so each result is rounded to an integer at no cost.
//
// The root w is stored as two doubles, with high + low = 1 + w/q. Let r be y * (high + low) minus
// any integer. Then r * q equals w * y modulo q, so the butterfly's results are x + r * q and
// x - r * q. `remainder` computes a small r, as the rounding error of y * high, plus y * low.
//
// The results are exact. A fused multiply-add gives the rounding error of y * high exactly, so r
// errs by less than 2^-52. The error of r * q is then below 1/64, and rounding to an integer
// removes it.
//
// The values stay in [2^52, 2^53). Say that each is within g * q of 1.5 * 2^52. The rounding error
// of y * high is at most 1, and y * low is at most y / 2^53, so |r| < 1.75 + g/128. A stage adds at
// most |r| to g. The NTT starts with g at most 3.5, and uses this butterfly in at most 15 stages
// (for N = 2^17 and 4 lanes), which leave g below 32. The range extends 2^51 to each side of
// 1.5 * 2^52, and that is more than 32q.
#pragma once

#include "isa/double_field.hpp"

namespace ringloom {
namespace {

template <class V>
class OffsetField : public DoubleField<V, false> {
  using Base = DoubleField<V, false>;

 public:
  using typename Base::Vec;
  static constexpr bool kOffsets = true;

  explicit OffsetField(const Prime& p)
      : Base(p), q_(V::fill(static_cast<double>(p.value))), offset_(V::fill(p.offset)) {}

  struct Fraction {
    Vec high, low;
  };
  // Returns 1 + w/q in every lane, for the root w with index `node`. `table` is `Prime::fractions`.
  static Fraction fraction(const Value* table, std::size_t node) {
    return {Base::splat(table[2 * node]), Base::splat(table[2 * node + 1])};
  }

  Vec with_offset(Vec x) const { return x + offset_; }
  Vec without_offset(Vec x) const { return x - offset_; }

  // Returns r, which is w * y / q minus some integer. w is the root, and y must include the offset.
  [[gnu::always_inline]] static Vec remainder(Vec y, const Fraction& root) {
    return V::fma(y, root.low, V::fms(y, root.high, y * root.high));
  }
  // Completes a butterfly whose `y` has been replaced by `remainder(y, root)`. In terms of the
  // original y, it leaves x + w * y in `x` and x - w * y in `y`, both with the offset.
  [[gnu::always_inline]] void finish_butterfly(Vec& x, Vec& y) const {
    const Vec sum = V::fma(y, q_, x);
    y = V::fnma(y, q_, x);
    x = sum;
  }

 private:
  Vec q_, offset_;
};

}  // namespace
}  // namespace ringloom
