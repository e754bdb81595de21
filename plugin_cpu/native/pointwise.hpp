// Operations that compute each row of the result independently of its other rows, and the parallel
// loops that run them. Polynomials are `[*batch, limb, N]` with residues in [0, q). `out` may be an
// operand, except in `tensor_product` and `reduce`.
// docs/plugin-contract.md gives the equations of the primitives.
#pragma once

#include <array>
#include <vector>

#include "parallel.hpp"
#include "tensor.hpp"

namespace ringloom {

// Two scalars for each row: one for its first N/2 entries, and one for the rest.
using Scalars = std::vector<std::array<std::uint64_t, 2>>;

void add(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void subtract(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void add_scalars(const Basis&, const Scalars&, const Tensor& x, const Tensor& out);
void multiply_scalars(const Basis&, const Scalars&, const Tensor& x, const Tensor& out);
// out = the sum over t of x[t] y[t]. The y[t] may have compact rows, if all have the same shift.
// See `repeat_bits` in tensor.hpp for compact rows and their shift.
void sum_products(const Basis&, const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                  const Tensor& out);
// out = (x0 y0, x0 y1 + x1 y0, x1 y1). The first axis of each tensor counts its components.
void tensor_product(const Basis&, const Tensor& x, const Tensor& y, const Tensor& out);
void ntt(const Basis&, const Tensor& x, const Tensor& out);
void inverse_ntt(const Basis&, const Tensor& x, const Tensor& out);

// Reduces multi-word integers modulo each prime. `integers` is int64 `[*batch, word, N]`, where
// word k has weight 2^(62 k).
void reduce(const Basis&, const Tensor& integers, const Tensor& out);

// A checked view of multi-word integers, in the layout that `reduce` takes.
class Integers {
 public:
  Integers(const Tensor& words, const Rows& result);
  // out = addend + factor times the N integers of batch item `item`, as values of at most q.
  // `addend` may be null.
  void load_integers(const Modulus&, std::size_t item, std::uint64_t factor, const Value* addend,
                     Value* out) const;

 private:
  std::size_t words_;
  Rows rows_;
};

// Calls body(modulus, item, row, scratch) for each row of each batch item, in parallel. Items are
// the inner loop, so that a row's tables and broadcast operands stay in cache. Each thread has its
// own `scratch`, with `scratch_rows` rows.
template <class Body>
void for_each_row(const Basis& basis, std::size_t items, std::size_t scratch_rows, Body body) {
  parallel_for(basis.size() * items, basis.degree(), [&](Tasks& tasks) {
    const Scratch scratch(scratch_rows, basis.degree());
    for (std::size_t task; tasks.take(task);) {
      body(basis[task / items], task % items, task / items, scratch);
    }
  });
}

// Calls body(modulus, item, chunk) in the order of `for_each_row`, but on chunks of at most 8192
// entries, so that even a few rows keep many threads busy.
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
