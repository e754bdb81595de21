// The row kernels, written once over a field and a word type. row_kernels.hpp gives their ranges.
#pragma once

#include <type_traits>

#include "isa/double_field.hpp"
#include "isa/integer_field.hpp"
#include "isa/ntt.hpp"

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

  static void add(const Prime& p, const void* x, const void* y, void* out) {
    fill(p, out, {0, p.degree}, [=](std::size_t i, Unsigned q) { return at(x, i) + at(y, i) - q; });
  }
  static void subtract(const Prime& p, const void* x, const void* y, void* out) {
    fill(p, out, {0, p.degree}, [=](std::size_t i, Unsigned) { return at(x, i) - at(y, i); });
  }
  static void add_scalar(const Prime& p, const void* x, std::uint64_t c, void* out, Span span) {
    fill(p, out, span, [=](std::size_t i, Unsigned q) { return at(x, i) + Unsigned(c) - q; });
  }
};

template <class F, class Word>
struct FieldRows {
  using Vec = typename F::Vec;
  static constexpr std::size_t kLanes = F::kLanes;
  static constexpr int kUnroll = F::kUnroll;

  static constexpr std::size_t kAhead = 512 / sizeof(Word);  // keys come from main memory

  static Vec word(const void* row, std::size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  static Work constant(const Prime& p, std::uint64_t residue) { return F(p).constant(residue); }

  static void sum_products(const Prime& p, const Products& terms, void* out) {
    terms.shift ? products<true>(F(p), terms, out) : products<false>(F(p), terms, out);
  }

  // Four terms at a time over a block that stays in L1, as a prefetcher follows only so many
  // streams. Four products and the reduced sum so far are at most 3.5 q.
  template <bool Repeats>
  static void products(const F f, const Products s, void* out) {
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
        }
      }
    }
  }

  static void load(const Prime& p, const void* words, Work* out) {
    for (std::size_t i = 0, n = p.degree; i < n; i += kLanes) F::store(out + i, word(words, i));
  }

  static void combine(const Prime& p, const Sum& terms, void* out, Span span) {
    terms.sources ? sum<true>(F(p), terms, out, span) : sum<false>(F(p), terms, out, span);
  }

  template <bool Permutes>
  static void sum(const F f, const Sum s, void* out, Span span) {
    const Vec scaled_factor = F::splat(s.scaled_factor), words_factor = F::splat(s.words_factor);
    for (std::size_t to = span.begin; to < span.end; to += kLanes) {
      const std::size_t i = Permutes ? s.sources[to] & (span.end - kLanes) : to;
      Vec sum = s.plain ? F::load(s.plain + i) : F::zero();
      if (s.scaled) sum = f.add(sum, f.scale(F::load(s.scaled + i), scaled_factor));
      if (s.words) sum = f.add(sum, f.scale(word(s.words, i), words_factor));
      f.to_words(static_cast<Word*>(out) + to, Permutes ? F::reorder(sum, s.sources + to) : sum);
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

  static void evaluate(const Prime& p, const Digits& given, Work* out, Span span) {
    const F f(p);
    const Digits digits = given;
    for (std::size_t i = span.begin; i < span.end; i += kUnroll * kLanes) {
      Vec sums[kUnroll];
      f.weigh(digits, i, sums);
      for (int u = 0; u < kUnroll; ++u) F::store(out + i + u * kLanes, sums[u]);
    }
  }

  static void next_digit(const Prime& p, const Digits& given, Work factor, Work* row, Span span) {
    const F f(p);
    const Digits earlier = given;
    for (std::size_t i = span.begin; i < span.end; i += kUnroll * kLanes) {
      Vec sums[kUnroll];
      f.weigh(earlier, i, sums);
      for (int u = 0; u < kUnroll; ++u) {
        Work* at = row + i + u * kLanes;
        f.store_digit(at, earlier.stride, f.add(sums[u], f.scale(F::load(at), F::splat(factor))));
      }
    }
  }

  // A reduced digit times a residue is at most 5q/8, so eight terms and a reduced sum stay below
  // 8q.
  static void key_product(const Prime& p, const KeyRows& given, std::size_t length,
                          Work* const* out) {
    const F f(p);
    const KeyRows rows = given;
    Work *const out0 = out[0], *const out1 = out[1];
    for (std::size_t i = 0; i < length; i += kLanes) {
      Vec sum0 = F::zero(), sum1 = F::zero();
      for (std::size_t j = 0; j < rows.count; ++j) {
        if (j % 8 == 7) sum0 = f.reduce(sum0), sum1 = f.reduce(sum1);
        for (int c = 0; c < 2; ++c)
          __builtin_prefetch(static_cast<const Word*>(rows.key[c][j]) + i + kAhead);
        const Vec digit = f.reduce(F::load(rows.raised[j] + i));
        sum0 = f.add(sum0, f.multiply(digit, word(rows.key[0][j], i)));
        sum1 = f.add(sum1, f.multiply(digit, word(rows.key[1][j], i)));
      }
      F::store(out0 + i, f.reduce(sum0));
      F::store(out1 + i, f.reduce(sum1));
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
    .forward = Ntt<Transform>::forward,
    .inverse = Ntt<Transform>::inverse,
    .evaluate = FieldRows<F, Word>::evaluate,
    .next_digit = FieldRows<F, Word>::next_digit,
    .key_product = FieldRows<F, Word>::key_product,
};

template <class F, class Transform = F>
const RowKernels& kernels_of(std::size_t word_bytes) {
  return word_bytes == 8 ? kKernels<F, Transform, std::int64_t>
                         : kKernels<F, Transform, std::int32_t>;
}

template <class V>
const RowKernels& vector_kernels(const Prime& p, std::size_t word_bytes) {
  using Tight = DoubleField<V, true>;
  if (p.value >> kDoubleBits || p.degree < 8 * V::kLanes) {
    return kernels_of<IntegerField>(word_bytes);
  }
  return p.value >> kNarrowBits ? kernels_of<Tight>(word_bytes)
                                : kernels_of<Tight, DoubleField<V, false>>(word_bytes);
}

}  // namespace
}  // namespace ringloom
