// A forward butterfly of five operations in place of eight, for primes q < 2^46.
//
// Between the stages of an NTT each value carries an offset: the multiple of q nearest to
// 1.5 * 2^52. It then lies in [2^52, 2^53), where a double is always an integer, so every result
// rounds to an integer by itself. A root w is held as the fraction 1 + w/q, in a high and a low
// double. Then y w mod q is q times what y (high + low) has beyond an integer.
//
// Bounds. The first remainder is at most 1 and exact. The low part adds at most y / 2^53, and errs
// by less than 2^-52, which q turns into 1/64 of a unit. A value that is g q from the offset thus
// moves by less than (1.75 + g/128) q in a stage. From g = 3.5, the 15 such stages of N = 2^17 end
// below 32, and 32 q is within the 2^51 that the binade has on each side.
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
  static Fraction fraction(const Work* table, std::size_t node) {
    return {Base::splat(table[2 * node]), Base::splat(table[2 * node + 1])};
  }

  Vec with_offset(Vec x) const { return x + offset_; }
  Vec without_offset(Vec x) const { return x - offset_; }

  // Returns w y / q less an integer, for a y that carries the offset.
  [[gnu::always_inline]] static Vec remainder(Vec y, const Fraction& root) {
    return V::fma(y, root.low, V::fms(y, root.high, y * root.high));
  }
  // From x and the remainder of y to (x + w y, x - w y), which carry the offset as x does.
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
