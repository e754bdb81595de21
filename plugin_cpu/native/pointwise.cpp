#include "pointwise.hpp"

#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// Sets out = kernel(x, y) on every row, where `kernel` is a row kernel with two operands of words.
template <class Kernel>
void binary(Kernel kernel, const Basis& basis, const Tensor& x, const Tensor& y,
            const Tensor& out) {
  const Rows result(out, basis), xs(x, result, basis.size()), ys(y, result, basis.size());
  for_each_part(basis, result.items(), [&](const Modulus& q, size_t i, const Chunk& part) {
    q(kernel, xs(i, part), ys(i, part), result(i, part), part.size);
  });
}

// Calls body(modulus, row of x, row of out, one scratch row) on each whole row.
template <class Body>
void transform(const Basis& basis, const Tensor& x, const Tensor& out, Body body) {
  const Rows result(out, basis), xs(x, result, basis.size());
  for_each_row(basis, result.items(), 1,
               [&](const Modulus& q, size_t i, size_t row, auto& scratch) {
                 body(q, xs(i, row), result(i, row), scratch[0]);
               });
}

// Covers every row with calls of body(modulus, row of x, scalar, row of out, span). Each `span` of
// entries lies within one half of its row, and `scalar` is the one that `scalars` gives that half.
template <class Body>
void by_halves(const Basis& basis, const Scalars& scalars, const Tensor& x, const Tensor& out,
               Body body) {
  require(scalars.size() == basis.size(),
          "expected one pair of scalars for each prime of the basis");
  const Rows result(out, basis), xs(x, result, basis.size());
  const size_t half = basis.degree() / 2;
  for_each_part(basis, result.items(), [&](const Modulus& q, size_t i, const Chunk& part) {
    const size_t row = part.row, size = std::min(part.size, half);
    for (size_t at = part.begin; at < part.begin + part.size; at += size) {
      body(q, xs(i, row), scalars[row][at >= half], result(i, row), Span{at, at + size});
    }
  });
}

}  // namespace

void add(const Basis& basis, const Tensor& x, const Tensor& y, const Tensor& out) {
  binary(&RowKernels::add, basis, x, y, out);
}

void subtract(const Basis& basis, const Tensor& x, const Tensor& y, const Tensor& out) {
  binary(&RowKernels::subtract, basis, x, y, out);
}

void add_scalars(const Basis& basis, const Scalars& scalars, const Tensor& x, const Tensor& out) {
  by_halves(basis, scalars, x, out, [](auto& q, auto from, auto scalar, auto to, Span span) {
    q(&RowKernels::add_scalar, from, scalar % q.value(), to, span);
  });
}

void multiply_scalars(const Basis& basis, const Scalars& scalars, const Tensor& x,
                      const Tensor& out) {
  by_halves(basis, scalars, x, out, [](auto& q, auto from, auto scalar, auto to, Span span) {
    q(&RowKernels::combine, Sum{.words = from, .words_factor = q.constant(scalar)}, to, span);
  });
}

void sum_products(const Basis& basis, const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                  const Tensor& out) {
  require(!x.empty() && x.size() == y.size(),
          "a sum of products needs equally many factors x and y, and at least one of each");
  const Rows result(out, basis);
  std::vector<Rows> factors;
  const int shift = repeat_bits(y[0], basis);
  for (const Tensor& factor : x) factors.emplace_back(factor, result, basis.size());
  for (const Tensor& factor : y)
    factors.emplace_back(factor, result, basis.size(), basis.word_bytes(), shift);
  for_each_part(basis, result.items(), [&](const Modulus& q, size_t i, const Chunk& part) {
    std::vector<const void*> at;
    at.reserve(factors.size());
    for (const Rows& factor : factors)
      at.push_back(factor(i, part, at.size() < x.size() ? 0 : shift));
    const Products products{at.data(), at.data() + x.size(), x.size(), part.size, shift};
    Prefetch none;
    q(&RowKernels::sum_products, products, result(i, part), &none);
  });
}

void tensor_product(const Basis& basis, const Tensor& x, const Tensor& y, const Tensor& out) {
  const Rows results[] = {{out[0], basis}, {out[1], basis}, {out[2], basis}};
  const auto rows = [&](const Tensor& t) { return Rows(t, results[0], basis.size()); };
  const Rows xs[] = {rows(x[0]), rows(x[1])}, ys[] = {rows(y[0]), rows(y[1])};
  for_each_part(basis, results[0].items(), [&](const Modulus& q, size_t i, const Chunk& part) {
    const void *left[] = {xs[0](i, part), xs[1](i, part)},
               *right[] = {ys[1](i, part), ys[0](i, part)};
    const Products products[] = {{left, right + 1, 1, part.size},
                                 {left, right, 2, part.size},
                                 {left + 1, right, 1, part.size}};
    Prefetch none;
    for (int c : {0, 1, 2}) q(&RowKernels::sum_products, products[c], results[c](i, part), &none);
  });
}

void ntt(const Basis& basis, const Tensor& x, const Tensor& out) {
  transform(basis, x, out, [](const Modulus& q, const void* from, void* to, Value* scratch) {
    q.load(from, scratch, q.degree());
    q.forward(scratch);
    q.combine({.plain = scratch}, to);
  });
}

void inverse_ntt(const Basis& basis, const Tensor& x, const Tensor& out) {
  transform(basis, x, out, [](const Modulus& q, const void* from, void* to, Value* scratch) {
    q.load_inverse(from, scratch);
    q.combine({.scaled = scratch, .scaled_factor = q.one_over_degree()}, to);
  });
}

void reduce(const Basis& basis, const Tensor& integers, const Tensor& out) {
  const Rows result(out, basis);
  const Integers x(integers, result);
  for_each_row(basis, result.items(), 1,
               [&](const Modulus& q, size_t i, size_t row, auto& scratch) {
                 x.load_integers(q, i, 1, nullptr, scratch[0]);
                 q.combine({.plain = scratch[0]}, result(i, row));
               });
}

Integers::Integers(const Tensor& words, const Rows& result)
    : words_(words.limbs()), rows_(words, result, std::max<size_t>(words_, 1), 8) {}

void Integers::load_integers(const Modulus& q, size_t item, std::uint64_t factor,
                             const Value* addend, Value* out) const {
  for (size_t word = 0; word < words_; ++word, addend = out) {
    q.load_integers(rows_(item, word), factor, addend, out);
    factor = q.multiply(factor, std::uint64_t{1} << 62);
  }
}

}  // namespace ringloom
