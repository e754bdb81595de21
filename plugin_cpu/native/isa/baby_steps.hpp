// The row kernels of a linear transform, which multiplies the slots by a matrix. row_kernels.hpp
// gives their equations and ranges.
//
// A baby step is one rotation of the input ciphertext, without the mod-down. `baby_step` computes
// it as a key product of the raised digits, followed by an automorphism. `weighted_sum` multiplies
// baby steps by the matrix's encoded diagonals, and adds up the products.
//
// `F` is a field: a class with the arithmetic modulo one prime. double_field.hpp describes its
// accumulators and the forms of a residue: words, values and constants. `Word` is the integer type
// of a word. `prefetch->report_work` is given an estimate of the vector instructions just run,
// which paces the prefetches.
#pragma once

#include "isa/sums.hpp"

namespace ringloom {
namespace {

template <class F, class Word>
class TransformRows {
  using Vec = typename F::Vec;
  using Accumulator = typename F::Accumulator;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kUnroll = F::kInFlight / 4;  // Vectors of each component in one iteration.

 public:
  static void baby_step(const Prime& p, const KeyRows& rows, size_t length, Value* out, size_t gap,
                        Prefetch* prefetch) {
    const auto run = length < kUnroll * kLanes ? step<1, kAnyDigits>
                     : rows.count == 1         ? step<kUnroll, 1>
                     : rows.count == 2         ? step<kUnroll, 2>
                                               : step<kUnroll, kAnyDigits>;
    run(p, rows, length, out, gap, prefetch);
  }

  static void weighted_sum(const Prime& p, const WeightedTerms& terms, Span tile, void* const* out,
                           Prefetch* prefetch) {
    const size_t run = size_t{1} << terms.shift;
    const auto sums = tile.end - tile.begin < kUnroll * kLanes
                          ? (terms.shift ? weighted<1, kRuns> : weighted<1, kWords>)
                      : run >= kUnroll * kLanes ? weighted<kUnroll, kConstants>
                      : terms.shift             ? weighted<kUnroll, kRuns>
                                                : weighted<kUnroll, kWords>;
    sums(p, terms, tile, static_cast<Word*>(out[0]), static_cast<Word*>(out[1]), prefetch);
  }

 private:
  static constexpr size_t kAnyDigits = 0;

  static Vec word(const void* row, size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  // The loop of `baby_step`, on `Unroll` vectors at a time. `Digits` is the number of raised digits
  // if that is fixed at compile time, as 1 or 2. With kAnyDigits the number is `rows.count`.
  // totals[2u + c] is the sum for vector u of ciphertext component c.
  template <int Unroll, size_t Digits>
  static void step(const Prime& p, const KeyRows& rows, size_t length, Value* out, size_t gap,
                   Prefetch* prefetch) {
    const F f(p);
    const size_t digits = Digits == kAnyDigits ? rows.count : Digits, max_terms = F::max_terms(p);
    const bool centres = F::centres_baby_steps(p);
    const Permutation permutation = rows.permutation;
    const Value* const addend = rows.plain[0];
    // With local copies of the pointers, the compiler need not reload them after each store below.
    const Value* raised[2];
    const void* key[2][2];
    for (size_t j = 0; j < Digits; ++j) {
      raised[j] = rows.raised[j], key[0][j] = rows.key[0][j], key[1][j] = rows.key[1][j];
    }
    for (size_t i = 0; i < length; i += Unroll * kLanes) {
      Accumulator totals[2 * Unroll];
#pragma GCC unroll 4
      for (int u = 0; u < Unroll; ++u) {
        totals[2 * u] = f.start(addend ? F::load(addend + i + u * kLanes) : F::zero());
        totals[2 * u + 1] = f.start(F::zero());
      }
#pragma GCC unroll 2
      for (size_t j = 0, used = 0; j < digits; ++j, ++used) {
        if (Digits == kAnyDigits && used == max_terms) {
#pragma GCC unroll 8
          for (Accumulator& total : totals) total = f.start(f.finish_word_sum(total));
          used = 0;
        }
#pragma GCC unroll 4
        for (int u = 0; u < Unroll; ++u) {
          const size_t at = i + u * kLanes;
          const Vec digit = F::load((Digits ? raised[j] : rows.raised[j]) + at);
          F::accumulate(totals[2 * u], digit, word(Digits ? key[0][j] : rows.key[0][j], at));
          F::accumulate(totals[2 * u + 1], digit, word(Digits ? key[1][j] : rows.key[1][j], at));
        }
      }
      Vec sums[2 * Unroll];
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Unroll; ++k) {
        sums[k] = f.finish_word_sum(totals[k]);
        if (centres) sums[k] = f.reduce(sums[k]);
      }
      size_t to[Unroll];
#pragma GCC unroll 4
      for (int u = 0; u < Unroll; ++u) to[u] = i + u * kLanes;
      SumRows<F, Word>::permute(permutation, length, to, sums);
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Unroll; ++k) F::store(out + k % 2 * gap + to[k / 2], sums[k]);
      prefetch->report_work(Unroll * (12 * digits + 16));
    }
  }

  // How a diagonal is read. A diagonal stores one word for each 2^shift adjacent entries of a row,
  // where `shift` is `WeightedTerms::shift`.
  // - kWords: `shift` is 0, so each entry has its own word.
  // - kRuns: all the entries of a vector share a word, which is copied to every lane.
  // - kConstants: all kUnroll vectors of an iteration share a word. The word is then used often
  //   enough to be worth converting to a constant, which can save work in reducing the sums.
  enum Weights { kWords, kRuns, kConstants };

  // The loop of `weighted_sum`, on the entries in `tile`, `Unroll` vectors at a time.
  // results[2u + c] is the sum for vector u of ciphertext component c.
  template <int Unroll, Weights Kind>
  static void weighted(const Prime& p, const WeightedTerms& given, Span tile, Word* out0,
                       Word* out1, Prefetch* prefetch) {
    const F f(p);
    const WeightedTerms terms = given;
    const size_t max_terms = F::max_weighted_terms(p, Kind == kConstants);
    const auto finish = [&](const Accumulator& total) {
      return Kind == kConstants ? f.finish_constant_sum(total) : f.finish_word_sum(total);
    };
    const auto entry = [&](size_t t, size_t at) {
      return static_cast<const Word*>(terms.y[t]) + (at >> terms.shift);
    };
    for (size_t i = 0; i < tile.end - tile.begin; i += Unroll * kLanes) {
      const size_t at = tile.begin + i;
      if (Kind == kConstants && (i == 0 || at >> terms.shift << terms.shift == at)) {
        for (size_t t = 0; t < terms.count; ++t) terms.spare[t] = f.constant(*entry(t, at));
      }
      Vec results[2 * Unroll] = {};
      if (terms.adds) {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Unroll; ++k)
          results[k] = word(k % 2 ? out1 : out0, at + k / 2 * kLanes);
      }
      for (size_t t = 0; t < terms.count;) {
        Accumulator totals[2 * Unroll];
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Unroll; ++k) totals[k] = f.start(results[k]);
        const size_t end = t + max_terms < terms.count ? t + max_terms : terms.count;
        for (; t < end; ++t) {
#pragma GCC unroll 4
          for (int u = 0; u < Unroll; ++u) {
            const Vec weight = Kind == kConstants ? F::splat(terms.spare[t])
                               : Kind == kRuns    ? F::fill_word(*entry(t, at + u * kLanes))
                                                  : word(terms.y[t], at + u * kLanes);
            const Value* const x = terms.x[t] + at + u * kLanes;
            F::accumulate(totals[2 * u], F::load(x), weight);
            F::accumulate(totals[2 * u + 1], F::load(x + terms.gap), weight);
          }
        }
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Unroll; ++k) results[k] = finish(totals[k]);
      }
      prefetch->report_work(Unroll * (8 * terms.count + 24));
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Unroll; ++k) {
        f.to_words((k % 2 ? out1 : out0) + at + k / 2 * kLanes, results[k]);
      }
    }
  }
};

}  // namespace
}  // namespace ringloom
