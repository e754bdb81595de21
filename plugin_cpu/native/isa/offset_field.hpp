// A forward NTT butterfly of five operations instead of eight, for primes q < 2^46.
//
// Between the stages of an NTT each value carries an added offset: the multiple of q nearest to
// 1.5 * 2^52. The value then lies in [2^52, 2^53), where every double is an integer, so each result
// is rounded to an integer at no cost. A root w is held as the fraction 1 + w/q, split into a high
// and a low double. Then y w mod q is q times the fractional part of y (high + low).
//
// Bounds. The rounding error of y * high is at most 1, and an FMA gives it exactly. The low part
// adds at most y / 2^53, and errs by less than 2^-52. Times q that error is below 1/64, so
// rounding the result to an integer removes it. A value that is g q from the offset thus moves by
// less than (1.75 + g/128) q in a stage. The NTT starts with g at most 3.5, and at N = 2^17 it has
// 15 stages with this butterfly, which leave g below 32. That is safe, as [2^52, 2^53) reaches
// 2^51 > 32 q to each side of the offset.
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
  static Fraction fraction(const Value* table, std::size_t node) {
    return {Base::splat(table[2 * node]), Base::splat(table[2 * node + 1])};
  }

  Vec with_offset(Vec x) const { return x + offset_; }
  Vec without_offset(Vec x) const { return x - offset_; }

  // Returns w y / q minus some integer, where w is the root and y carries the offset.
  [[gnu::always_inline]] static Vec remainder(Vec y, const Fraction& root) {
    return V::fma(y, root.low, V::fms(y, root.high, y * root.high));
  }
  // Completes a butterfly whose `y` has been replaced by `remainder(y, w)`. In terms of the
  // original y, it leaves x + w y in `x` and x - w y in `y`, both with the offset.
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
