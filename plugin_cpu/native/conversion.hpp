// Exact RNS base conversion, through mixed-radix digits.
//
// The residues modulo the source primes q_0, q_1, ... stand for one centred integer x. They are
// first turned into the balanced digits of x = d_0 + q_0 (d_1 + q_1 (...)), where |d_i| < q_i / 2.
// With W_i for the product of the primes before q_i,
//
//   d_i = (x - the sum over j < i of d_j W_j) / W_i  modulo q_i.
//
// Each target row is then the sum of d_i W_i, modulo its own prime. These mixed-radix digits are
// not the digits of a key switch. row_kernels.hpp defines values, constants and an NTT's top.
#pragma once

#include <vector>

#include "tensor.hpp"

namespace ringloom {

// The precomputed weights of a conversion from the basis `from` to the basis `to`.
class ConversionPlan {
 public:
  // The conversion first divides the source rows by `source_scale` and by each of `divisors`,
  // modulo their primes, which gives x. For example, `source_scale` is N after an unscaled inverse
  // NTT. Target row t receives x times `factors[t]`, or x if `factors` is empty.
  ConversionPlan(Basis from, Basis to, std::uint64_t source_scale,
                 const std::vector<std::uint64_t>& factors = {}, const Primes& divisors = {});

  // Returns a plan in which target row i receives the mixed-radix digit d_i.
  static ConversionPlan to_digits(const Basis&);

  const Basis& from() const { return from_; }
  const Basis& to() const { return to_; }

  // Returns the number of scratch rows that one polynomial's digits take. The digit of a prime
  // above 2^50 takes two rows, and any other takes one.
  std::size_t digit_rows() const { return first_digit_rows_.back(); }
  // Returns the scratch row in which a source row is to be loaded, and where its digit starts.
  std::size_t digit_row(std::size_t row) const { return first_digit_rows_[row]; }

  // Turns the source rows into digits, in place. Source row i starts at `digit_row(i) * stride` in
  // `digits`, and holds values of at most q.
  void digitize(Value* digits, std::size_t stride, Span, Prefetch*) const;
  // Computes the row `target` from the digits, as values of at most q.
  void evaluate(const Value* digits, std::size_t stride, std::size_t target, Value* out, Span,
                Prefetch*) const;

  // Converts `x` into `out`. Both are `[*batch, limb, N]` in the coefficient domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  // The weights of one sum of digits, and the number of terms between its reductions.
  struct Weights {
    std::vector<Value> constants;
    std::size_t run;
    Digits on(const Value* digits, std::size_t stride) const {
      return {digits, stride, constants.data(), constants.size(), run};
    }
  };

  // Returns weights modulo q for the digits of the first `rows` source primes. Digit i gets
  // `factor` W_i / W_first, or zero if i is below `first`.
  Weights weights(const Modulus& q, std::size_t rows, std::uint64_t factor,
                  std::size_t first = 0) const;

  Basis from_, to_;
  std::vector<std::size_t> first_digit_rows_;
  // For source row i, the constant 1 / W_i, divided by `source_scale` and the `divisors`.
  std::vector<Value> digit_factors_;
  // The weights -W_j / W_i for each source row i, and the weights of each target row.
  std::vector<Weights> digit_weights_, target_weights_;
};

// One polynomial to convert from the NTT domain of some primes to that of others. The rows `from`
// lack only the top three stages of their inverse NTTs. The rows `to` receive the result after the
// top three stages of their forward NTTs. A row of `to` whose pointer is null is left out.
struct BaseConversion {
  const ConversionPlan* plan;
  std::vector<Columns> from, to;
};

// Runs the conversions in one parallel loop. Each task does the inverse NTTs' top, the conversion
// and the forward NTTs' top on a few columns of all rows, so that these columns stay in cache.
void convert_between_ntts(const std::vector<BaseConversion>&);

}  // namespace ringloom
