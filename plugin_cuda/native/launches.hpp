// Everything that the engine can launch. One call covers all rows, digits and batch items.
//
// Polynomials are `[*axes, limb, N]` with residues in [0, q), and operands broadcast to the result.
// `rows` is the table of Row, one for each row of the result. Constants are words in the form that
// arithmetic.cuh gives for the context's arithmetic.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tensor.hpp"

namespace ringloom {

using Optional = std::optional<Tensor>;

// One launch each. Except for `automorphism` and `reduce`, `out` may be an operand.
void add(const Context&, const Tensor& rows, const Tensor& x, const Tensor& y, bool subtract,
         const Tensor& out);
// `scalars` is `[*axes, limb, 2]`, for the halves of each row: residues to add, or constants.
void apply_scalars(const Context&, const Tensor& rows, const Tensor& x, const Tensor& scalars,
                   bool multiply, const Tensor& out);
void automorphism(const Context&, const Tensor& rows, const Tensor& x, std::uint32_t element,
                  const Tensor& out);
// `integers` is int64 `[*axes, word, N]`. `weights` is `[limb, 3 word]`: the constants of each
// word's bits from 0, 21 and 42 on.
void reduce(const Context&, const Tensor& rows, const Tensor& integers, const Tensor& weights,
            const Tensor& out);

// One launch for each 16 terms. With one term, `out` may be a factor. Each y may be compact.
void sum_products(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Tensor& out);
// out = (x0 y0, x0 y1 + x1 y0, x1 y1).
void tensor_product(const Context&, const Tensor& rows, const Tensor& x, const Tensor& y,
                    const Tensor& out);
// out[c] = the sum over j of raised[j] key[c][j], plus Row::factor times addends[c] on Q. The rows
// of digit j itself come from `x`. `x` and the addends have only Q, after `special` primes.
void key_product(const Context&, const Tensor& rows, const Tensor& raised, const Tensor& x,
                 const Tensor& key, const std::vector<Tensor>& addends, int special,
                 const Tensor& out);

// Over QP, out[s] = the sum over baby steps b of diagonals[choices[b][s]] times b, where a negative
// choice is left out. Baby step b is (Row::factor x0, 0) plus the key product with keys[b], under
// the automorphism elements[b]. One more choice than keys stands for Row::factor (x0, x1) itself.
// `x1` has only Q, and `x0` Q or QP. One launch for each 16 baby steps and 4 sums.
void hoisted_sums(const Context&, const Tensor& rows, const Optional& raised, const Tensor& x0,
                  const Tensor& x1, const std::vector<Tensor>& keys,
                  const std::vector<std::uint32_t>& elements, const Optional& diagonals,
                  const std::vector<std::vector<int>>& choices, const std::vector<Tensor>& out);

// Two launches above N = 2^11, which meet in `middle`; that may be `x`. `out` may be either of
// those, or the addend, if nothing is permuted. `roots` is `[prime, 2, N]`: psi^bitreverse(k), and
// its inverse.
//
// out = NTT(x) + Row::factor addend, under the automorphism whose inverse is `undo`. With `digits`,
// the first axis counts digits, and each leaves out its own rows.
void ntt(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
         const Tensor& middle, const Optional& addend, std::uint32_t undo, bool digits,
         const Tensor& out);
// out = Row::factor N INTT(x), from the rows Row::source.
void inverse_ntt(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 const Tensor& out);

// Exact base conversion of each run of `sources`, which `runs` gives as int64 (first, count).
// `out` is `[run, *axes, limb, N]`, and leaves out the rows whose Row::digit is that run.
//
// Source row i of a run holds x / W_i, where W_i is the product of the run's earlier primes.
// `weights[run][j]` is -W_j / W_i for each source i, and then digit j's weight in each target,
// padded to a multiple of 4.
void convert(const Context&, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& x, const Tensor& out);

// Empty if kernels can run on `device`.
std::string device_problem(int device);
bool has_fast_doubles(int device);
std::map<std::string, std::string> build_manifest();

}  // namespace ringloom
