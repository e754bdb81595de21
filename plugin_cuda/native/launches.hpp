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

// out = the sum of x[t] y[t], in one launch for each 14 terms. With one term, `out` may be a
// factor. Each y may be compact. `constant` is `[limb, 2]`: residues for the halves of each row,
// which are added at position 0 of the first axis.
void sum_products(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Optional& constant, const Tensor& out);
// out = (addend, 0) + the sum over pairs of (x0 y0, x0 y1 + x1 y0, x1 y1), in one launch for
// each 6.
void tensor_product(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                    const std::vector<Tensor>& y, const Optional& addend, const Tensor& out);

// An NTT is a pass over columns and then one over runs, and its inverse has them in the other
// order. Up to N = 2^11 there are no columns. tile.cuh gives the passes and the layout of `roots`.
// Each is one launch, in which `out` may be `x` or the addend if nothing is permuted.
void ntt_columns(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 bool inverse, const Tensor& out);
// out = the pass over x, plus Row::factor addend, under the automorphism whose inverse is `undo`.
// With `digits`, the first axis counts digits, and each leaves out its own rows.
void ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
              const Optional& addend, std::uint32_t undo, bool digits, const Tensor& out);
// out = Row::factor times the pass over the rows Row::source of x. The passes omit the 1 / N.
void inverse_ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                      const Tensor& out);

// Exact base conversion of each run of `sources`, in one launch. With `from_ntt` it first does the
// inverse pass over columns, and with `to_ntt` it ends with the forward one.
//
// `runs` is int64 `[run, 4]`: the first source and the number of sources, and then the first target
// to leave out and the number of those. `out` is `[run, *axes, limb, N]`.
//
// Source i of a run has Row::factor 1 / W_i, where W_i is the product of the run's earlier primes.
// `weights[run][j]` is -W_j / W_i for each source i, and then digit j's weight in each target.
void convert(const Context&, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& roots, const Tensor& x, bool from_ntt,
             bool to_ntt, const Tensor& out);
// The most sources in a run for which `convert` has room, if it also does a pass over columns.
int longest_run(int log_n, int word_bytes);

// The key product of some rows of a basis, with the steps on both sides of it, in one launch.
//
// Row r of the result is row Row::source of the basis that `raised` and `key` have. `x` and each
// addend have the last rows of that basis. Digit j is raised[j] after the forward pass over runs,
// unless `is_finished`; on its own rows it is x. Component c of the result is
//
//   Row::last_factor (the sum over j of digit j times key[c][j], plus Row::factor addends[c]).
//
// The forward pass over remainder[c] is added to that, which completes a division. With
// `to_coefficients`, the inverse pass over runs follows instead, which starts one. The result is
// stored under the automorphism whose inverse is `undo`.
void key_product(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& raised,
                 bool is_finished, const Optional& x, const Tensor& key,
                 const std::vector<Tensor>& addends, const Optional& remainder,
                 bool to_coefficients, std::uint32_t undo, const Tensor& out);

// out[s] = the sum over baby steps b of diagonals[choices[b][s]] times b, where a negative choice
// is left out. Baby step b is (Row::factor x[0], 0) plus the key product with keys[b], under the
// automorphism elements[b]. One more choice than keys stands for Row::factor x itself. `x` has the
// last rows of the result, and x[1] is each digit on that digit's own rows. One launch for each 16
// baby steps and 4 sums.
void hoisted_sums(const Context&, const Tensor& rows, const Optional& raised, const Optional& x,
                  const std::vector<Tensor>& keys, const std::vector<std::uint32_t>& elements,
                  const Tensor& diagonals, const std::vector<std::vector<int>>& choices,
                  const std::vector<Tensor>& out);

// Empty if kernels can run on `device`.
std::string device_problem(int device);
bool has_fast_doubles(int device);
std::map<std::string, std::string> build_manifest();

}  // namespace ringloom
