// The row kernels, written once over a field and a word type. row_kernels.hpp gives their ranges.
#pragma once

#include <type_traits>

#include "isa/double_field.hpp"
#include "isa/integer_field.hpp"
#include "isa/ntt.hpp"
#include "isa/sums.hpp"

namespace ringloom {
namespace {

template <class Word>
struct WordRows {
  using Unsigned = std::make_unsigned_t<Word>;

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

template <class F, class Word>
struct FieldRows {
  using Vec = typename F::Vec;
  static constexpr std::size_t kLanes = F::kLanes;

  static Vec word(const void* row, std::size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  static Work constant(const Prime& p, std::uint64_t residue) { return F(p).constant(residue); }

  static void sum_products(const Prime& p, const Products& terms, void* out, Prefetch* prefetch) {
    (terms.shift ? products<true> : products<false>)(F(p), terms, out, prefetch);
  }

  // Four terms at a time over a block that stays in L1, as a prefetcher follows only so many
  // streams. Four products and the reduced sum so far are at most 3.5 q.
  template <bool Repeats>
  static void products(const F f, const Products s, void* out, Prefetch* prefetch) {
    constexpr std::size_t kBlock = 1024;
    alignas(64) Work partial[kBlock];
    std::size_t block = s.length < kBlock ? s.length : kBlock;
    if (Repeats && block >> s.shift) block = std::size_t{1} << s.shift;
    for (std::size_t start = 0; start < s.length; start += block) {
      for (std::size_t first = 0; first < s.count; first += 4) {
        const std::size_t terms = s.count - first < 4 ? s.count - first : 4;
        const void *x[4] = {}, *y[4] = {};
        Vec weights[4] = {};
        for (std::size_t t = 0; t < terms; ++t) {
          x[t] = s.x[first + t], y[t] = s.y[first + t];
          if (Repeats) weights[t] = F::fill_word(static_cast<const Word*>(y[t])[start >> s.shift]);
        }
        for (std::size_t i = 0; i < block; i += kLanes) {
          Vec sum = first ? F::load(partial + i) : F::zero();
#pragma GCC unroll 4
          for (std::size_t t = 0; t < 4; ++t) {
            if (t >= terms) break;
            const Vec weight = Repeats ? weights[t] : word(y[t], start + i);
            sum = f.add(sum, f.multiply(word(x[t], start + i), weight));
          }
          if (first + terms == s.count) {
            f.to_words(static_cast<Word*>(out) + start + i, sum);
          } else {
            F::store(partial + i, f.reduce(sum));
          }
          if (i % (8 * kLanes) == 0) prefetch->spend(8 * (9 * terms + 6));
        }
      }
    }
  }

  static void load(const Prime& p, const void* words, const Work* factor, Work* out,
                   std::size_t length) {
    const F f(p);
    const Vec scale = F::splat(factor ? *factor : 0);
    for (std::size_t i = 0; i < length; i += kLanes) {
      F::store(out + i, factor ? f.as_factor(f.scale(word(words, i), scale)) : word(words, i));
    }
  }

  static void combine(const Prime& p, const Sum& terms, void* out, Span span) {
    const F f(p);
    const Sum s = terms;
    const Vec scaled_factor = F::splat(s.scaled_factor), words_factor = F::splat(s.words_factor);
    for (std::size_t i = span.begin; i < span.end; i += kLanes) {
      Vec sum = s.plain ? F::load(s.plain + i) : F::zero();
      if (s.scaled) sum = f.add(sum, f.scale(F::load(s.scaled + i), scaled_factor));
      if (s.words) sum = f.add(sum, f.scale(word(s.words, i), words_factor));
      f.to_words(static_cast<Word*>(out) + i, sum);
    }
  }

  static void lift(const Prime& p, const std::int64_t* x, const Work* factors, const Work* addend,
                   Work* out) {
    const F f(p);
    const Vec low = F::splat(factors[0]), high = F::splat(factors[1]);
    for (std::size_t i = 0, n = p.degree; i < n; i += kLanes) {
      const Vec residue = f.lift(x + i, low, high);
      F::store(out + i, f.reduce(addend ? f.add(residue, F::load(addend + i)) : residue));
    }
  }
};

// `Transform` differs from F only in how often its NTT reduces.
template <class F, class Transform, class Word>
constexpr RowKernels kKernels = {
    .constant = FieldRows<F, Word>::constant,
    .add = WordRows<Word>::add,
    .subtract = WordRows<Word>::subtract,
    .add_scalar = WordRows<Word>::add_scalar,
    .sum_products = FieldRows<F, Word>::sum_products,
    .load = FieldRows<F, Word>::load,
    .combine = FieldRows<F, Word>::combine,
    .lift = FieldRows<F, Word>::lift,
    .forward_top = Ntt<Transform, true>::top,
    .forward = Ntt<Transform, true>::stages,
    .inverse = Ntt<Transform, false>::stages,
    .inverse_top = Ntt<Transform, false>::top,
    .evaluate = DigitRows<F>::evaluate,
    .next_digit = DigitRows<F>::next_digit,
    .key_product = SumRows<F, Word>::key_product,
    .weigh = SumRows<F, Word>::weigh,
};

template <class F, class Transform = F>
const RowKernels& kernels_of(std::size_t word_bytes) {
  return word_bytes == 8 ? kKernels<F, Transform, std::int64_t>
                         : kKernels<F, Transform, std::int32_t>;
}

// A block must hold two vectors.
template <class V>
bool suits(const Prime& p) {
  return p.value >> kDoubleBits == 0 && p.degree >= 2 * kBlocks * V::kLanes;
}

template <class V>
const RowKernels& vector_kernels(const Prime& p, std::size_t word_bytes) {
  using Tight = DoubleField<V, true>;
  return p.value >> kNarrowBits ? kernels_of<Tight>(word_bytes)
                                : kernels_of<Tight, DoubleField<V, false>>(word_bytes);
}

}  // namespace
}  // namespace ringloom
