// Operations that compute each row of the result independently of its other rows, and the parallel
// loops that run them. Polynomials are `[*batch, limb, N]` with residues in [0, q), and an item is
// the polynomial at one index of the batch axes. `out` may be an operand, except in
// `tensor_product` and `reduce`.
//
// A function with no comment here implements the primitive of the same name, such as `rns.add`.
// docs/plugin-contract.md gives the equations of the primitives.
#pragma once

#include <array>
#include <vector>

#include "parallel.hpp"
#include "tensor.hpp"

namespace ringloom {

// Two scalars for each row: one for its first N/2 entries, and one for the rest. The NTT of a
// complex constant has that form.
using Scalars = std::vector<std::array<std::uint64_t, 2>>;

void add(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void subtract(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void add_scalars(const Basis&, const Scalars&, const Tensor& x, const Tensor& out);
void multiply_scalars(const Basis&, const Scalars&, const Tensor& x, const Tensor& out);
// out = the sum over t of x[t] * y[t]. The y[t] may have compact rows (see tensor.hpp), but the
// rows of all the y[t] must have the same length.
void sum_products(const Basis&, const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                  const Tensor& out);
// The product of two ciphertexts: out = (x0 * y0, x0 * y1 + x1 * y0, x1 * y1). Each tensor has an
// extra first axis for its components.
void tensor_product(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void ntt(const Basis&, const Tensor& x, const Tensor& out);
void inverse_ntt(const Basis&, const Tensor& x, const Tensor& out);

// Reduces multi-word integers modulo each prime. `integers` is int64 `[*batch, word, N]`, and each
// integer is the sum over k of its word k times 2^(62 * k). These words are signed numbers, and not
// residues.
void reduce(const Basis&, const Tensor& integers, const Tensor& out);

// A checked view of multi-word integers, in the layout that `reduce` takes.
class Integers {
 public:
  Integers(const Tensor& words, const Rows& result);
  // out = addend + factor * x, where x is the N integers of `item`. `addend` is a row of lazy
  // values or null, and `out` receives values of at most q. row_kernels.hpp defines those ranges.
  void load_integers(const Modulus&, std::size_t item, std::uint64_t factor, const Value* addend,
                     Value* out) const;

 private:
  std::size_t words_;
  Rows rows_;
};

// Calls body(modulus, item, row, scratch) for each row of each item, in parallel. Consecutive tasks
// take the same row of successive items, so that the prime's tables and any broadcast operand stay
// in cache. Each thread has its own `Scratch`, with `scratch_rows` rows of N values.
template <class Body>
void for_each_row(const Basis& basis, std::size_t items, std::size_t scratch_rows, Body body) {
  parallel_for(basis.size() * items, basis.degree(), [&](Tasks& tasks) {
    const Scratch scratch(scratch_rows, basis.degree());
    for (std::size_t task; tasks.take(task);) {
      body(basis[task / items], task % items, task / items, scratch);
    }
  });
}

// Calls body(modulus, item, part) for each part of each row of each item, in parallel. A part is a
// `Chunk` of 8192 entries, or the whole of a shorter row, so that even a few rows keep many threads
// busy. Rows and items come in the same order as in `for_each_row`.
template <class Body>
void for_each_part(const Basis& basis, std::size_t items, Body body) {
  const std::size_t size = std::min<std::size_t>(basis.degree(), 8192);
  const std::size_t parts = basis.degree() / size;
  parallel_for(basis.size() * items * parts, size, [&](Tasks& tasks) {
    for (std::size_t task; tasks.take(task);) {
      const std::size_t row = task / parts / items;
      body(basis[row], task / parts % items, Chunk{row, task % parts * size, size});
    }
  });
}

}  // namespace ringloom
