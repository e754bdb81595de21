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
  require(gadget.size() == (source ? first.items() : 0), "each digit needs its gadget");
  for (const auto& row : gadget) require(row.size() == basis.size(), "each row needs its gadget");

  for_each_row(basis, first.items(), 3, [&](const Modulus& q, size_t i, size_t row, auto& work) {
    e.lift(q, i, 1, nullptr, work[0]);
    q.forward(work[0]);
    q.multiply_rows(a(i, row), s(i, row), work[1]);
    Sum sum{.plain = work[0], .words = work[1], .words_factor = q.constant(q.value() - 1)};
    if (source && gadget[i][row]) {
      q.load(hidden(i, row), work[2], q.degree());
      sum.scaled = work[2];
      sum.scaled_factor = q.constant(gadget[i][row]);
    }
    q.combine(sum, first(i, row));
    std::memmove(second(i, row), a(i, row), q.degree() * q.word_bytes());
  });
}

void encrypt(const Division& division, const Tensor& key, const Tensor& mask, const Tensor& noise,
             const Tensor& message, const Tensor& out) {
  const Basis& kept = division.kept();
  const Conversion& remainder = division.remainder();
  require(division.dropped().size() == 1 && division.row_of_kept(0) == 1,
          "encryption divides by its first prime");
  const Rows result[] = {{out[0], kept}, {out[1], kept}};
  const Rows pk[] = {{key[0], result[0], kept.size() + 1}, {key[1], result[0], kept.size() + 1}};
  const Integers u(mask, result[0]), m(message, result[0]);
  const Integers e[] = {{noise[0], result[0]}, {noise[1], result[0]}};

  // Puts the mask's row, as words, in work[0], and then each key row times it in work[1].
  const auto for_each_masked = [&](const Modulus& q, size_t item, size_t key_row,
                                   const Scratch& work, auto body) {
    u.lift(q, item, 1, nullptr, work[0]);
    q.forward(work[0]);
    q.combine({.plain = work[0]}, work[0]);
    for (int c : {0, 1}) {
      q.multiply_rows(work[0], pk[c](item, key_row), work[1]);
      body(c);
    }
  };

  const size_t rows = remainder.digit_rows(), stride = Scratch::stride_for(kept.degree());
  const Span whole{0, kept.degree()};
  const Scratch digits(2 * rows, kept.degree()), special(2, kept.degree());
  for (size_t item = 0; item < result[0].items(); ++item) {
    const Modulus& p = division.dropped()[0];
    for_each_masked(p, item, 0, special, [&](int c) {
      p.load_inverse(special[1], digits[c * rows]);
      e[c].lift(p, item, p.degree(), digits[c * rows], digits[c * rows]);
      Prefetch none;
      remainder.digitize(digits[c * rows], stride, whole, &none);
    });
    for_each_row(kept, 1, 3, [&](const Modulus& q, size_t, size_t row, const Scratch& work) {
      for_each_masked(q, item, row + 1, work, [&](int c) {
        Prefetch none;
        remainder.evaluate(digits[c * rows], stride, row, work[2], whole, &none);
        e[c].lift(q, item, division.inverse(row), work[2], work[2]);
        if (c == 0) m.lift(q, item, 1, work[2], work[2]);
        q.forward(work[2]);
        const Work inverse = q.constant(division.inverse(row));
        q.combine({.plain = work[2], .words = work[1], .words_factor = inverse},
                  result[c](item, row));
      });
    });
  }
}

}  // namespace ringloom
