// The row kernels of a linear transform: its baby steps, and their sums weighted by diagonals.
#pragma once

#include "isa/sums.hpp"

namespace ringloom {
namespace {

template <class F, class Word>
class TransformRows {
  using Vec = typename F::Vec;
  using Total = typename F::Total;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kWays = F::kInFlight / 4;  // vectors of each component in flight

 public:
  static void baby_step(const Prime& p, const KeyRows& rows, size_t length, Work* out, size_t gap,
                        Prefetch* prefetch) {
    const auto run = length < kWays * kLanes ? step<1, kAnyDigits>
                     : rows.count == 1       ? step<kWays, 1>
                     : rows.count == 2       ? step<kWays, 2>
                                             : step<kWays, kAnyDigits>;
    run(p, rows, length, out, gap, prefetch);
  }

  static void weigh(const Prime& p, const Weighted& terms, Span tile, void* const* out,
                    Prefetch* prefetch) {
    const size_t run = size_t{1} << terms.shift;
    const auto sums = tile.end - tile.begin < kWays * kLanes
                          ? (terms.shift ? weighted<1, kRuns> : weighted<1, kWords>)
                      : run >= kWays * kLanes ? weighted<kWays, kConstants>
                      : terms.shift           ? weighted<kWays, kRuns>
                                              : weighted<kWays, kWords>;
    sums(p, terms, tile, static_cast<Word*>(out[0]), static_cast<Word*>(out[1]), prefetch);
  }

 private:
  static constexpr size_t kAnyDigits = 0;

  static Vec word(const void* row, size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  template <int Ways, size_t Digits>
  static void step(const Prime& p, const KeyRows& rows, size_t length, Work* out, size_t gap,
                   Prefetch* prefetch) {
    const F f(p);
    const size_t digits = Digits == kAnyDigits ? rows.count : Digits, room = F::room(p);
    const bool centres = F::centres_factors(p);
    const Turn turn = rows.turn;
    const Work* const addend = rows.plain[0];
    // Copies of the first pointers, which the stores below cannot be suspected of changing.
    const Work* raised[2];
    const void* key[2][2];
    for (size_t j = 0; j < Digits; ++j) {
      raised[j] = rows.raised[j], key[0][j] = rows.key[0][j], key[1][j] = rows.key[1][j];
    }
    for (size_t i = 0; i < length; i += Ways * kLanes) {
      Total totals[2 * Ways];
#pragma GCC unroll 4
      for (int u = 0; u < Ways; ++u) {
        totals[2 * u] = f.start(addend ? F::load(addend + i + u * kLanes) : F::zero());
        totals[2 * u + 1] = f.start(F::zero());
      }
#pragma GCC unroll 2
      for (size_t j = 0, used = 0; j < digits; ++j, ++used) {
        if (Digits == kAnyDigits && used == room) {
#pragma GCC unroll 8
          for (Total& total : totals) total = f.start(f.of_words(total));
          used = 0;
        }
#pragma GCC unroll 4
        for (int u = 0; u < Ways; ++u) {
          const size_t at = i + u * kLanes;
          const Vec digit = F::load((Digits ? raised[j] : rows.raised[j]) + at);
          F::accumulate(totals[2 * u], digit, word(Digits ? key[0][j] : rows.key[0][j], at));
          F::accumulate(totals[2 * u + 1], digit, word(Digits ? key[1][j] : rows.key[1][j], at));
        }
      }
      Vec sums[2 * Ways];
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Ways; ++k) {
        sums[k] = f.of_words(totals[k]);
        if (centres) sums[k] = f.reduce(sums[k]);
      }
      size_t to[Ways];
#pragma GCC unroll 4
      for (int u = 0; u < Ways; ++u) to[u] = i + u * kLanes;
      SumRows<F, Word>::move(turn, length, to, sums);
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Ways; ++k) F::store(out + k % 2 * gap + to[k / 2], sums[k]);
      prefetch->spend(Ways * (12 * digits + 16));
    }
  }

  // A weight is a word for each entry or for each vector, or a constant for a longer run.
  enum Weights { kWords, kRuns, kConstants };

  template <int Ways, Weights Kind>
  static void weighted(const Prime& p, const Weighted& given, Span tile, Word* out0, Word* out1,
                       Prefetch* prefetch) {
    const F f(p);
    const Weighted terms = given;
    const size_t room = F::room_for_factors(p, Kind == kConstants);
    const auto finish = [&](const Total& total) {
      return Kind == kConstants ? f.of_constants(total) : f.of_words(total);
    };
    const auto entry = [&](size_t t, size_t at) {
      return static_cast<const Word*>(terms.y[t]) + (at >> terms.shift);
    };
    for (size_t i = 0; i < tile.end - tile.begin; i += Ways * kLanes) {
      const size_t at = tile.begin + i;
      if (Kind == kConstants && (i == 0 || at >> terms.shift << terms.shift == at)) {
        for (size_t t = 0; t < terms.count; ++t) terms.spare[t] = f.constant(*entry(t, at));
      }
      Vec results[2 * Ways] = {};
      if (terms.adds) {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Ways; ++k)
          results[k] = word(k % 2 ? out1 : out0, at + k / 2 * kLanes);
      }
      for (size_t t = 0; t < terms.count;) {
        Total totals[2 * Ways];
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Ways; ++k) totals[k] = f.start(results[k]);
        const size_t end = t + room < terms.count ? t + room : terms.count;
        for (; t < end; ++t) {
#pragma GCC unroll 4
          for (int u = 0; u < Ways; ++u) {
            const Vec weight = Kind == kConstants ? F::splat(terms.spare[t])
                               : Kind == kRuns    ? F::fill_word(*entry(t, at + u * kLanes))
                                                  : word(terms.y[t], at + u * kLanes);
            const Work* const x = terms.x[t] + at + u * kLanes;
            F::accumulate(totals[2 * u], F::load(x), weight);
            F::accumulate(totals[2 * u + 1], F::load(x + terms.gap), weight);
          }
        }
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Ways; ++k) results[k] = finish(totals[k]);
      }
      prefetch->spend(Ways * (8 * terms.count + 24));
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Ways; ++k) {
        f.to_words((k % 2 ? out1 : out0) + at + k / 2 * kLanes, results[k]);
      }
    }
  }
};

}  // namespace
}  // namespace ringloom
