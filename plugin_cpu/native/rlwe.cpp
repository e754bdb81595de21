#include "rlwe.hpp"

#include <cstring>

#include "pointwise.hpp"
#include "require.hpp"

namespace ringloom {

using std::size_t;

void sample(const Basis& basis, const Tensor& secret, const Tensor& uniform, const Tensor& noise,
            const std::optional<Tensor>& source,
            const std::vector<std::vector<std::uint64_t>>& gadget, const Tensor& out) {
  const Rows first(out[0], basis), second(out[1], basis);
  const Rows s(secret, first, basis.size()), a(uniform, first, basis.size());
  const Rows hidden(source.value_or(secret), first, basis.size());
  const Integers e(noise, first);
  require(gadget.size() == (source ? first.items() : 0),
          "the gadget must have one entry for each digit of the key, or be empty if there is no "
          "source");
  for (const auto& row : gadget)
    require(row.size() == basis.size(),
            "each digit of the gadget must have one factor for each prime");

  for_each_row(basis, first.items(), 3, [&](const Modulus& q, size_t i, size_t row, auto& scratch) {
    e.load_integers(q, i, 1, nullptr, scratch[0]);
    q.forward(scratch[0]);
    q.multiply_rows(a(i, row), s(i, row), scratch[1]);
    Sum sum{.plain = scratch[0], .words = scratch[1], .words_factor = q.constant(q.value() - 1)};
    if (source && gadget[i][row]) {
      q.load(hidden(i, row), scratch[2], q.degree());
      sum.scaled = scratch[2];
      sum.scaled_factor = q.constant(gadget[i][row]);
    }
    q.combine(sum, first(i, row));
    std::memmove(second(i, row), a(i, row), q.degree() * q.word_bytes());
  });
}

void encrypt(const Division& division, const Tensor& key, const Tensor& mask, const Tensor& noise,
             const Tensor& message, const Tensor& out) {
  const Basis& kept = division.kept();
  const ConversionPlan& remainder = division.remainder();
  require(division.dropped().size() == 1 && division.row_of_kept(0) == 1,
          "encryption needs a division that drops only the first prime");
  const Rows result[] = {{out[0], kept}, {out[1], kept}};
  const Rows pk[] = {{key[0], result[0], kept.size() + 1}, {key[1], result[0], kept.size() + 1}};
  const Integers u(mask, result[0]), m(message, result[0]);
  const Integers e[] = {{noise[0], result[0]}, {noise[1], result[0]}};

  // Works on row `key_row` of the key, whose prime is q. Puts NTT(mask) in scratch[0]. Then, for
  // each component c, puts NTT(mask) * key[c] in scratch[1] and calls body(c). Both scratch rows
  // hold words during that call.
  const auto for_each_masked = [&](const Modulus& q, size_t item, size_t key_row,
                                   const Scratch& scratch, auto body) {
    u.load_integers(q, item, 1, nullptr, scratch[0]);
    q.forward(scratch[0]);
    q.combine({.plain = scratch[0]}, scratch[0]);
    for (int c : {0, 1}) {
      q.multiply_rows(scratch[0], pk[c](item, key_row), scratch[1]);
      body(c);
    }
  };

  const size_t rows = remainder.digit_rows(), stride = Scratch::stride_for(kept.degree());
  const Span whole{0, kept.degree()};
  const Scratch digits(2 * rows, kept.degree()), special(2, kept.degree());
  for (size_t item = 0; item < result[0].items(); ++item) {
    // On the row of p, find the coefficients of mask * key + noise modulo p. The inverse NTT leaves
    // them multiplied by N, so the noise is multiplied by N too. `digitize` removes that factor,
    // and puts them in the form (mixed-radix digits) from which `evaluate` computes the correction.
    const Modulus& p = division.dropped()[0];
    for_each_masked(p, item, 0, special, [&](int c) {
      p.load_inverse(special[1], digits[c * rows]);
      e[c].load_integers(p, item, p.degree(), digits[c * rows], digits[c * rows]);
      Prefetch none;
      remainder.digitize(digits[c * rows], stride, whole, &none);
    });
    // On each kept row, out = NTT(mask) * key / p + NTT(correction + noise / p + message).
    // Here / p multiplies by the inverse of p modulo q. Only component 0 gets the message.
    for_each_row(kept, 1, 3, [&](const Modulus& q, size_t, size_t row, const Scratch& scratch) {
      for_each_masked(q, item, row + 1, scratch, [&](int c) {
        Prefetch none;
        remainder.evaluate(digits[c * rows], stride, row, scratch[2], whole, &none);
        e[c].load_integers(q, item, division.inverse(row), scratch[2], scratch[2]);
        if (c == 0) m.load_integers(q, item, 1, scratch[2], scratch[2]);
        q.forward(scratch[2]);
        const Value inverse = q.constant(division.inverse(row));
        q.combine({.plain = scratch[2], .words = scratch[1], .words_factor = inverse},
                  result[c](item, row));
      });
    });
  }
}

}  // namespace ringloom
