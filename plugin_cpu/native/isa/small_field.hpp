// A faster DoubleField for primes q < 2^24, which low-precision models use. double_field.hpp
// documents the interface, and values and constants have the same form here.
//
// A lazy value, whose reduction has been put off, is below 13q, and a constant is at most q/2. For
// such a prime their product is below 2^51. One double holds that exactly, where DoubleField needs
// a second double for the product's rounding error.
#pragma once

#include "isa/double_field.hpp"

namespace ringloom {
namespace {

template <class V>
class SmallField : public DoubleField<V, false> {
  using Base = DoubleField<V, false>;

 public:
  using Base::Base;
  using typename Base::Root;
  using typename Base::Vec;

  template <bool, int Count>
  [[gnu::always_inline]] void scale_each(Vec (&x)[Count], const Root (&roots)[Count]) const {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) x[i] = Base::reduce(x[i] * roots[i].value);
  }

  // An unreduced sum of products, at one operation for each term. The sum must stay below 2^52.
  struct Accumulator {
    Vec sum;
  };
  static Accumulator start(Vec lazy) { return {lazy}; }
  static void accumulate(Accumulator& total, Vec x, Vec y) { total.sum = V::fma(x, y, total.sum); }
  Vec finish_constant_sum(const Accumulator& total) const { return Base::reduce(total.sum); }
  Vec finish_word_sum(const Accumulator& total) const { return Base::reduce(total.sum); }

  // Returns how many products of a centred value and a word, each at most (q/2 + 1) * q, fit one
  // accumulator. The count is about 2^52 divided by that bound, less one to leave room for the lazy
  // value that the sum starts from. It is at least 30.
  static std::size_t max_terms(const Prime& p) { return p.max_terms * 2 / (p.value + 4) - 1; }
  // A baby step (see baby_steps.hpp) is a finished sum, and this field's finished sums are already
  // centred.
  static bool centres_baby_steps(const Prime&) { return false; }
  static std::size_t max_weighted_terms(const Prime& p, bool) { return max_terms(p); }
};

}  // namespace
}  // namespace ringloom
