// Exact modular arithmetic in vectors of doubles, for primes q < 2^50.
//
// A field is a class that gives the row kernels their arithmetic modulo one prime. Every field has
// the interface that this file documents. Residues have the three forms of row_kernels.hpp:
// - A word is an integer in [0, q), as a tensor stores it.
// - A value is what the kernels compute on. Here it is a double that holds a signed integer below
//   2^53, which is more than 8q. A value is "centred" if it is at most q/2 + 1, and "lazy" if its
//   reduction has been put off, which leaves it below 13q.
// - A constant is a factor that has been prepared for multiplying values by. Here it is a double
//   that holds a signed integer of at most q/2.
//
// All bounds in this file are on magnitudes.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

// `V` has the vector operations of one instruction set, which avx512.cpp describes. `Tight` tells
// the NTT to reduce its values more often, and affects nothing else. An NTT needs that for
// q >= 2^46, where unreduced values would soon exceed the limit of `multiply`.
template <class V, bool Tight>
class DoubleField : public V {
 public:
  using Vec = typename V::Vec;
  // How many vectors a kernel keeps in registers at once.
  static constexpr int kInFlight = V::kRegisters / 2;
  // ntt.hpp reads these two. kTight is `Tight`, and kOffsets says whether the forward NTT uses the
  // butterfly of offset_field.hpp.
  static constexpr bool kTight = Tight, kOffsets = false;

  explicit DoubleField(const Prime& p)
      : prime_(static_cast<std::int64_t>(p.value)),
        q_(V::fill(static_cast<double>(prime_))),
        inverse_(V::fill(p.reciprocal)),
        bias_(V::fill(p.bias)) {}

  // Returns a residue in [0, q) as a constant.
  Value constant(std::uint64_t residue) const {
    const auto value = static_cast<std::int64_t>(residue);
    return __builtin_bit_cast(Value, static_cast<double>(value - (value > prime_ / 2) * prime_));
  }
  // `splat` puts one constant in every lane, and `fill_word` puts one integer there as a value.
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

  // Returns x mod q as a centred value. For |x| < 2^52 the computed x/q errs by less than 1/(2q),
  // so it rounds to the right integer, and the result is even below q/2.
  Vec reduce(Vec x) const { return V::fnma(quotient(x), q_, x); }

  // Returns x * y mod q, for |x * y| < 2^51 * q.
  //
  // `high` is the product rounded to a double, and `fms` gives the exact rest. With k as the
  // integer nearest to high/q, a double holds high - k * q exactly, and the result is that plus the
  // rest. The roundings of `high` and of 1/q move the quotient by up to |x * y| / (2^52 * q), so
  // the result is at most q/2 + |x * y| / 2^52. That is at most q/2 + |x|/8 if y is a constant, and
  // at most 3q/4 if x and y are words.
  Vec multiply(Vec x, Vec y) const {
    const Vec high = x * y;
    return V::fnma(quotient(high), q_, high) + V::fms(x, y, high);
  }
  // Returns x times a constant, with the bounds of `multiply`. The two functions differ only in
  // IntegerField, whose constants are in Montgomery form.
  Vec scale(Vec x, Vec constant) const { return multiply(x, constant); }

  // A root of unity for the NTT. `value` is the root as a constant, and `over_q` is the real number
  // value/q.
  struct Root {
    Vec value, over_q;
  };
  Root root(Vec constant) const { return {constant, constant * inverse_}; }

  // Multiplies each x[i] by roots[i] in place, with the bounds of `multiply`. The products are
  // interleaved, one instruction of each at a time, to hide their latency.
  //
  // `Short` shortens the latency of each product, for processors with too few registers to overlap
  // many. The quotient k then comes from x[i] * over_q, and need not wait for `high`. That quotient
  // also has two rounding errors, of 1/q and of `over_q`, so the bounds are the same.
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

  // Loads arbitrary int64 numbers, and returns them times the constant `factor`, modulo q.
  // `high_factor` must be the constant for 2^32 * factor.
  Vec load_integers(const std::int64_t* at, Vec factor, Vec high_factor) const {
    Vec low, high;
    V::load_halves(at, low, high);
    return scale(low, factor) + scale(high, high_factor);
  }

  // An unreduced sum of products. Adding a product costs four operations, where reducing the
  // product and then adding it would cost seven.
  //
  // The sum is exactly (high - bias) + low, where bias is `Prime::bias`. That is 1.5 * 2^52 * 2^b,
  // with 2^b as the next power of two above q. `high` starts at the bias and keeps its exponent, so
  // each addition to `high` is rounded to a multiple of 2^b. `low` collects the parts that are
  // rounded off, each at most 2^(b-1).
  //
  // The products must add up to less than (2^51 - 16) * q, and `low` must stay below 2^53 - q. The
  // kernels ensure both by reducing a sum after a limited number of terms, which `max_terms`,
  // `max_weighted_terms` or `Digits::run` gives.
  struct Accumulator {
    Vec high, low;
  };
  // `start` begins a sum at a lazy value, and `accumulate` adds x * y to a sum.
  Accumulator start(Vec lazy) const { return {bias_, lazy}; }
  static void accumulate(Accumulator& total, Vec x, Vec y) {
    const Vec high = V::fma(x, y, total.high);
    total.low += V::fms(x, y, high - total.high);
    total.high = high;
  }
  // These return a sum modulo q. Use `finish_constant_sum` if each y given to `accumulate` was a
  // constant, and `finish_word_sum` if each came from a word. The two differ only in IntegerField.
  // The result is less than q, because rounding errors move the quotient by less than 1/2.
  Vec finish_constant_sum(const Accumulator& total) const {
    const Vec high = total.high - bias_;
    return V::fnma(quotient(high + total.low), q_, high) + total.low;
  }
  Vec finish_word_sum(const Accumulator& total) const { return finish_constant_sum(total); }
  // Returns how many products of a centred value and a word fit one accumulator.
  static std::size_t max_terms(const Prime& p) { return p.max_terms; }

  // Returns whether baby_steps.hpp centres each baby step (a rotation of a linear transform's
  // input) before multiplying it by the matrix's diagonals. Centring lets twice as many products
  // fit an accumulator. That pays only for primes from 2^46 up, where few products fit.
  static bool centres_baby_steps(const Prime& p) { return p.value >> kNarrowBits; }
  // Returns how many products of a baby step and a diagonal fit one accumulator. `constants` says
  // that the diagonals are constants, which are at most half as large as words. The count is:
  // - `max_terms` / 2, if the baby steps are not centred.
  // - `max_terms`, if they are centred and the diagonals are words.
  // - 2 * `max_terms`, if they are centred and the diagonals are constants, but no more terms than
  //   `low` can hold. That cap is 12 for a prime of 50 bits, 24 for one of 49 bits, and so on.
  static std::size_t max_weighted_terms(const Prime& p, bool constants) {
    if (!centres_baby_steps(p)) return p.max_terms / 2;
    const std::size_t in_low = std::size_t{12} << (kDoubleBits - 64 + __builtin_clzll(p.value));
    return !constants ? p.max_terms : 2 * p.max_terms < in_low ? 2 * p.max_terms : in_low;
  }

  // These load and store a mixed-radix digit of a base conversion (see sums.hpp), which every field
  // stores in doubles. `store_digit` centres x first. Only IntegerField uses its second argument.
  static Vec load_digit(const Value* at) { return V::load(at); }
  void store_digit(Value* at, std::size_t, Vec x) const { V::store(at, reduce(x)); }

 private:
  // Returns x times the stored 1/q, rounded to the nearest integer, for |x/q| < 2^51. Adding
  // 1.5 * 2^52 does the rounding, because doubles of that size have no fractional bits.
  Vec quotient(Vec x) const {
    const Vec shift = V::fill(0x1.8p52);
    return V::fma(x, inverse_, shift) - shift;
  }

  std::int64_t prime_;
  Vec q_, inverse_, bias_;
};

}  // namespace
}  // namespace ringloom
