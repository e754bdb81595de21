// The kernels that work on one row, as a table that each instruction set fills.
//
// A row is either words (int64 or int32 residues in [0, q), as in tensors) or work: 8-byte lanes in
// the private form of the row's arithmetic. "Lazy" work is any representative below 3q in
// magnitude, or what `forward` leaves.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ringloom {

using Work = std::uint64_t;

inline constexpr int kDoubleBits = 50;  // primes below 2^50 compute in doubles
inline constexpr int kNarrowBits = 46;  // and those below 2^46 skip most reductions
inline constexpr int kSplitBits = 30;   // a digit of a wider prime is low + 2^30 high

struct Prime {
  std::uint64_t value;
  std::uint64_t inverse;    // 1/q mod 2^64
  std::uint64_t r_squared;  // 2^128 mod q
  std::size_t degree;
  const Work* roots;          // psi^bitreverse(k), as constants
  const Work* inverse_roots;  // psi^-bitreverse(k)
};

// Positions in a row. Both ends are multiples of 32, or of half the row.
struct Span {
  std::size_t begin, end;
};

// plain + scaled * scaled_factor + words * words_factor. A null row is left out.
struct Sum {
  const Work* plain = nullptr;   // lazy
  const Work* scaled = nullptr;  // at most q
  Work scaled_factor = 0;
  const void* words = nullptr;
  Work words_factor = 0;
  // If given, entry i of the result is entry sources[i] mod the span's end of that sum. They keep
  // aligned blocks together, and the result overlaps no operand.
  const std::uint32_t* sources = nullptr;
};

// Rows of mixed-radix digits, as doubles of at most 2^49 in magnitude, each with a constant weight.
struct Digits {
  const Work* rows;
  std::size_t stride;
  const Work* weights;
  std::size_t count;
};

// One row of each raised digit (lazy), and of both halves of the key's digits (words).
struct KeyRows {
  const Work* const* raised;
  const void* const* key[2];
  std::size_t count;
};

// The sum over t of x[t][i] y[t][i >> shift], for i below `length`. `shift` is 0, or at least 3.
struct Products {
  const void *const *x, *const *y;
  std::size_t count, length;
  int shift = 0;
};

struct RowKernels {
  // Returns a residue in the form that factors, weights and roots take.
  Work (*constant)(const Prime&, std::uint64_t residue);

  // Words to words. `out` may be an operand.
  void (*add)(const Prime&, const void* x, const void* y, void* out);
  void (*subtract)(const Prime&, const void* x, const void* y, void* out);
  void (*add_scalar)(const Prime&, const void* x, std::uint64_t scalar, void* out, Span);
  void (*sum_products)(const Prime&, const Products&, void* out);

  // Words to work of at most q, and back. `out` may start where a work row of the sum does.
  void (*load)(const Prime&, const void* words, Work* out);
  void (*combine)(const Prime&, const Sum&, void* out, Span);

  // out = addend + x * factors[0] for any int64 x, where factors[1] is 2^32 factors[0]. `addend` is
  // lazy or null, and `out` is at most q.
  void (*lift)(const Prime&, const std::int64_t* x, const Work* factors, const Work* addend,
               Work* out);

  // In place. `forward` takes and leaves lazy work. `inverse` takes and leaves at most q, and does
  // not divide by N.
  void (*forward)(const Prime&, Work* row);
  void (*inverse)(const Prime&, Work* row);

  // out = the weighted sum of the digits, at most q.
  void (*evaluate)(const Prime&, const Digits&, Work* out, Span);
  // row = the centred residue of row * factor + the weighted sum of the earlier digits, as a
  // digit. A prime of more than kDoubleBits puts its high part one stride further.
  void (*next_digit)(const Prime&, const Digits& earlier, Work factor, Work* row, Span);

  // out[c] = the sum over j of raised[j] * key[c][j], at most q.
  void (*key_product)(const Prime&, const KeyRows&, std::size_t length, Work* const* out);
};

// Each returns the kernels for a prime, a degree and a word size, on one instruction set.
const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx2_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& avx512_kernels(const Prime&, std::size_t word_bytes);
const RowKernels& neon_kernels(const Prime&, std::size_t word_bytes);

}  // namespace ringloom
