// Modular arithmetic in three forms with one interface: doubles, and Montgomery arithmetic in 64 or
// 32 bits. Each kernel is a template over one of these classes, which it calls A. `A f(row)` makes
// an object that computes modulo the prime q of that `Row`. `Doubles` documents the members.
//
// - A word is the int64 or int32 that a tensor stores. A polynomial's words are residues in [0, q).
// - A value is the form in which the arithmetic holds a residue while it computes.
// - A constant is a multiplier that tables.py has prepared for `scale`. It is stored in a word,
//   which `from_bits` turns into a value.
//
// There are two kinds of sum. `accumulate` adds up products of two residues. `add_weighted` adds up
// products of digits and constants, and reduces once for every kTerms products. In this file a
// digit is not that of a key switch. It is a small signed integer, such as a mixed-radix digit of a
// base conversion. It may exceed q, but not half of the largest prime that the arithmetic supports.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tensor.hpp"

namespace ringloom {

// Exact arithmetic in doubles, for q < 2^50. A value is a signed integer that need not be reduced.
// Doubles hold integers exactly up to 2^53, so a value may grow to 8q. A constant is a centred
// residue, held as a double. All bounds are on magnitudes.
class Doubles {
 public:
  using Word = std::int64_t;
  using Value = double;
  // The most terms that a `Sum` may hold.
  static constexpr int kTerms = 8;

  Doubles() = default;
  __device__ explicit Doubles(const Row& row)
      : q_(from_word(__ldg(&row.prime))), inverse_(from_bits(__ldg(&row.inverse))) {}

  __device__ static Value from_bits(Word bits) { return __longlong_as_double(bits); }
  __device__ static Word bits(Value x) { return __double_as_longlong(x); }

  // These convert a word to a value, and back. An integer x in [0, 2^52) is the mantissa of the
  // double x + 2^52, and using that is faster than a conversion instruction.
  __device__ static Value from_word(Word x) { return from_bits(x | bits(0x1p52)) - 0x1p52; }
  __device__ Word to_word(Value x) const {
    x = reduce(x);
    return bits(x + (x < 0 ? q_ + 0x1p52 : 0x1p52)) ^ bits(0x1p52);
  }

  __device__ static Value add(Value x, Value y) { return x + y; }
  __device__ static Value subtract(Value x, Value y) { return x - y; }
  // Returns x modulo q, as a value of at most q/2 + 1. For |x| < 2^52 it is the centred residue.
  __device__ Value reduce(Value x) const { return fma(-quotient(x), q_, x); }
  // Returns the representative of x in (-q/2, q/2), as a mixed-radix digit must be.
  __device__ Value centre(Value x) const { return reduce(x); }

  // Returns x * y modulo q, where y is a constant. The result is exact for |x * y| < 2^51 * q, and
  // at most q/2 + |x * y| / 2^52. That bound is q/2 + |x|/8 for a constant y, and 3q/4 when
  // `product` calls this with two residues.
  __device__ Value scale(Value x, Value y) const {
    const Value high = x * y;
    return fma(-quotient(high), q_, high) + fma(x, y, -high);
  }
  // Returns the product of two residues. In Montgomery arithmetic it carries a factor 1/R, where R
  // is the radix. `finish_products` removes that factor from a sum of such products.
  __device__ Value product(Value x, Value y) const { return scale(x, y); }
  __device__ static Value finish_products(Value x) { return x; }

  // An unreduced sum of digits times constants, whose terms are below 2^98. `high` starts at
  // 1.5 * 2^102, which is so large that kTerms terms cannot change its exponent. Adding a term to
  // it therefore rounds that term to a multiple of 2^50. `low` collects the parts that are rounded
  // off, each at most 2^49.
  struct Sum {
    Value high = 0x1.8p102, low = 0;
    __device__ void add(Value digit, Value weight) {
      const Value sum = fma(digit, weight, high);
      low += fma(digit, weight, high - sum);
      high = sum;
    }
  };
  // Returns sum + carry, reduced modulo q. `carry` is the total so far, and must be at most q.
  __device__ Value finish_sum(const Sum& sum, Value carry) const {
    const Value high = sum.high - 0x1.8p102;
    return reduce(fma(-rint(high * inverse_), q_, high) + sum.low + carry);
  }

 private:
  // Returns the integer nearest to x/q. Adding 1.5 * 2^52 rounds to an integer.
  __device__ Value quotient(Value x) const { return fma(x, inverse_, 0x1.8p52) - 0x1.8p52; }

  Value q_, inverse_;
};

// Signed Montgomery arithmetic, with the radix R = 2^32 for q < 2^31, or R = 2^64 for q < 2^61.
// Values are ordinary residues in [0, q), except for the centred ones that `centre` returns. A
// constant c is held as the centred residue of c * R.
template <class Signed, class Unsigned, class Wide>
class Montgomery {
 public:
  using Word = Signed;
  using Value = Signed;
  // Each term of a `Sum` is below R * q / 8, and `montgomery_reduce` accepts up to R * q / 2.
  static constexpr int kTerms = 4;

  Montgomery() = default;
  __device__ explicit Montgomery(const Row& row)
      : q_(static_cast<Unsigned>(__ldg(&row.prime))),
        inverse_(static_cast<Unsigned>(__ldg(&row.inverse))),
        r_squared_(static_cast<Signed>(__ldg(&row.r_squared))) {}

  __device__ static Value from_bits(Word bits) { return bits; }
  __device__ static Value from_word(Word x) { return x; }
  __device__ static Word to_word(Value x) { return x; }

  __device__ Value add(Value x, Value y) const {
    return add_q_if_negative(Unsigned(x) + Unsigned(y) - q_);
  }
  __device__ Value subtract(Value x, Value y) const {
    return add_q_if_negative(Unsigned(x) - Unsigned(y));
  }
  __device__ static Value reduce(Value x) { return x; }
  __device__ Value centre(Value x) const { return Unsigned(x) > q_ / 2 ? Value(x - q_) : x; }

  __device__ Value scale(Value x, Value y) const { return montgomery_reduce(Wide{x} * y); }
  __device__ Value product(Value x, Value y) const { return scale(x, y); }
  __device__ Value finish_products(Value x) const { return scale(x, r_squared_); }

  struct Sum {
    Wide total = 0;
    __device__ void add(Value digit, Value weight) { total += Wide{digit} * weight; }
  };
  __device__ Value finish_sum(const Sum& sum, Value carry) const {
    return add(montgomery_reduce(sum.total), carry);
  }

 private:
  // Takes a number in (-q, q), held modulo R, to [0, q).
  __device__ Value add_q_if_negative(Unsigned x) const { return Value(x + q_ < x ? x + q_ : x); }

  // Returns x / R mod q, for |x| <= R * q / 2. `multiple` is a multiple of q with the same low half
  // as x, so only the high halves are subtracted.
  __device__ Value montgomery_reduce(Wide x) const {
    constexpr int kBits = 8 * sizeof(Signed);
    const Wide multiple = Wide{Signed(Unsigned(x) * inverse_)} * Signed(q_);
    return add_q_if_negative(Unsigned(x >> kBits) - Unsigned(multiple >> kBits));
  }

  Unsigned q_, inverse_;
  Signed r_squared_;
};

using Montgomery64 = Montgomery<std::int64_t, std::uint64_t, __int128>;
using Montgomery32 = Montgomery<std::int32_t, std::uint32_t, std::int64_t>;

// Calls body(A{}) with the context's arithmetic.
template <class Body>
void with_arithmetic(const Context& context, Body body) {
  if (context.arithmetic == Arithmetic::kDoubles) return body(Doubles{});
  if (context.arithmetic == Arithmetic::kMontgomery64) return body(Montgomery64{});
  body(Montgomery32{});
}

// Returns the constant in `field`, which is a `Row::factor` or a `Row::last_factor`, as a value.
template <class A>
__device__ typename A::Value constant_at(const std::int64_t& field) {
  return A::from_bits(static_cast<typename A::Word>(__ldg(&field)));
}

// sum += x * y, where `term` is the index of this term in the sum, from 0. The caller must apply
// `finish_products` to the whole sum.
//
// In doubles a term is at most 3q/4, and the sum is reduced before every eighth term. The sum then
// stays below the limit of 8q for a value, even if the caller adds one more residue to it.
template <class A>
__device__ void accumulate(const A& f, int term, typename A::Value& sum, typename A::Value x,
                           typename A::Value y) {
  sum = f.add(term % 8 == 7 ? f.reduce(sum) : sum, f.product(x, y));
}

// For each t, sums[t] += the sum over j < count of digit(j, t) * weights[j * stride], modulo q.
// The weights are constants.
template <class A, int Width, class Digit>
__device__ void add_weighted(const A& f, int count, Digit digit, const typename A::Word* weights,
                             int stride, typename A::Value (&sums)[Width]) {
  for (int first = 0; first < count; first += A::kTerms) {
    typename A::Sum partial[Width];
#pragma unroll
    for (int j = 0; j < A::kTerms; ++j) {
      if (first + j >= count) break;
      const auto weight = A::from_bits(__ldg(weights + (first + j) * stride));
#pragma unroll
      for (int t = 0; t < Width; ++t) partial[t].add(digit(first + j, t), weight);
    }
#pragma unroll
    for (int t = 0; t < Width; ++t) sums[t] = f.finish_sum(partial[t], sums[t]);
  }
}

}  // namespace ringloom
