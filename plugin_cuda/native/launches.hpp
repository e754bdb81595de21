// The launches of the CUDA engine, which Python calls through module.cpp. Start reading here.
//
// Each function checks its tensors and queues kernels on the stream of its `Context`. One call
// covers all rows (limbs), digits and batch items. These conventions hold throughout:
// - Polynomials are `[*axes, limb, N]` with residues in [0, q), and operands broadcast to `out`.
// - `rows` is a table with one `Row` (see tensor.hpp) for each row of the result. A `Row` gives
//   the prime and other parameters of its row, such as the `Row::factor` in the equations below.
// - A constant is a factor in the form that the context's arithmetic multiplies by. See
//   arithmetic.cuh.
// - A compact row has N / 2^shift words, each of which stands for 2^shift equal entries.
// - A result is stored under the automorphism X -> X^g by passing the inverse of g modulo 2N as
//   `inverse_element`, where 1 means no automorphism.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "tensor.hpp"

namespace ringloom {

using Optional = std::optional<Tensor>;

// out = x + y, or x - y. One launch. `out` may be an operand.
void add(const Context&, const Tensor& rows, const Tensor& x, const Tensor& y, bool subtract,
         const Tensor& out);
// Adds scalars to x, or multiplies x by them, in one launch. `scalars` is `[*axes, limb, 2]`, with
// one scalar for each half of a row. They are residues when adding, and constants when multiplying.
// `out` may be x.
void apply_scalars(const Context&, const Tensor& rows, const Tensor& x, const Tensor& scalars,
                   bool multiply, const Tensor& out);
// out = x(X^element), in the NTT domain. One launch. `out` must not overlap x.
void automorphism(const Context&, const Tensor& rows, const Tensor& x, std::uint32_t element,
                  const Tensor& out);
// Reduces multi-word integers modulo each prime, in one launch. `integers` is int64
// `[*axes, word, N]`, and must not overlap `out`. Each word is cut at bits 21 and 42, and
// `weights`, which is `[limb, 3 * word]`, has the weight of each of the three pieces as a constant.
void reduce(const Context&, const Tensor& rows, const Tensor& integers, const Tensor& weights,
            const Tensor& out);

// out = the sum over t of x[t] y[t], in one launch for each 14 terms. The y[t] may have compact
// rows, all of one length. With one term, `out` may be x[0] or y[0]. Despite its name, `constant`
// holds ordinary residues. It is `[limb, 2]`, with one for each half of a row, and is added only at
// index 0 of the first axis, which is component 0 of a ciphertext.
void sum_products(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Optional& constant, const Tensor& out);
// out = (addend0, addend1, 0) + the sum, over the pairs of ciphertexts x[t] and y[t], of their
// products (x0 y0, x0 y1 + x1 y0, x1 y1). It takes one launch for each 6 pairs.
void tensor_product(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                    const std::vector<Tensor>& y, const Optional& addend, const Tensor& out);

// The next three are the passes of an NTT, one launch each. View a row as a matrix whose lines,
// called runs, have 2^11 entries. The forward NTT is a pass over columns and then one over runs,
// and the inverse has them in the other order. Up to N = 2^11 there is no pass over columns. The
// inverse passes omit the division by N. tile.cuh has the details, and the layout of `roots`.
// `out` may be `x` or the addend, unless an automorphism or Row::source moves entries.
//
// out = the forward or the inverse pass over the columns of x.
void ntt_columns(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 bool inverse, const Tensor& out);
// out = the forward pass over the runs of x, plus Row::factor addend, under the automorphism. With
// `digits`, the first axis counts raised digits, and the rows of digit j whose Row::digit is j are
// left unwritten.
void ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
              const Optional& addend, std::uint32_t inverse_element, bool digits,
              const Tensor& out);
// out = Row::factor times the inverse pass over the runs of row Row::source of x.
void inverse_ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                      const Tensor& out);

// Exact base conversion, in one launch. `sources` has one `Row` for each row of x. Those primes are
// cut into consecutive groups, such as the digits of a key switch. Here a run means such a group,
// and not a line of the NTT. Each run is converted separately to the target primes in `rows`.
// `out` is `[run, *axes, limb, N]`. With `from_ntt` the kernel first does the inverse pass over
// columns, and with `to_ntt` it ends with the forward one.
//
// `runs` is int64 `[run, 4]`: each run's first source and number of sources, and then the first
// target that it leaves unwritten and the number of such targets.
//
// Let W_i be the product of a run's primes before source i. That source's Row::factor is 1 / W_i.
// `weights` is `[run, L, L + targets]`, where L is the length of the longest run. `weights[run][j]`
// has the constants of mixed-radix digit j: -W_j / W_i for each later source i, and then the
// digit's weight in each target.
void convert(const Context&, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& roots, const Tensor& x, bool from_ntt,
             bool to_ntt, const Tensor& out);
// Returns the most primes in a run that `convert` can hold in shared memory when `from_ntt` or
// `to_ntt` is set.
int longest_run(int log_n, int word_bytes);

// The key product on some rows of a basis, fused with the steps around it, in one launch.
//
// `raised` is `[digit, *axes, limb, N]` and `key` is `[2, digit, limb, N]`, both over the basis.
// Row r of the result belongs to row Row::source of the basis. `x`, the polynomial that is being
// switched, and each addend have only the last rows of the basis. An addend counts as zero on the
// other rows.
//
// Digit j is the forward pass over the runs of raised[j], or raised[j] itself if `is_finished` says
// that its NTT is complete. On the rows whose Row::digit is j, digit j is x instead. Component c of
// the result is
//
//   Row::last_factor (the sum over j of digit j times key[c][j], plus Row::factor addends[c]).
//
// With `to_coefficients`, the inverse pass over runs follows, which starts a mod-down. With a
// `remainder`, the forward pass over the runs of remainder[c] is added, which completes a mod-down.
// The result is stored under the automorphism.
void key_product(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& raised,
                 bool is_finished, const Optional& x, const Tensor& key,
                 const std::vector<Tensor>& addends, const Optional& remainder,
                 bool to_coefficients, std::uint32_t inverse_element, const Tensor& out);

// The inner sums of a baby-step giant-step linear transform, over QP. It takes one launch for each
// 16 baby steps and 4 sums.
//
// out[s] = the sum over b of diagonals[choices[b][s]] times baby step b, where a negative choice
// leaves the term out. Baby step b is (Row::factor x[0], 0) plus the key product of `raised` with
// keys[b], both under the automorphism elements[b]. If `choices` has one more entry than `keys`,
// the last baby step is Row::factor x, unrotated.
//
// `x` has only the primes of the result's last rows, and counts as zero on the other rows. On the
// rows whose Row::digit is j, the key product reads x[1] in place of raised[j].
void hoisted_sums(const Context&, const Tensor& rows, const Optional& raised, const Optional& x,
                  const std::vector<Tensor>& keys, const std::vector<std::uint32_t>& elements,
                  const Tensor& diagonals, const std::vector<std::vector<int>>& choices,
                  const std::vector<Tensor>& out);

// Returns why this build's kernels cannot run on `device`, or an empty string if they can.
std::string device_problem(int device);
// Returns whether the device computes in doubles at a quarter of its rate for floats, or faster.
bool has_fast_doubles(int device);
// Returns the facts about this build that `ringloom backends` prints.
std::map<std::string, std::string> build_manifest();

}  // namespace ringloom
