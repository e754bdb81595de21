// The kernels that work on a row or a part of one, as a table that each instruction set fills.
//
// A row is either words (int64 or int32 residues in [0, q), as in tensors) or work: 8-byte lanes in
// the private form of the row's arithmetic. "Lazy" work is any representative below 3q in
// magnitude, or what `forward` leaves. A length is a power of two, and at least N/8 or 32.
#pragma once

#include <cstddef>
#include <cstdint>

#include "prefetch.hpp"

namespace ringloom {

using Work = std::uint64_t;

inline constexpr int kDoubleBits = 50;  // primes below 2^50 compute in doubles
inline constexpr int kNarrowBits = 46;  // and those below 2^46 skip most reductions
inline constexpr int kSmallBits = 24;   // and below 2^24 a whole product fits one double
inline constexpr int kSplitBits = 30;   // a digit of a wider prime is low + 2^30 high

// The first three stages of an NTT split a row into this many independent blocks.
inline constexpr std::size_t kBlocks = 8;

struct Prime {
  std::uint64_t value;
  std::uint64_t inverse;    // 1/q mod 2^64
  std::uint64_t r_squared;  // 2^128 mod q
  std::size_t degree;
  const Work* roots;          // psi^bitreverse(k), as constants
  const Work* inverse_roots;  // psi^-bitreverse(k)
  double reciprocal;          // 1/q
  double bias;                // 1.5 * 2^52 times the power of two above q
  std::size_t room;           // for this many products of q/2 + 1 and q, in one sum of doubles
  // Only for kernels with `takes_fractions`, as isa/offset_field.hpp describes.
  const Work* fractions = nullptr;  // a high and a low part for each of the first N/4 roots
  double offset = 0;
};

struct Span {
  std::size_t begin, end;
};

// The same `width` positions of each of the kBlocks blocks, which are `pitch` apart.
struct Columns {
  Work* first;
  std::size_t pitch, width;
};

// The stages that split part `node` of a row (the whole is 1), which has `size` positions, from
// pieces of `most` to pieces of `least`. That is 1, `most`, or at least 64.
struct Stages {
  std::size_t node, size, most, least;
};

// Entry t of a run, as the places 2 t and 2 t + 1 of its 32-bit halves, which shuffles take.
struct Lane {
  std::uint32_t low, high;
};

// An automorphism, from position `first` of its operand on. It keeps aligned runs together, and has
// only eight ways of ordering a run of 8. Run g goes to run `moves[g] / 8`, in way w = `moves[g] %
// 8`: its entry t goes to `places[w][t]`, and entry t of the result comes from `orders[w][t]`.
struct Turn {
  const std::uint32_t* moves;
  const std::uint32_t (*places)[8];
  const Lane (*orders)[8];
  std::size_t first;
};

// plain + scaled * scaled_factor + words * words_factor. A null row is left out.
struct Sum {
  const Work* plain = nullptr;   // lazy
  const Work* scaled = nullptr;  // at most q
  Work scaled_factor = 0;
  const void* words = nullptr;
  Work words_factor = 0;
};

// Rows of mixed-radix digits, as doubles of at most 2^49 in magnitude, each with a constant weight.
// Each aligned run of `run` products, at most 12, adds up to less than 0.99 * 2^51 q.
struct Digits {
  const Work* rows;
  std::size_t stride;
  const Work* weights;
  std::size_t count, run;
};

// For each component c: plain[c] + addends[c] factor + the sum over j of raised[j] key[c][j].
// Work is lazy, and a null row is left out.
struct KeyRows {
  const Work* const* raised;
  const void* const* key[2];
  std::size_t count;
  const Work* plain[2];
  const void* addends[2];
  std::uint64_t factor;
  Turn turn;  // if it has moves, it moves the result, which then overlaps no operand
};

// Work of at most q, or words.
enum class Form { kWork, kWords };

// The sum over t of x[t][i] y[t][i >> shift], for i below `length`. `shift` is 0, or at least 3.
struct Products {
  const void *const *x, *const *y;
  std::size_t count, length;
  int shift = 0;
};

// The same for two components, where component 1 of each x is `gap` further, and x is centred or
// comes from `baby_step`. `spare` has room for `count` constants.
struct Weighted {
  const Work* const* x;
  std::size_t gap;
  const void* const* y;
  std::size_t count;
  int shift;
  Work* spare;
  bool adds;  // to what the results hold already
};

struct RowKernels {
  std::size_t piece;  // what a block is best split into before its chunks are transformed
  bool takes_fractions;

  // Returns a residue in the form that factors, weights and roots take.
  Work (*constant)(const Prime&, std::uint64_t residue);

  // Words to words. `out` may be an operand.
  void (*add)(const Prime&, const void* x, const void* y, void* out, std::size_t length);
  void (*subtract)(const Prime&, const void* x, const void* y, void* out, std::size_t length);
  void (*add_scalar)(const Prime&, const void* x, std::uint64_t scalar, void* out, Span);
  void (*sum_products)(const Prime&, const Products&, void* out, Prefetch*);

  // Words to work of at most q or, times a `factor`, to centred work.
  void (*load)(const Prime&, const void* words, const Work* factor, Work* out, std::size_t length);
  // Lazy work to centred work, in place.
  void (*centre)(const Prime&, Work* row, std::size_t length);
  // Work to words. `out` may start where a work row of the sum does.
  void (*combine)(const Prime&, const Sum&, void* out, Span);

  // out = addend + x * factors[0] for any int64 x, where factors[1] is 2^32 factors[0]. `addend` is
  // lazy or null, and `out` is at most q.
  void (*lift)(const Prime&, const std::int64_t* x, const Work* factors, const Work* addend,
               Work* out);

  // The NTT is `forward_top` and then `forward`, which together take at most 3 q and leave lazy
  // work. Its inverse takes and leaves at most q, and does not divide by N. `to` may be `from`.
  void (*forward_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);
  void (*forward)(const Prime&, Work* part, const Stages&, Prefetch*);
  void (*inverse)(const Prime&, Work* part, const Stages&, Prefetch*);
  void (*inverse_top)(const Prime&, const Columns& from, const Columns& to, Prefetch*);

  // out = the weighted sum of the digits, at most q.
  void (*evaluate)(const Prime&, const Digits&, Work* out, Span, Prefetch*);
  // Makes a row of at most q into a digit: the centred residue of itself times `factor`, plus the
  // weighted sum of the earlier digits. A wide prime puts its high part one stride further.
  void (*next_digit)(const Prime&, const Digits& earlier, Work factor, Work* row, Span, Prefetch*);

  void (*key_product)(const Prime&, const KeyRows&, std::size_t length, Form, void* const* out,
                      Prefetch*);
  // `key_product` for centred digits, a centred `plain[0]` and no other addend, with a turn. It
  // leaves component c at `out + c gap`, in the form that `weigh` takes.
  void (*baby_step)(const Prime&, const KeyRows&, std::size_t length, Work* out, std::size_t gap,
                    Prefetch*);
  void (*weigh)(const Prime&, const Weighted&, Span, void* const* out, Prefetch*);
};

// Each returns the kernels for a prime, a degree and a word size, on one instruction set.
const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx2_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx512_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& neon_kernels(const Prime&, std::size_t word_bytes);

}  // namespace ringloom
