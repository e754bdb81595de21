// Arithmetic in doubles for primes q < 2^24, which models with a coarse goal of precision get.
//
// A product of lazy work (below 13 q) and a constant (at most q/2) is then below 2^51, so a double
// holds it exactly and it needs no low part. Values have the same form as in DoubleField.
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

  // A sum of products, at one operation a term. It must stay below 2^52.
  struct Total {
    Vec sum;
  };
  static Total start(Vec lazy) { return {lazy}; }
  static void accumulate(Total& total, Vec x, Vec y) { total.sum = V::fma(x, y, total.sum); }
  Vec of_constants(const Total& total) const { return Base::reduce(total.sum); }
  Vec of_words(const Total& total) const { return Base::reduce(total.sum); }

  // Room for this many products of q/2 + 1 and q, which is at least 30, beside the lazy start.
  static std::size_t room(const Prime& p) { return p.room * 2 / (p.value + 4) - 1; }
  // Every sum is centred already.
  static bool centres_factors(const Prime&) { return false; }
  static std::size_t room_for_factors(const Prime& p, bool) { return room(p); }
};

}  // namespace
}  // namespace ringloom
