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
  static constexpr int kUnroll = 4;
  static constexpr bool kTight = Tight;

  explicit DoubleField(const Prime& p)
      : prime_(static_cast<std::int64_t>(p.value)),
        q_(V::fill(static_cast<double>(prime_))),
        inverse_(V::fill(1.0 / static_cast<double>(prime_))) {}

  Work constant(std::uint64_t residue) const {
    const auto value = static_cast<std::int64_t>(residue);
    return __builtin_bit_cast(Work, static_cast<double>(value - (value > prime_ / 2) * prime_));
  }
  static Vec splat(Work constant) { return V::fill(__builtin_bit_cast(double, constant)); }
  static Vec fill_word(std::int64_t x) { return V::fill(static_cast<double>(x)); }
  static Vec zero() { return V::fill(0.0); }

  template <class Word>
  void to_words(Word* at, Vec x) const {
    V::store_words(at, V::add_if_negative(reduce(x), q_));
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

  Vec lift(const std::int64_t* at, Vec factor, Vec high_factor) const {
    Vec low, high;
    V::load_halves(at, low, high);
    return scale(low, factor) + scale(high, high_factor);
  }

  // Products are below 2^98. Added to the bias they are rounded to multiples of 2^50, and the parts
  // rounded off, each at most 2^49, are summed apart. Eight terms keep the first sum in its binade
  // and the second below 2^53. That is four operations a term, where a full product takes seven.
  void weigh(const Digits& digits, std::size_t at, Vec (&low)[kUnroll]) const {
    const Vec bias = V::fill(0x1.8p102);
    for (Vec& x : low) x = zero();
    for (std::size_t i = 0; i < digits.count;) {
      Vec high[kUnroll];
      for (Vec& x : high) x = bias;
      for (const std::size_t end = i + 8 < digits.count ? i + 8 : digits.count; i < end; ++i) {
        const Vec weight = splat(digits.weights[i]);
        for (int u = 0; u < kUnroll; ++u) {
          const Vec digit = V::load(digits.rows + i * digits.stride + at + u * V::kLanes);
          const Vec sum = V::fma(digit, weight, high[u]);
          low[u] += V::fms(digit, weight, sum - high[u]);
          high[u] = sum;
        }
      }
      for (int u = 0; u < kUnroll; ++u) {
        const Vec sum = high[u] - bias;  // its quotient may reach 2^51, so it is rounded outright
        low[u] = reduce(V::fnma(V::nearest(sum * inverse_), q_, sum) + low[u]);
      }
    }
  }

  void store_digit(Work* at, std::size_t, Vec x) const { V::store(at, reduce(x)); }

 private:
  // The integer nearest to x/q, for |x/q| < 2^51.
  Vec quotient(Vec x) const {
    const Vec shift = V::fill(0x1.8p52);
    return V::fma(x, inverse_, shift) - shift;
  }

  std::int64_t prime_;
  Vec q_, inverse_;
};

}  // namespace
}  // namespace ringloom
