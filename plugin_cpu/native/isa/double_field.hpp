// Exact modular arithmetic in vectors of doubles, for primes q < 2^50. Values are signed integers
// below 2^53 > 8q, and constants are centred: at most q/2 in magnitude.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

// `Tight` is for q >= 2^46, where an NTT must reduce as it goes.
template <class V, bool Tight>
class DoubleField : public V {
 public:
  using Vec = typename V::Vec;
  static constexpr int kInFlight = V::kRegisters / 2;
  static constexpr bool kTight = Tight, kOffsets = false;

  explicit DoubleField(const Prime& p)
      : prime_(static_cast<std::int64_t>(p.value)),
        q_(V::fill(static_cast<double>(prime_))),
        inverse_(V::fill(p.reciprocal)),
        bias_(V::fill(p.bias)) {}

  Work constant(std::uint64_t residue) const {
    const auto value = static_cast<std::int64_t>(residue);
    return __builtin_bit_cast(Work, static_cast<double>(value - (value > prime_ / 2) * prime_));
  }
  static Vec splat(Work constant) { return V::fill(__builtin_bit_cast(double, constant)); }
  static Vec fill_word(std::int64_t x) { return V::fill(static_cast<double>(x)); }
  static Vec zero() { return V::fill(0.0); }

  // For |x| < q. No sum or product here is ever -0, so its sign bit says if x is negative.
  template <class Word>
  void to_words(Word* at, Vec x) const {
    V::store_words(at, x, q_);
  }

  static Vec add(Vec x, Vec y) { return x + y; }
  static Vec subtract(Vec x, Vec y) { return x - y; }

  // At most q/2 + 1. For |x| < 2^52 the quotient errs by less than 1/2q, so it is exactly centred.
  Vec reduce(Vec x) const { return V::fnma(quotient(x), q_, x); }

  // For |x y| < 2^51 q. The product is high + low exactly, and high - k q is an integer that a
  // double holds. Two roundings move k by |x y| / (2^52 q), so the result is at most
  // q/2 + |x y| / 2^52: that is q/2 + |x|/8 for a constant y, and 3q/4 for two residues.
  Vec multiply(Vec x, Vec y) const {
    const Vec high = x * y;
    return V::fnma(quotient(high), q_, high) + V::fms(x, y, high);
  }
  Vec scale(Vec x, Vec constant) const { return multiply(x, constant); }

  // With few registers few products are in flight, so each must be short: the quotient then comes
  // from the root over q, and does not wait for the product. That is still two roundings.
  struct Root {
    Vec value, over_q;
  };
  Root root(Vec constant) const { return {constant, constant * inverse_}; }

  // The same as `scale`, one step of all the products after another.
  template <bool Short, int Count>
  [[gnu::always_inline]] void scale_each(Vec (&x)[Count], const Root (&roots)[Count]) const {
    const Vec shift = V::fill(0x1.8p52);
    Vec high[Count], k[Count];
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) high[i] = x[i] * roots[i].value;
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      k[i] = Short ? V::fma(x[i], roots[i].over_q, shift) : V::fma(high[i], inverse_, shift);
    }
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) x[i] = V::fms(x[i], roots[i].value, high[i]), k[i] -= shift;
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) high[i] = V::fnma(k[i], q_, high[i]);
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) x[i] += high[i];
  }

  Vec lift(const std::int64_t* at, Vec factor, Vec high_factor) const {
    Vec low, high;
    V::load_halves(at, low, high);
    return scale(low, factor) + scale(high, high_factor);
  }

  // A sum of products, at four operations a term where a reduced product takes seven. With q below
  // 2^b, `high` stays in the bias's binade and so holds multiples of 2^b, and `low` collects the
  // parts that are rounded off, each at most 2^(b-1). The products must add up to less than
  // (2^51 - 16) q, and `low` must stay below 2^53 - q. Prime::room and Digits::run ensure both.
  struct Total {
    Vec high, low;
  };
  Total start(Vec lazy) const { return {bias_, lazy}; }
  static void accumulate(Total& total, Vec x, Vec y) {
    const Vec high = V::fma(x, y, total.high);
    total.low += V::fms(x, y, high - total.high);
    total.high = high;
  }
  // Less than q, as two roundings move the quotient by less than 1/2.
  Vec of_constants(const Total& total) const {
    const Vec high = total.high - bias_;
    return V::fnma(quotient(high + total.low), q_, high) + total.low;
  }
  Vec of_words(const Total& total) const { return of_constants(total); }
  static std::size_t room(const Prime& p) { return p.room; }

  // With little room a factor is worth centring, and with much it may take twice its share. A
  // constant takes half, but `low` has room for no more than 12 terms of a prime below 2^50, 24 of
  // one below 2^49, and so on.
  static bool centres_factors(const Prime& p) { return p.value >> kNarrowBits; }
  static std::size_t room_for_factors(const Prime& p, bool constants) {
    if (!centres_factors(p)) return p.room / 2;
    const std::size_t in_low = std::size_t{12} << (kDoubleBits - 64 + __builtin_clzll(p.value));
    return !constants ? p.room : 2 * p.room < in_low ? 2 * p.room : in_low;
  }

  static Vec load_digit(const Work* at) { return V::load(at); }
  void store_digit(Work* at, std::size_t, Vec x) const { V::store(at, reduce(x)); }

 private:
  // The integer nearest to x/q, for |x/q| < 2^51.
  Vec quotient(Vec x) const {
    const Vec shift = V::fill(0x1.8p52);
    return V::fma(x, inverse_, shift) - shift;
  }

  std::int64_t prime_;
  Vec q_, inverse_, bias_;
};

}  // namespace
}  // namespace ringloom
