// The interface between the engine's operations and its instruction sets. Start reading here.
//
// A row (or limb) holds the N residues of one polynomial modulo one prime q, which are the row's
// entries. A row kernel computes on a row or on a part of one. Each instruction set in isa/ fills
// `RowKernels` tables, and all the code outside that folder calls row kernels through such a table.
//
// A table uses one of two kinds of arithmetic: vectors of doubles, or Montgomery products of 64-bit
// integers. A residue has one of three forms:
// - A word is an int64 or int32 in [0, q), as in tensors. A row of words is passed as `void*`.
// - A value is the 8-byte form in which kernels compute: the bits of a double that holds a signed
//   integer, or an integer in [0, q) under Montgomery arithmetic.
// - A constant is a factor, weight or root that `RowKernels::constant` has prepared for multiplying
//   values by.
//
// Arithmetic in doubles puts off reduction where possible, so each kernel states the range of the
// values that it takes and leaves. A Montgomery value is always reduced, and is accepted for each
// of these three ranges:
// - "Centred" means at most q/2 + 1 in magnitude.
// - "At most q" means from -q to q.
// - "Lazy" means below 3q in magnitude or, for the result of a forward NTT, below 13q.
//
// "Digit" has two meanings. A raised digit is one of a key switch's digits after the mod-up. A
// mixed-radix digit is one of the d_j in x = d_0 + q_0 (d_1 + q_1 (...)), the form in which a base
// conversion holds a coefficient x modulo the primes q_0, q_1, ... (see conversion.hpp).
//
// The number of entries in a kernel's call must be a power of two, and at least min(N/8, 32).
#pragma once

#include <cstddef>
#include <cstdint>

#include "prefetch.hpp"

namespace ringloom {

// Holds a value or a constant, as defined above.
using Value = std::uint64_t;

// The size of a prime selects its arithmetic. Only a prime below 2^50 can compute in doubles.
inline constexpr int kDoubleBits = 50;
// For a prime below 2^46, doubles have room enough for an NTT to skip most reductions.
inline constexpr int kNarrowBits = 46;
// For a prime below 2^24, one double holds the product of a value and a constant exactly.
inline constexpr int kSmallBits = 24;
// A mixed-radix digit is stored in a double. For a prime above 2^50 it takes two doubles, and
// equals low + 2^30 * high.
inline constexpr int kSplitBits = 30;

// The first three stages of a forward NTT, called its top, split a row into this many blocks. The
// remaining stages transform each block independently of the others.
inline constexpr std::size_t kBlocks = 8;

// A prime q, with the precomputed numbers that the kernels need. psi is the root of unity of
// order 2N modulo q that the NTT uses.
struct Prime {
  std::uint64_t value;         // q
  std::uint64_t inverse;       // 1/q mod 2^64
  std::uint64_t r_squared;     // 2^128 mod q
  std::size_t degree;          // N
  const Value* roots;          // Entry k is psi^bitreverse(k), as a constant.
  const Value* inverse_roots;  // Entry k is psi^-bitreverse(k), as a constant.
  double reciprocal;           // 1/q as a real number
  // The next two fields serve `Accumulator` in isa/double_field.hpp, an unreduced sum of products.
  double bias;            // The sum starts at this: 1.5 * 2^52 * the next power of two above q.
  std::size_t max_terms;  // How many products of a centred value and a word the sum can hold.
  // The last two fields are set only if `RowKernels::uses_fractions`. See isa/offset_field.hpp.
  const Value* fractions = nullptr;  // 1 + w/q as two doubles, for the first N/4 `roots` w.
  double offset = 0;                 // The multiple of q that is nearest to 1.5 * 2^52.
};

// The indices [begin, end).
struct Span {
  std::size_t begin, end;
};

// The same `width` adjacent positions in each of a row's kBlocks blocks. The values of block b
// start at `first + b * pitch`. A column is one position in all the blocks, and the top of an NTT
// transforms each column independently of the others.
struct Columns {
  Value* first;
  std::size_t pitch, width;
};

// A range of NTT stages on one part of a row.
//
// Each forward stage halves the parts of a row, so the parts form a binary tree: the whole row is
// node 1, and a stage splits node n into nodes 2n and 2n + 1. The part to transform is `node`, and
// has `size` entries. A forward NTT finds it already split into pieces of `from_size` entries, and
// splits those further, into pieces of `to_size`. An inverse NTT undoes the same stages. `to_size`
// must be 1, `from_size`, or at least 64.
struct Stages {
  std::size_t node, size, from_size, to_size;
};

// The index t of a vector's 64-bit lane, in the form that shuffle instructions take: `low` = 2t and
// `high` = 2t + 1 are the indices of the lane's 32-bit halves.
struct LaneIndex {
  std::uint32_t low, high;
};

// An automorphism in the NTT domain, as the tables with which a kernel permutes its result.
//
// Call the 8 entries from position 8g of a row its run g. The automorphism moves each run to some
// run, and reorders its entries by one of only eight patterns. Run g goes to run `moves[g] / 8`
// with the pattern w = `moves[g] % 8`. Entry t of the old run becomes entry `places[w][t]` of the
// new one. Conversely, entry t of the new run comes from the entry that `orders[w][t]` indexes.
struct Permutation {
  const std::uint32_t* moves;
  const std::uint32_t (*places)[8];
  const LaneIndex (*orders)[8];
  std::size_t first;  // The position in the row at which the kernel's operands start.
};

// The operands of `combine`, which computes plain + scaled * scaled_factor + words * words_factor.
// The factors are constants. A term whose row is null is left out.
struct Sum {
  const Value* plain = nullptr;   // Lazy values, which are added with no factor.
  const Value* scaled = nullptr;  // Values of at most q.
  Value scaled_factor = 0;
  const void* words = nullptr;
  Value words_factor = 0;
};

// A weighted sum of mixed-radix digits, whose entry i is
//
//   the sum over j < count of rows[j * stride + i] * weights[j].
//
// The digits are doubles of at most 2^49 in magnitude, even under Montgomery arithmetic, and the
// weights are constants. The sum is reduced after every `run` terms. So that it cannot overflow in
// between, `run` must be at most 12, and the magnitudes of the products between two reductions must
// add up to less than 0.99 * 2^51 * q.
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
// `raised[j]`, which is a row of raised digit j, and `plain[c]` hold lazy values. `key[c][j]` and
// `addends[c]` hold words, and `factor` is a residue in [0, q). A null `plain[c]` or `addends[c]`
// is left out.
struct KeyRows {
  const Value* const* raised;
  const void* const* key[2];
  std::size_t count;
  const Value* plain[2];
  const void* addends[2];
  std::uint64_t factor;
  // Unless its `moves` is null, this automorphism is applied to the result. The kernel's `out` must
  // then point to the part of the row that the entries move to, and must overlap no operand.
  Permutation permutation;
};

// The form of a key product's result: values of at most q, or words.
enum class Form { kValues, kWords };

// The operands of the sum over t < count of x[t][i] * y[t][i >> shift], for each i < length. All
// rows hold words. `shift` is 0 if the y[t] are full rows. Otherwise it is at least 3, and the y[t]
// are compact rows, in which each word stands for 2^shift adjacent entries that are equal.
struct Products {
  const void *const *x, *const *y;
  std::size_t count, length;
  int shift = 0;
};

// The terms of an inner sum of a baby-step giant-step matrix product. Entry i of its component c is
//
//   the sum over t < count of x[t][c * gap + i] * y[t][i >> shift].
//
// Each x[t] is a baby step, which is one rotation of the input ciphertext, with its two components
// `gap` values apart. It holds centred values, or the output of the kernel `baby_step`. Each y[t]
// is a diagonal of the matrix, as a row of words. `shift` has the same meaning as in `Products`.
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
  // The best number of entries at which to divide the NTT stages of a block between two calls. One
  // call splits the whole block into pieces of this size. The remaining stages stay within a piece,
  // so they can run on one cache-sized chunk of the block at a time.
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
  // Writes a `Sum` as words. `out` may have the same address as `Sum::plain` or `Sum::scaled`.
  void (*combine)(const Prime&, const Sum&, void* out, Span);

  // out = addend + x * factors[0], for a whole row x of arbitrary int64 numbers. The factors are
  // constants, and factors[1] must be 2^32 * factors[0]. `addend` is a row of lazy values or null,
  // and `out` receives values of at most q.
  void (*load_integers)(const Prime&, const std::int64_t* x, const Value* factors,
                        const Value* addend, Value* out);

  // The forward NTT is `forward_top` and then `forward`. It takes values of at most 3q, and leaves
  // lazy ones. The inverse NTT is `inverse` and then `inverse_top`. It takes and leaves values of
  // at most q, and omits the division by N. A top reads `from` and writes `to`, which may be the
  // same columns. The other two kernels work in place.
  void (*forward_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);
  void (*forward)(const Prime&, Value* part, const Stages&, Prefetch*);
  void (*inverse)(const Prime&, Value* part, const Stages&, Prefetch*);
  void (*inverse_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);

  // Writes the sum that `Digits` defines to `out`, as values of at most q.
  void (*evaluate)(const Prime&, const Digits&, Value* out, Span, Prefetch*);
  // Computes one mixed-radix digit of a base conversion from the `earlier` digits. It replaces
  // `row`, which holds values of at most q, by the centred residues of row * factor + the sum that
  // `earlier` defines. `factor` is a constant. For a prime above 2^50, `row` receives only the
  // digit's low part (see kSplitBits), and the high part goes to `row + earlier.stride`.
  void (*next_digit)(const Prime&, const Digits& earlier, Value factor, Value* row, Span,
                     Prefetch*);

  // Writes component c of the key product that `KeyRows` defines to out[c].
  void (*key_product)(const Prime&, const KeyRows&, std::size_t length, Form, void* const* out,
                      Prefetch*);
  // A faster `key_product` for a baby step. `raised` must be centred, and so must `plain[0]` unless
  // it is null. `plain[1]` and `addends` are ignored, and `permutation.moves` must not be null.
  // Component c goes to `out + c * gap`, as values that are reduced far enough for `weighted_sum`.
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
