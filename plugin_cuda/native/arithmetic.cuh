// The three arithmetics, with one interface. A constant is a word that `raw` turns into a value.
//
// A weighted sum takes `digit` values, centred modulo any prime of the arithmetic, in Sums of at
// most kTerms terms. `product` may carry a factor, which `finish_products` removes from a sum.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tensor.hpp"

namespace ringloom {

// For q < 2^50. Values are signed integers below 2^53 > 8q. A constant is the double of a centred
// residue.
class Doubles {
 public:
  using Word = std::int64_t;
  using Value = double;
  static constexpr int kTerms = 8;

  Doubles() = default;
  __device__ explicit Doubles(const Row& row)
      : q_(from_word(__ldg(&row.prime))), inverse_(raw(__ldg(&row.inverse))) {}

  __device__ static Value raw(Word bits) { return __longlong_as_double(bits); }
  __device__ static Word bits(Value x) { return __double_as_longlong(x); }

  // An integer in [0, 2^52) is the mantissa of itself plus 2^52, which is faster than converting.
  __device__ static Value from_word(Word x) { return raw(x | bits(0x1p52)) - 0x1p52; }
  __device__ Word to_word(Value x) const {
    x = reduce(x);
    return bits(x + (x < 0 ? q_ + 0x1p52 : 0x1p52)) ^ bits(0x1p52);
  }

  __device__ static Value add(Value x, Value y) { return x + y; }
  __device__ static Value subtract(Value x, Value y) { return x - y; }
  // At most q/2 + 1, and exactly centred for |x| < 2^52.
  __device__ Value reduce(Value x) const { return fma(-quotient(x), q_, x); }
  __device__ Value digit(Value x) const { return reduce(x); }

  // Exact for |x y| < 2^51 q, and at most q/2 + |x y| / 2^52: that is q/2 + |x|/8 for a constant y,
  // and 3q/4 for two residues.
  __device__ Value scale(Value x, Value y) const {
    const Value high = x * y;
    return fma(-quotient(high), q_, high) + fma(x, y, -high);
  }
  __device__ Value product(Value x, Value y) const { return scale(x, y); }
  __device__ static Value finish_products(Value x) { return x; }

  // Terms are below 2^98. `high` takes them in multiples of 2^50 and stays in its binade; `low`
  // takes what that rounds off, at most 2^49 each.
  struct Sum {
    Value high = 0x1.8p102, low = 0;
    __device__ void add(Value digit, Value weight) {
      const Value sum = fma(digit, weight, high);
      low += fma(digit, weight, high - sum);
      high = sum;
    }
  };
  // `carry` is at most q.
  __device__ Value fold(const Sum& sum, Value carry) const {
    const Value high = sum.high - 0x1.8p102;
    return reduce(fma(-rint(high * inverse_), q_, high) + sum.low + carry);
  }

 private:
  __device__ Value quotient(Value x) const { return fma(x, inverse_, 0x1.8p52) - 0x1.8p52; }

  Value q_, inverse_;
};

// Signed Montgomery arithmetic with radix R, for q < 2^31 or 2^61. Values are in [0, q). A constant
// c is the centred residue of c R.
template <class Signed, class Unsigned, class Wide>
class Montgomery {
 public:
  using Word = Signed;
  using Value = Signed;
  static constexpr int kTerms = 4;  // each is below R q / 8

  Montgomery() = default;
  __device__ explicit Montgomery(const Row& row)
      : q_(static_cast<Unsigned>(__ldg(&row.prime))),
        inverse_(static_cast<Unsigned>(__ldg(&row.inverse))),
        r_squared_(static_cast<Signed>(__ldg(&row.r_squared))) {}

  __device__ static Value raw(Word bits) { return bits; }
  __device__ static Value from_word(Word x) { return x; }
  __device__ static Word to_word(Value x) { return x; }

  __device__ Value add(Value x, Value y) const { return lifted(Unsigned(x) + Unsigned(y) - q_); }
  __device__ Value subtract(Value x, Value y) const { return lifted(Unsigned(x) - Unsigned(y)); }
  __device__ static Value reduce(Value x) { return x; }
  __device__ Value digit(Value x) const { return Unsigned(x) > q_ / 2 ? Value(x - q_) : x; }

  __device__ Value scale(Value x, Value y) const { return divided(Wide{x} * y); }
  __device__ Value product(Value x, Value y) const { return scale(x, y); }
  __device__ Value finish_products(Value x) const { return scale(x, r_squared_); }

  struct Sum {
    Wide total = 0;
    __device__ void add(Value digit, Value weight) { total += Wide{digit} * weight; }
  };
  __device__ Value fold(const Sum& sum, Value carry) const {
    return add(divided(sum.total), carry);
  }

 private:
  // From (-q, q), held modulo R.
  __device__ Value lifted(Unsigned x) const { return Value(x + q_ < x ? x + q_ : x); }

  // x / R mod q, for |x| <= R q / 2. The low halves cancel, so only the high ones are subtracted.
  __device__ Value divided(Wide x) const {
    constexpr int kBits = 8 * sizeof(Signed);
    const Wide multiple = Wide{Signed(Unsigned(x) * inverse_)} * Signed(q_);
    return lifted(Unsigned(x >> kBits) - Unsigned(multiple >> kBits));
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

// One of the constants in a Row.
template <class A>
__device__ typename A::Value constant_at(const std::int64_t& field) {
  return A::raw(static_cast<typename A::Word>(__ldg(&field)));
}

// sum += x y, as term number `term`. `finish_products` completes the sum.
//
// In doubles a term is at most 3q/4, and the sum is reduced before every eighth one. It then stays
// below 8q, even after one more residue is added.
template <class A>
__device__ void accumulate(const A& f, int term, typename A::Value& sum, typename A::Value x,
                           typename A::Value y) {
  sum = f.add(term % 8 == 7 ? f.reduce(sum) : sum, f.product(x, y));
}

// sums[t] += the sum over j < count of digit(j, t) weights[j stride].
template <class A, int Width, class Digit>
__device__ void add_weighted(const A& f, int count, Digit digit, const typename A::Word* weights,
                             int stride, typename A::Value (&sums)[Width]) {
  for (int first = 0; first < count; first += A::kTerms) {
    typename A::Sum partial[Width];
#pragma unroll
    for (int j = 0; j < A::kTerms; ++j) {
      if (first + j >= count) break;
      const auto weight = A::raw(__ldg(weights + (first + j) * stride));
#pragma unroll
      for (int t = 0; t < Width; ++t) partial[t].add(digit(first + j, t), weight);
    }
#pragma unroll
    for (int t = 0; t < Width; ++t) sums[t] = f.fold(partial[t], sums[t]);
  }
}

}  // namespace ringloom
