// Scalar Montgomery arithmetic modulo a prime q of up to 61 bits, with the interface that
// double_field.hpp documents. A `Vec` here is a single integer.
//
// Values, which are the residues that the kernels compute on, are ordinary integers in [0, q). Only
// constants, which are factors prepared in advance, are in Montgomery form: the constant for c is
// c * 2^64 mod q. One Montgomery reduction of a value times a constant therefore gives a value. A
// product of two values needs a second multiplication, by `r2_` = 2^128 mod q.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
// Each instruction set compiles its own copy of the code in isa/. The unnamed namespace keeps the
// C++ linker from merging the copies.
namespace {

class IntegerField {
  using Wide = __int128;

 public:
  using Vec = std::uint64_t;
  static constexpr int kLanes = 1;
  static constexpr int kInFlight = 8;
  static constexpr bool kTight = false, kOffsets = false;

  explicit IntegerField(const Prime& p) : q_(p.value), inverse_(p.inverse), r2_(p.r_squared) {}

  Value constant(std::uint64_t residue) const { return scale(residue, r2_); }
  static Vec splat(Value constant) { return constant; }
  static Vec fill_word(std::int64_t x) { return static_cast<Vec>(x); }
  static Vec reorder(Vec x, const LaneIndex*) { return x; }
  static Vec zero() { return 0; }
  static Vec load(const Value* at) { return *at; }
  static void store(Value* at, Vec x) { *at = x; }

  template <class Word>
  static Vec from_words(const Word* at) {
    return static_cast<Vec>(*at);
  }
  template <class Word>
  void to_words(Word* at, Vec x) const {
    *at = static_cast<Word>(x);
  }

  Vec add(Vec x, Vec y) const { return add_q_if_negative(x + y - q_); }
  Vec subtract(Vec x, Vec y) const { return add_q_if_negative(x - y); }
  static Vec reduce(Vec x) { return x; }
  Vec scale(Vec x, Vec constant) const { return montgomery(product(x, constant)); }
  using Root = Vec;
  static Root root(Vec constant) { return constant; }
  template <bool, int Count>
  void scale_each(Vec (&x)[Count], const Root (&roots)[Count]) const {
    for (int i = 0; i < Count; ++i) x[i] = scale(x[i], roots[i]);
  }
  Vec multiply(Vec x, Vec y) const { return scale(scale(x, y), r2_); }

  Vec load_integers(const std::int64_t* at, Vec factor, Vec) const {
    return montgomery(product(static_cast<Vec>(*at), factor));
  }

  // `products` is an unreduced sum of products, and `first` is the value that was given to `start`.
  // `montgomery` accepts a sum of up to 2^63 * q. That allows 4 products of two residues, or the 12
  // products of a mixed-radix digit and a constant that `Digits::run` permits.
  struct Accumulator {
    Wide products;
    Vec first;
  };
  static Accumulator start(Vec x) { return {0, x}; }
  static void accumulate(Accumulator& total, Vec x, Vec y) { total.products += product(x, y); }
  Vec finish_constant_sum(const Accumulator& total) const {
    return add(montgomery(total.products), total.first);
  }
  Vec finish_word_sum(const Accumulator& total) const {
    return add(scale(montgomery(total.products), r2_), total.first);
  }
  static std::size_t max_terms(const Prime&) { return 4; }
  static bool centres_baby_steps(const Prime&) { return false; }
  static std::size_t max_weighted_terms(const Prime&, bool) { return 4; }

  static Vec load_digit(const Value* at) {
    return static_cast<Vec>(static_cast<std::int64_t>(__builtin_bit_cast(double, *at)));
  }
  // Stores x as a mixed-radix digit of a base conversion: its residue between -q/2 and q/2, as a
  // double. For a prime above 2^50 the digit is split in two doubles, with its low kSplitBits bits
  // at `at`, and its signed high part at `at + stride`.
  void store_digit(Value* at, std::size_t stride, Vec x) const {
    auto digit = static_cast<std::int64_t>(x - (q_ & sign(q_ / 2 - x)));
    if (q_ >> kDoubleBits) {
      *reinterpret_cast<double*>(at + stride) = static_cast<double>(digit >> kSplitBits);
      digit &= (1 << kSplitBits) - 1;
    }
    *reinterpret_cast<double*>(at) = static_cast<double>(digit);
  }

 private:
  // Returns all ones if x is negative as an int64, and otherwise zero.
  static Vec sign(Vec x) { return static_cast<Vec>(static_cast<std::int64_t>(x) >> 63); }
  static Wide product(Vec x, Vec y) {
    return Wide{static_cast<std::int64_t>(x)} * static_cast<std::int64_t>(y);
  }
  Vec add_q_if_negative(Vec x) const { return x + (q_ & sign(x)); }

  // Returns x / 2^64 mod q, in [0, q), for |x| <= 2^63 * q.
  Vec montgomery(Wide x) const {
    return add_q_if_negative(
        static_cast<Vec>((x - product(static_cast<Vec>(x) * inverse_, q_)) >> 64));
  }

  std::uint64_t q_, inverse_, r2_;
};

}  // namespace
}  // namespace ringloom
