// Exact modular arithmetic in vectors of doubles, for primes q < 2^50.
//
// A field is a class that gives the row kernels their arithmetic modulo one prime, and this one
// documents the interface. row_kernels.hpp defines words, values and constants. Here a value is a
// signed integer below 2^53, a limit that is more than 8q. A constant is centred: at most q/2 in
// magnitude. All bounds below are on magnitudes.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

// `V` is an instruction set's vector type. `Tight` affects only the NTT. It is needed for
// q >= 2^46, where values have so little headroom that an NTT must reduce them as it goes.
template <class V, bool Tight>
class DoubleField : public V {
 public:
  using Vec = typename V::Vec;
  // How many vectors a kernel keeps in registers at once.
  static constexpr int kInFlight = V::kRegisters / 2;
  // kOffsets says whether the forward NTT uses the butterfly of offset_field.hpp.
  static constexpr bool kTight = Tight, kOffsets = false;

  explicit DoubleField(const Prime& p)
      : prime_(static_cast<std::int64_t>(p.value)),
        q_(V::fill(static_cast<double>(prime_))),
        inverse_(V::fill(p.reciprocal)),
        bias_(V::fill(p.bias)) {}

  Value constant(std::uint64_t residue) const {
    const auto value = static_cast<std::int64_t>(residue);
    return __builtin_bit_cast(Value, static_cast<double>(value - (value > prime_ / 2) * prime_));
  }
  // These fill a vector with one constant, or with one integer.
  static Vec splat(Value constant) { return V::fill(__builtin_bit_cast(double, constant)); }
  static Vec fill_word(std::int64_t x) { return V::fill(static_cast<double>(x)); }
  static Vec zero() { return V::fill(0.0); }

  // Stores x as words in [0, q), for |x| < q. No sum or product here is ever -0, so the sign bit
  // says whether x is negative.
  template <class Word>
  void to_words(Word* at, Vec x) const {
    V::store_words(at, x, q_);
  }

  static Vec add(Vec x, Vec y) { return x + y; }
  static Vec subtract(Vec x, Vec y) { return x - y; }

  // Returns x mod q, at most q/2 + 1. For |x| < 2^52 the quotient errs by less than 1/(2q), so the
  // result is exactly centred.
  Vec reduce(Vec x) const { return V::fnma(quotient(x), q_, x); }

  // Returns x y mod q, for |x y| < 2^51 q.
  //
  // The product is exactly high + low, and high - k q is an integer that a double holds, where k is
  // the rounded quotient. Two roundings move k by |x y| / (2^52 q), so the result is at most q/2 +
  // |x y| / 2^52. That is q/2 + |x|/8 for a constant y, and 3q/4 for two residues.
  Vec multiply(Vec x, Vec y) const {
    const Vec high = x * y;
    return V::fnma(quotient(high), q_, high) + V::fms(x, y, high);
  }
  // Returns x times a constant. It differs from `multiply` only in IntegerField.
  Vec scale(Vec x, Vec constant) const { return multiply(x, constant); }

  // A root of the NTT as a constant, and that constant divided by q as a real number.
  struct Root {
    Vec value, over_q;
  };
  Root root(Vec constant) const { return {constant, constant * inverse_}; }

  // Multiplies each x[i] by roots[i], with the bounds of `scale`. The products are interleaved,
  // step by step, to hide their latency.
  //
  // `Short` is for processors with few registers, where few products are in flight and each must
  // finish soon. The quotient then comes from `over_q`, and does not wait for the product. It
  // still has two roundings, so the bounds are the same.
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

  // Returns a vector of any int64 times `factor`. `high_factor` must be 2^32 `factor`.
  Vec load_integers(const std::int64_t* at, Vec factor, Vec high_factor) const {
    Vec low, high;
    V::load_halves(at, low, high);
    return scale(low, factor) + scale(high, high_factor);
  }

  // An unreduced sum of products. A term costs four operations, where a reduced product costs
  // seven.
  //
  // Let q be below 2^b. `high` starts at `Prime::bias` and keeps that exponent, so it holds
  // multiples of 2^b. `low` collects the parts that are rounded off, each at most 2^(b-1). The
  // products must add up to less than (2^51 - 16) q, and `low` must stay below 2^53 - q.
  // `Prime::max_terms` and `Digits::run` ensure both.
  struct Accumulator {
    Vec high, low;
  };
  Accumulator start(Vec lazy) const { return {bias_, lazy}; }
  static void accumulate(Accumulator& total, Vec x, Vec y) {
    const Vec high = V::fma(x, y, total.high);
    total.low += V::fms(x, y, high - total.high);
    total.high = high;
  }
  // These reduce a sum whose second factors were constants, or words. Only IntegerField treats the
  // two differently. The result is less than q, as two roundings move the quotient by less than
  // 1/2.
  Vec finish_constant_sum(const Accumulator& total) const {
    const Vec high = total.high - bias_;
    return V::fnma(quotient(high + total.low), q_, high) + total.low;
  }
  Vec finish_word_sum(const Accumulator& total) const { return finish_constant_sum(total); }
  // Returns how many products of a centred value and a word fit one accumulator.
  static std::size_t max_terms(const Prime& p) { return p.max_terms; }

  // Returns whether baby steps are centred before they are multiplied by the diagonals. That pays
  // only for primes from 2^46 up, where an accumulator holds few terms.
  static bool centres_baby_steps(const Prime& p) { return p.value >> kNarrowBits; }
  // Returns how many products of a baby step and a diagonal fit one accumulator. That is half of
  // `max_terms` if the baby steps are not centred. If they are, it is `max_terms` for diagonals in
  // words, and twice that for `constants`. The doubled count is capped by what `low` can hold: 12
  // terms for a prime below 2^50, 24 for one below 2^49, and so on.
  static std::size_t max_weighted_terms(const Prime& p, bool constants) {
    if (!centres_baby_steps(p)) return p.max_terms / 2;
    const std::size_t in_low = std::size_t{12} << (kDoubleBits - 64 + __builtin_clzll(p.value));
    return !constants ? p.max_terms : 2 * p.max_terms < in_low ? 2 * p.max_terms : in_low;
  }

  // These load and store a mixed-radix digit, which every field holds in doubles.
  static Vec load_digit(const Value* at) { return V::load(at); }
  void store_digit(Value* at, std::size_t, Vec x) const { V::store(at, reduce(x)); }

 private:
  // Returns the integer nearest to x/q, for |x/q| < 2^51. Adding 1.5 * 2^52 rounds to an integer.
  Vec quotient(Vec x) const {
    const Vec shift = V::fill(0x1.8p52);
    return V::fma(x, inverse_, shift) - shift;
  }

  std::int64_t prime_;
  Vec q_, inverse_, bias_;
};

}  // namespace
}  // namespace ringloom
