// Exact RNS base conversion, through mixed-radix digits.
//
// A coefficient's residues modulo the source primes q_0, q_1, ... stand for the integer x of least
// magnitude that has them. They are first turned into the digits d_i of
// x = d_0 + q_0 * (d_1 + q_1 * (...)), where |d_i| < q_i / 2. With W_i for the product of the
// primes before q_i,
//
//   d_i = (x - the sum over j < i of d_j * W_j) / W_i  modulo q_i.
//
// The residue modulo a target prime is then the sum over i of d_i * W_i. In such a sum of digits,
// the factor of each digit is called its weight.
//
// The terms of this file and conversion.cpp:
// - A digit is one of these d_i, and never a digit of a key switch.
// - A value is a residue in the kernels' 8-byte working form, and "at most q" bounds its magnitude
//   by its row's prime. A constant is a factor that has been prepared for multiplying values by.
// - The top of an NTT is the first three forward stages, or the last three inverse stages. The
//   other stages stay within one of a row's 8 equal blocks.
// - A column is the 8 entries of a row that have the same position within their blocks. The top
//   transforms each column independently of the others.
#pragma once

#include <vector>

#include "tensor.hpp"

namespace ringloom {

// The precomputed weights of a conversion from the basis `from` to the basis `to`.
class ConversionPlan {
 public:
  // The conversion first divides each source row by `source_scale` and by each of `divisors`,
  // modulo the row's prime. The quotients are the residues of x. For example, `source_scale` is N
  // after an inverse NTT that omits its division by N. Target row t receives x * `factors[t]`, or x
  // if `factors` is empty.
  ConversionPlan(Basis from, Basis to, std::uint64_t source_scale,
                 const std::vector<std::uint64_t>& factors = {}, const Primes& divisors = {});

  // Returns a plan in which target row i receives the mixed-radix digit d_i.
  static ConversionPlan to_digits(const Basis&);

  const Basis& from() const { return from_; }
  const Basis& to() const { return to_; }

  // Returns the number of scratch rows that one polynomial's digits take. The digit of a prime
  // above 2^50 takes two rows, and any other takes one.
  std::size_t digit_rows() const { return first_digit_rows_.back(); }
  // Returns the scratch row into which the caller must load the source row `row`. `digitize` leaves
  // that row's digit in the same scratch row, and also in the next if the digit takes two.
  std::size_t digit_row(std::size_t row) const { return first_digit_rows_[row]; }

  // Turns the source rows into digits, in place. Source row i starts at `digit_row(i) * stride` in
  // `digits`, and holds values of at most q. Only the positions in the `Span` are computed.
  void digitize(Value* digits, std::size_t stride, Span, Prefetch*) const;
  // Writes the target row `target` to `out`, as values of at most q, given what `digitize` left.
  void evaluate(const Value* digits, std::size_t stride, std::size_t target, Value* out, Span,
                Prefetch*) const;

  // Converts `x` into `out`. Both are `[*batch, limb, N]` in the coefficient domain.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  // One sum of digits. `constants` has a weight for each scratch row that the sum reads. The sum is
  // reduced modulo its prime after every `run` terms.
  struct Weights {
    std::vector<Value> constants;
    std::size_t run;
    Digits on(const Value* digits, std::size_t stride) const {
      return {digits, stride, constants.data(), constants.size(), run};
    }
  };

  // Returns weights modulo q for the digits of the first `rows` source primes. Digit i gets
  // `factor` * W_i / W_first, or zero if i is below `first`.
  Weights weights(const Modulus& q, std::size_t rows, std::uint64_t factor,
                  std::size_t first = 0) const;

  Basis from_, to_;
  std::vector<std::size_t> first_digit_rows_;
  // Source row i is multiplied by the constant 1 / (W_i * `source_scale` * all the `divisors`).
  std::vector<Value> digit_factors_;
  // `digit_weights_[i]` has the weights -W_j / W_i with which the earlier digits d_j enter d_i.
  // `target_weights_[t]` has the weights with which the digits enter target row t.
  std::vector<Weights> digit_weights_, target_weights_;
};

// One polynomial to convert from the NTT domain of some primes to that of others. The rows `from`
// must have been through all of their inverse NTTs but the top. The rows `to` receive the result
// after only the top of their forward NTTs, so the caller must do the other stages. A row of `to`
// whose pointer is null is not computed.
struct BaseConversion {
  const ConversionPlan* plan;
  std::vector<Columns> from, to;
};

// Runs the conversions in one parallel loop. Each task does the inverse NTTs' top, the conversion
// and the forward NTTs' top on a few columns of all rows, so that these columns stay in cache.
void convert_between_ntts(const std::vector<BaseConversion>&);

}  // namespace ringloom
