// The row kernels that work entry by entry, and the `RowKernels` tables that gather all row
// kernels. row_kernels.hpp gives each kernel's equation and ranges.
//
// Each kernel is written once, as a template. `F` is a field: a class with the arithmetic modulo
// one prime q (see double_field.hpp). `Word` is the int32 or int64 type of a word, which is a
// residue in [0, q) as a tensor stores it. A value is a residue in the form that F computes on.
#pragma once

#include <type_traits>

#include "isa/baby_steps.hpp"
#include "isa/double_field.hpp"
#include "isa/integer_field.hpp"
#include "isa/ntt.hpp"
#include "isa/offset_field.hpp"
#include "isa/small_field.hpp"
#include "isa/sums.hpp"

namespace ringloom {
namespace {

// Addition and subtraction, which work directly on words and need no field.
template <class Word>
struct WordRows {
  using Unsigned = std::make_unsigned_t<Word>;

  // For each i in `span`, sets out[i] to `in_minus_q_to_q(i, q)`, plus q if that is negative. The
  // function must return a number in [-q, q), in two's complement.
  template <class Function>
  static void fill(const Prime& p, void* out, Span span, Function in_minus_q_to_q) {
    const auto q = static_cast<Unsigned>(p.value);
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
    for (std::size_t i = span.begin; i < span.end; ++i) {
      const Unsigned x = in_minus_q_to_q(i, q);
      static_cast<Unsigned*>(out)[i] = x + (q & -static_cast<Unsigned>(static_cast<Word>(x) < 0));
    }
  }
  static Unsigned at(const void* row, std::size_t i) {
    return static_cast<const Unsigned*>(row)[i];
  }

  static void add(const Prime& p, const void* x, const void* y, void* out, std::size_t n) {
    fill(p, out, {0, n}, [=](std::size_t i, Unsigned q) { return at(x, i) + at(y, i) - q; });
  }
  static void subtract(const Prime& p, const void* x, const void* y, void* out, std::size_t n) {
    fill(p, out, {0, n}, [=](std::size_t i, Unsigned) { return at(x, i) - at(y, i); });
  }
  static void add_scalar(const Prime& p, const void* x, std::uint64_t c, void* out, Span span) {
    fill(p, out, span, [=](std::size_t i, Unsigned q) { return at(x, i) + Unsigned(c) - q; });
  }
};

// The entrywise kernels that need the arithmetic of a field F.
template <class F, class Word>
struct FieldRows {
  using Vec = typename F::Vec;
  static constexpr std::size_t kLanes = F::kLanes;

  static Vec word(const void* row, std::size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  static Value constant(const Prime& p, std::uint64_t residue) { return F(p).constant(residue); }

  // Adds four products at a time, because the hardware prefetcher can follow only a few rows at
  // once. It works on spans of at most kBlock entries, so that the partial sums stay in L1. If
  // `s.shift` is not 0, one word of y stands for 2^shift entries, and each span lies within such a
  // group.
  static void sum_products(const Prime& p, const Products& s, void* out, Prefetch* prefetch) {
    constexpr std::size_t kBlock = 1024;
    alignas(64) Word partial[kBlock];
    std::size_t block = s.length < kBlock ? s.length : kBlock;
    if (s.shift && block >> s.shift) block = std::size_t{1} << s.shift;
    const auto& kernels = s.shift ? kProducts<true> : kProducts<false>;
    for (Span span{0, block}; span.end <= s.length; span = {span.end, span.end + block}) {
      for (std::size_t t = 0; t < s.count; t += 4) {
        const std::size_t left = s.count - t;
        const Products some{s.x + t, s.y + t, left < 4 ? left : 4, s.length, s.shift};
        Word* const sum = left > 4 ? partial : static_cast<Word*>(out) + span.begin;
        kernels[some.count - 1](p, some, span, t ? partial : nullptr, sum, prefetch);
      }
    }
  }

  // out = earlier + the sum over t < Count of x[t] * y[t], on `span`. `out` and `earlier` point to
  // the span's first entry, and `earlier` may be null. `Repeats` says that each y[t] has the same
  // word throughout the span.
  //
  // `F::max_terms` is how many products can be added before a reduction, if one factor of each is
  // at most about q/2. Here both factors are words, so each product counts twice. `max_terms` is at
  // least 4 and `Count` is at most 4, so one extra reduction, after two products, is always enough.
  template <bool Repeats, int Count>
  static void products(const Prime& p, const Products& s, Span span, const Word* earlier, Word* out,
                       Prefetch* prefetch) {
    const F f(p);
    const bool reduces_midway = F::max_terms(p) < 2 * Count;
    const Word *x[Count], *y[Count];
    Vec weights[Count];
    for (int t = 0; t < Count; ++t) {
      x[t] = static_cast<const Word*>(s.x[t]) + span.begin;
      y[t] = static_cast<const Word*>(s.y[t]) + (span.begin >> s.shift);
      weights[t] = F::fill_word(*y[t]);
    }
    for (std::size_t i = 0; i < span.end - span.begin; i += kLanes) {
      const auto weight = [&](int t) { return Repeats ? weights[t] : word(y[t], i); };
      if (Count == 1 && !earlier) {
        f.to_words(out + i, f.multiply(word(x[0], i), weight(0)));
      } else {
        auto total = f.start(earlier ? word(earlier, i) : F::zero());
#pragma GCC unroll 4
        for (int t = 0; t < Count; ++t) {
          if (t == 2 && reduces_midway) total = f.start(f.finish_word_sum(total));
          F::accumulate(total, word(x[t], i), weight(t));
        }
        f.to_words(out + i, f.finish_word_sum(total));
      }
      prefetch->report_work(8 * Count + 8);
    }
  }
  template <bool Repeats>
  static constexpr decltype(&products<true, 1>) kProducts[] = {
      products<Repeats, 1>, products<Repeats, 2>, products<Repeats, 3>, products<Repeats, 4>};

  static void load(const Prime& p, const void* words, const Value* factor, Value* out,
                   std::size_t length) {
    const F f(p);
    const Vec scale = F::splat(factor ? *factor : 0);
    for (std::size_t i = 0; i < length; i += kLanes) {
      F::store(out + i, factor ? f.reduce(f.scale(word(words, i), scale)) : word(words, i));
    }
  }

  static void centre(const Prime& p, Value* row, std::size_t length) {
    const F f(p);
    for (std::size_t i = 0; i < length; i += kLanes) F::store(row + i, f.reduce(F::load(row + i)));
  }

  static void combine(const Prime& p, const Sum& terms, void* out, Span span) {
    const F f(p);
    const Sum s = terms;
    const Vec scaled_factor = F::splat(s.scaled_factor), words_factor = F::splat(s.words_factor);
    for (std::size_t i = span.begin; i < span.end; i += kLanes) {
      Vec sum = s.plain ? F::load(s.plain + i) : F::zero();
      if (s.scaled) sum = f.add(sum, f.scale(F::load(s.scaled + i), scaled_factor));
      if (s.words) sum = f.add(sum, f.scale(word(s.words, i), words_factor));
      f.to_words(static_cast<Word*>(out) + i, f.reduce(sum));
    }
  }

  static void load_integers(const Prime& p, const std::int64_t* x, const Value* factors,
                            const Value* addend, Value* out) {
    const F f(p);
    const Vec low = F::splat(factors[0]), high = F::splat(factors[1]);
    for (std::size_t i = 0, n = p.degree; i < n; i += kLanes) {
      const Vec residue = f.load_integers(x + i, low, high);
      F::store(out + i, f.reduce(addend ? f.add(residue, F::load(addend + i)) : residue));
    }
  }
};

// The table of kernels. `Transform` is the field of the NTT, `Sums` is the field of key products
// and linear transforms, and F is the field of the other kernels. `Transform` and `Sums` may be
// faster fields for smaller primes, but must store values and constants in the same form as F.
template <class F, class Transform, class Sums, class Word>
constexpr RowKernels kKernels = {
    .piece = Ntt<Transform, true>::kPiece,
    .uses_fractions = Transform::kOffsets,
    .constant = FieldRows<F, Word>::constant,
    .add = WordRows<Word>::add,
    .subtract = WordRows<Word>::subtract,
    .add_scalar = WordRows<Word>::add_scalar,
    .sum_products = FieldRows<F, Word>::sum_products,
    .load = FieldRows<F, Word>::load,
    .centre = FieldRows<F, Word>::centre,
    .combine = FieldRows<F, Word>::combine,
    .load_integers = FieldRows<F, Word>::load_integers,
    .forward_top = Ntt<Transform, true>::top,
    .forward = Ntt<Transform, true>::stages,
    .inverse = Ntt<Transform, false>::stages,
    .inverse_top = Ntt<Transform, false>::top,
    .evaluate = DigitRows<F>::evaluate,
    .next_digit = DigitRows<F>::next_digit,
    .key_product = SumRows<Sums, Word>::key_product,
    .baby_step = TransformRows<Sums, Word>::baby_step,
    .weighted_sum = TransformRows<Sums, Word>::weighted_sum,
};

template <class F, class Transform = F>
const RowKernels& kernels_of(std::size_t word_bytes) {
  return word_bytes == 8 ? kKernels<F, Transform, F, std::int64_t>
                         : kKernels<F, Transform, F, std::int32_t>;
}

// Returns whether `vector_kernels<V>` can serve this prime and ring. The prime must be below 2^50,
// and a block (one of the kBlocks equal parts of a row) must hold at least two vectors.
template <class V>
bool fits_vector_kernels(const Prime& p) {
  return p.value >> kDoubleBits == 0 && p.degree >= 2 * kBlocks * V::kLanes;
}

// Returns the fastest kernels for a prime of this size. `V` has the vector operations of one
// instruction set (see avx512.cpp).
template <class V>
const RowKernels& vector_kernels(const Prime& p, std::size_t word_bytes) {
  using Tight = DoubleField<V, true>;
  using Small = SmallField<V>;
  // OffsetField has proved faster only on AVX2, which is the instruction set with 16 registers.
  using Narrow = std::conditional_t<V::kRegisters == 16, OffsetField<V>, DoubleField<V, false>>;
  // Parameters with 4-byte words seldom have a prime below 2^24, so SmallField is compiled only for
  // 8-byte words.
  if (p.value >> kSmallBits == 0 && word_bytes == 8)
    return kKernels<Tight, Small, Small, std::int64_t>;
  return p.value >> kNarrowBits ? kernels_of<Tight>(word_bytes)
                                : kernels_of<Tight, Narrow>(word_bytes);
}

}  // namespace
}  // namespace ringloom
