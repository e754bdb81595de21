// The interface between the engine's operations and its instruction sets. Start reading here.
//
// A row (or limb) holds the N residues of one polynomial modulo one prime q. A row kernel computes
// on a row or on a part of one. Each instruction set in isa/ fills a `RowKernels` table, and all
// the code outside that folder calls kernels through such a table.
//
// A residue has one of three forms:
// - A word is an int64 or int32 in [0, q), as in tensors. A row of words is passed as `void*`.
// - A value is the 8-byte working form of the prime's arithmetic: the bits of a double that holds a
//   signed integer, or a plain integer in [0, q) under Montgomery arithmetic.
// - A constant is a factor, weight or root that `RowKernels::constant` has prepared for multiplying
//   values by.
//
// Reduction is put off where possible, so each kernel bounds the magnitude of its values:
// - "Centred" means at most q/2 + 1.
// - "At most q" means from -q to q.
// - "Lazy" means below 3q or, for the result of a forward NTT, below 13q.
//
// Every length that a kernel is given must be a power of two, and at least min(N/8, 32).
#pragma once

#include <cstddef>
#include <cstdint>

#include "prefetch.hpp"

namespace ringloom {

// A residue in working form, or a constant.
using Value = std::uint64_t;

// The size of a prime selects its arithmetic.
inline constexpr int kDoubleBits = 50;  // Primes below 2^50 compute in doubles.
inline constexpr int kNarrowBits = 46;  // Below 2^46, an NTT skips most reductions.
inline constexpr int kSmallBits = 24;   // Below 2^24, a whole product fits one double.
// A mixed-radix digit of a prime above 2^50 is stored in two parts, as low + 2^30 high.
inline constexpr int kSplitBits = 30;

// The first three stages of a forward NTT, called its top, split a row into this many blocks. The
// remaining stages transform each block independently of the others.
inline constexpr std::size_t kBlocks = 8;

// A prime q, with the precomputed numbers that the kernels need. psi is a root of order 2N.
struct Prime {
  std::uint64_t value;
  std::uint64_t inverse;       // 1/q mod 2^64
  std::uint64_t r_squared;     // 2^128 mod q
  std::size_t degree;          // N
  const Value* roots;          // Entry k is psi^bitreverse(k), as a constant.
  const Value* inverse_roots;  // Entry k is psi^-bitreverse(k), as a constant.
  double reciprocal;           // 1/q
  // The next two fields serve the unreduced sums of products in isa/double_field.hpp.
  double bias;            // A sum's starting value: 1.5 * 2^52 times the power of two above q.
  std::size_t max_terms;  // How many products of size (q/2 + 1) q fit one sum.
  // The last two fields are set only if `RowKernels::uses_fractions`. See isa/offset_field.hpp.
  const Value* fractions = nullptr;  // A high and a low double for each of the first N/4 roots.
  double offset = 0;                 // The multiple of q that is nearest to 1.5 * 2^52.
};

// The indices [begin, end).
struct Span {
  std::size_t begin, end;
};

// Adjacent columns of a row that is seen as a matrix with one block in each line. They are `width`
// values of each of the kBlocks blocks, and the values of block b start at `first + b * pitch`.
struct Columns {
  Value* first;
  std::size_t pitch, width;
};

// A range of NTT stages on one part of a row.
//
// The parts form a binary tree: the whole row is node 1, and a stage splits node n into nodes 2n
// and 2n + 1. The part is `node`, and has `size` entries. Forward stages split the part's pieces of
// `from_size` entries into pieces of `to_size`, and inverse stages undo that. `to_size` must be 1,
// `from_size`, or at least 64.
struct Stages {
  std::size_t node, size, from_size, to_size;
};

// The index t of a 64-bit lane in the form that shuffle instructions take, which is the indices 2t
// and 2t + 1 of its 32-bit halves.
struct LaneIndex {
  std::uint32_t low, high;
};

// An automorphism in the NTT domain, in the form in which a kernel applies it while storing.
//
// It moves each aligned run of 8 entries to another such run, and reorders the run by one of only
// eight patterns. Run g goes to run `moves[g] / 8` with the pattern w = `moves[g] % 8`. Entry t of
// the run goes to `places[w][t]`, and entry t of the new run comes from `orders[w][t]`.
struct Permutation {
  const std::uint32_t* moves;
  const std::uint32_t (*places)[8];
  const LaneIndex (*orders)[8];
  std::size_t first;  // The position in the row at which the kernel's operands start.
};

// The operands of `combine`, which computes plain + scaled * scaled_factor + words * words_factor.
// The factors are constants. A term whose row is null is left out.
struct Sum {
  const Value* plain = nullptr;   // Lazy values.
  const Value* scaled = nullptr;  // Values of at most q.
  Value scaled_factor = 0;
  const void* words = nullptr;
  Value words_factor = 0;
};

// A weighted sum of mixed-radix digits: the sum over j < count of rows[j * stride + i] weights[j].
//
// Digits are doubles of at most 2^49 in magnitude, in every arithmetic, and weights are constants.
// The sum is reduced after each `run` terms. `run` is at most 12, and the products between two
// reductions must add up to less than 0.99 * 2^51 q.
struct Digits {
  const Value* rows;
  std::size_t stride;
  const Value* weights;
  std::size_t count, run;
};

// The operands of a key product, whose component c is
//
//   plain[c] + addends[c] * factor + the sum over j < count of raised[j] * key[c][j].
//
// `raised` (the digits after mod-up) and `plain` are lazy values. `key` and `addends` are words,
// and `factor` is a residue in [0, q). A null `plain[c]` or `addends[c]` is left out.
struct KeyRows {
  const Value* const* raised;
  const void* const* key[2];
  std::size_t count;
  const Value* plain[2];
  const void* addends[2];
  std::uint64_t factor;
  // The result is stored under this automorphism, unless its `moves` is null. A result that is
  // permuted must overlap no operand.
  Permutation permutation;
};

// The form of a key product's result: values of at most q, or words.
enum class Form { kValues, kWords };

// The operands of the sum over t < count of x[t][i] * y[t][i >> shift], for each i < length. All
// rows are words. `shift` is 0, or at least 3 for compact rows of y, in which each word
// stands for 2^shift equal entries.
struct Products {
  const void *const *x, *const *y;
  std::size_t count, length;
  int shift = 0;
};

// The terms of a linear transform's inner sum, whose component c is
//
//   the sum over t < count of x[t][c * gap + i] * y[t][i >> shift].
//
// Each x[t] is a baby step, which is one rotation of the transform's input. It holds centred
// values, or the output of the kernel `baby_step`. Each y[t] is a diagonal of the matrix, as a row
// of words that is compact if `shift` is not 0.
struct WeightedTerms {
  const Value* const* x;
  std::size_t gap;
  const void* const* y;
  std::size_t count;
  int shift;
  Value* spare;  // Scratch for `count` constants.
  bool adds;     // Whether to add to the results instead of overwriting them.
};

// The kernels for one arithmetic, word size and instruction set. All equations are modulo q. A
// kernel with a `Prefetch` argument prefetches the caller's next operands while it computes.
struct RowKernels {
  // A forward NTT first splits a whole block into pieces, and then does the remaining stages on one
  // cache-sized chunk at a time. This is the best number of entries for such a piece.
  std::size_t piece;
  bool uses_fractions;  // Whether the forward NTT needs `Prime::fractions`.

  // Returns a residue in [0, q) as a constant.
  Value (*constant)(const Prime&, std::uint64_t residue);

  // These four read and write words. `out` may be an operand.
  void (*add)(const Prime&, const void* x, const void* y, void* out, std::size_t length);
  void (*subtract)(const Prime&, const void* x, const void* y, void* out, std::size_t length);
  void (*add_scalar)(const Prime&, const void* x, std::uint64_t scalar, void* out, Span);
  void (*sum_products)(const Prime&, const Products&, void* out, Prefetch*);

  // Turns words into values of at most q. With a `factor`, which points to a constant, it
  // multiplies by that constant and leaves centred values.
  void (*load)(const Prime&, const void* words, const Value* factor, Value* out,
               std::size_t length);
  // Reduces lazy values to centred ones, in place.
  void (*centre)(const Prime&, Value* row, std::size_t length);
  // Writes a `Sum` as words. `out` may have the same address as one of the sum's rows of values.
  void (*combine)(const Prime&, const Sum&, void* out, Span);

  // out = addend + x * factors[0], for a whole row x of arbitrary int64 numbers. The factors are
  // constants, and factors[1] must be 2^32 factors[0]. `addend` is lazy or null, and `out` is at
  // most q.
  void (*load_integers)(const Prime&, const std::int64_t* x, const Value* factors,
                        const Value* addend, Value* out);

  // The forward NTT is `forward_top` and then `forward`. It takes values of at most 3q, and leaves
  // lazy ones. The inverse NTT is `inverse` and then `inverse_top`. It takes and leaves values of
  // at most q, and omits the division by N. `to` may be `from`.
  void (*forward_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);
  void (*forward)(const Prime&, Value* part, const Stages&, Prefetch*);
  void (*inverse)(const Prime&, Value* part, const Stages&, Prefetch*);
  void (*inverse_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);

  // Writes the weighted sum of the digits to `out`, as values of at most q.
  void (*evaluate)(const Prime&, const Digits&, Value* out, Span, Prefetch*);
  // Turns `row`, which holds values of at most q, into the next mixed-radix digit: the centred
  // residue of row * factor + the weighted sum of the `earlier` digits. For a prime above 2^50, the
  // digit's high part goes to `row + earlier.stride`.
  void (*next_digit)(const Prime&, const Digits& earlier, Value factor, Value* row, Span,
                     Prefetch*);

  // Writes component c of the key product that `KeyRows` defines to out[c].
  void (*key_product)(const Prime&, const KeyRows&, std::size_t length, Form, void* const* out,
                      Prefetch*);
  // A faster `key_product` for a baby step. The digits and `plain[0]` must be centred, the other
  // addends are ignored, and `permutation.moves` must not be null. Component c goes to
  // `out + c * gap`, as values that are reduced far enough for `weighted_sum`.
  void (*baby_step)(const Prime&, const KeyRows&, std::size_t length, Value* out, std::size_t gap,
                    Prefetch*);
  // Writes component c of the sum that `WeightedTerms` defines to out[c], as words.
  void (*weighted_sum)(const Prime&, const WeightedTerms&, Span, void* const* out, Prefetch*);
};

// Each returns the kernels that suit a prime and a word size, on one instruction set.
const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx2_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx512_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& neon_kernels(const Prime&, std::size_t word_bytes);

}  // namespace ringloom
