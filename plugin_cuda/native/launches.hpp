// The launches of the CUDA engine, which Python calls through module.cpp. Start reading here.
//
// Each function that takes a `Context` checks its tensors and queues kernels on that context's
// stream. One call covers all rows (limbs), digits and batch items. These conventions hold
// throughout:
// - Polynomials are `[*axes, limb, N]` with residues in [0, q), and operands broadcast to `out`. An
//   entry is one of the N positions of a row, and a word is the int64 or int32 that is stored
//   there.
// - `rows` is a table with one `Row` (see tensor.hpp) for each row of the result. A `Row` gives the
//   prime and other parameters of its row, such as the `Row::factor` in the equations below.
// - A constant is a multiplier that was prepared for the context's arithmetic: a double, or a
//   residue in Montgomery form. See arithmetic.cuh.
// - A compact row has only N / 2^shift words, each of which stands for 2^shift consecutive entries
//   that are equal.
// - A function with an `inverse_element` applies the automorphism X -> X^g to its result as it
//   stores it. Pass the inverse of g modulo 2N, or 1 for no automorphism.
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
// one scalar for the first N/2 entries of a row and one for the rest. The scalars are residues when
// adding, and constants when multiplying. `out` may be x.
void apply_scalars(const Context&, const Tensor& rows, const Tensor& x, const Tensor& scalars,
                   bool multiply, const Tensor& out);
// out = x(X^element), in the NTT domain. One launch. `out` must not overlap x.
void automorphism(const Context&, const Tensor& rows, const Tensor& x, std::uint32_t element,
                  const Tensor& out);
// Reduces multi-word integers modulo each prime, in one launch. `integers` is int64
// `[*axes, word, N]`, and must not overlap `out`. Each word is cut into three pieces at bits 21 and
// 42. `weights` is `[limb, 3 * word]`, and has each piece's place value in the integer, as a
// constant.
void reduce(const Context&, const Tensor& rows, const Tensor& integers, const Tensor& weights,
            const Tensor& out);

// out = `constant` + the sum over t of x[t] * y[t], in one launch for every 14 terms. The y[t] may
// have compact rows, all of one length. With one term, `out` may be x[0] or y[0].
//
// Despite its name, `constant` holds ordinary residues. It is `[limb, 2]`, with one residue for
// each half of a row. It is added only at index 0 of the first axis, which is component 0 of a
// ciphertext.
void sum_products(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Optional& constant, const Tensor& out);
// out = (addend[0], addend[1], 0) + the sum over t of the product of the ciphertexts x[t] and y[t].
// The product of (x0, x1) and (y0, y1) is (x0 * y0, x0 * y1 + x1 * y0, x1 * y1). It takes one
// launch for every 6 products.
void tensor_product(const Context&, const Tensor& rows, const std::vector<Tensor>& x,
                    const std::vector<Tensor>& y, const Optional& addend, const Tensor& out);

// The next three functions are the passes of an NTT, one launch each. View a row as a matrix whose
// lines, called runs, have 2^11 consecutive entries. The forward NTT is a pass that transforms the
// columns and then one that transforms the runs, and the inverse has them in the other order. Up to
// N = 2^11 there is no pass over columns. The inverse passes do not divide by N, so callers put 1/N
// into Row::factor. tile.cuh has the details, and the layout of `roots`. `out` may be `x` or the
// addend, unless an automorphism or Row::source moves entries.
//
// out = the forward or the inverse pass over the columns of x.
void ntt_columns(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 bool inverse, const Tensor& out);
// out = (the forward pass over the runs of x) + Row::factor * addend, followed by the automorphism.
//
// Set `digits` if the first axis counts the raised digits of a key switch. Digit j is then left
// unwritten on the rows whose Row::digit is j. There it equals the polynomial that is being
// switched, which the key product reads instead.
void ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
              const Optional& addend, std::uint32_t inverse_element, bool digits,
              const Tensor& out);
// Each row of out = Row::factor * (the inverse pass over the runs of row Row::source of x).
void inverse_ntt_runs(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& x,
                      const Tensor& out);

// Exact base conversion, in one launch. `sources` has one `Row` for each row of x, and `rows` has
// one for each target prime. The source primes are cut into consecutive groups, such as the digits
// of a key switch. Here a run means such a group, and not a line of the NTT. Each run is converted
// separately to the targets, so `out` is `[run, *axes, limb, N]`. With `from_ntt` the kernel first
// does the inverse pass over columns, and with `to_ntt` it ends with the forward one.
//
// `runs` is int64 `[run, 4]`: each run's first source and number of sources, and then the first
// target that it leaves unwritten and the number of such targets.
//
// Let W_i be the product of a run's primes before its source i. The kernel writes each coefficient
// as the sum of d_i * W_i, where d_i is centred modulo prime i. These d_i are the mixed-radix
// digits, which are not the digits of a key switch. Each target receives a weighted sum of them.
//
// The Row::factor of source i must be 1 / W_i. `weights` is `[run, L, L + targets]`, where L is the
// length of the longest run. `weights[run][j]` has the constants that multiply d_j. At index i, for
// each source i > j, that is -W_j / W_i modulo prime i. At index L + t it is the weight of d_j in
// target t, which is W_j unless the caller wants more than a conversion, such as a division.
void convert(const Context&, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& roots, const Tensor& x, bool from_ntt,
             bool to_ntt, const Tensor& out);
// Returns the most primes that a run may have when `from_ntt` or `to_ntt` is set. The limit comes
// from shared memory, where `convert` holds a part of every row of the run.
int longest_run(int log_n, int word_bytes);

// The key product, fused with the steps around it, in one launch. Call the primes of the raised
// digits (normally those of QP) the basis. The result may have only some of the basis's rows.
//
// `raised` is `[digit, *axes, limb, N]` and `key` is `[2, digit, limb, N]`, both over the basis.
// Each row of the result is computed from row Row::source of the basis. `x` is the polynomial that
// is being switched, and addends[c] is a polynomial to add to component c. These may have fewer
// rows than the basis, and then match its last rows. An addend counts as zero on the rows that it
// lacks.
//
// Digit j is the forward pass over the runs of raised[j], or raised[j] itself if `is_finished` says
// that its NTT is complete. On the rows whose Row::digit is j, digit j is x instead. Component c of
// the result is
//
//   Row::last_factor * ((the sum over j of digit j * key[c][j]) + Row::factor * addends[c]).
//
// A mod-down takes two calls. The first, on the rows whose primes are divided out, sets
// `to_coefficients`, so that the inverse pass over runs follows. `convert` turns that result into
// the `remainder` for the second call, on the rows that are kept. There the forward pass over the
// runs of remainder[c] is added to component c. The automorphism comes last.
void key_product(const Context&, const Tensor& rows, const Tensor& roots, const Tensor& raised,
                 bool is_finished, const Optional& x, const Tensor& key,
                 const std::vector<Tensor>& addends, const Optional& remainder,
                 bool to_coefficients, std::uint32_t inverse_element, const Tensor& out);

// The inner sums of a baby-step giant-step linear transform of the ciphertext `x`, over QP. There
// is one sum for each giant step. One launch handles up to 16 baby steps of up to 4 sums.
//
// out[s] = the sum over b of diagonals[choices[b][s]] * (baby step b), where a negative choice
// leaves the term out. Baby step b is a rotation of x with no mod-down: (Row::factor * x[0], 0)
// plus the key product of `raised` with keys[b], all under the automorphism X -> X^elements[b].
// `raised` has the raised digits of x[1], in the NTT domain. If `choices` is one longer than
// `keys`, the last baby step is Row::factor * x, unrotated.
//
// `x` may have fewer rows than the result, and then matches its last rows. It counts as zero on the
// rows that it lacks. On the rows whose Row::digit is j, the key product reads x[1] in place of
// raised[j].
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
