// The row kernels that add up products before they reduce. row_kernels.hpp gives their ranges.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

// Base conversion, which is the same for both word sizes.
template <class F>
struct DigitRows {
  using Vec = typename F::Vec;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kWays = F::kInFlight / 2;

  static void evaluate(const Prime& p, const Digits& digits, Work* out, Span span,
                       Prefetch* prefetch) {
    const F f(p);
    const auto store = [=](size_t i, Vec sum) { F::store(out + i, sum); };
    if (digits.count != 1) return sums(f, digits, span, prefetch, store);
    const Vec weight = F::splat(digits.weights[0]);
    const Work* const row = digits.rows;
    for (size_t i = span.begin; i < span.end; i += kLanes) {
      store(i, f.scale(F::load_digit(row + i), weight));
      prefetch->spend(6);
    }
  }

  static void next_digit(const Prime& p, const Digits& earlier, Work factor, Work* row, Span span,
                         Prefetch* prefetch) {
    const F f(p);
    const size_t stride = earlier.stride;
    sums(f, earlier, span, prefetch, [=](size_t i, Vec sum) {
      f.store_digit(row + i, stride, f.add(sum, f.scale(F::load(row + i), F::splat(factor))));
    });
  }

 private:
  template <class Use>
  [[gnu::always_inline]] static void sums(const F f, const Digits digits, Span span,
                                          Prefetch* prefetch, Use use) {
    for (size_t i = span.begin; i < span.end; i += kWays * kLanes) {
      Vec results[kWays] = {};
      for (size_t j = 0; j < digits.count;) {
        typename F::Total totals[kWays];
#pragma GCC unroll 8
        for (int u = 0; u < kWays; ++u) totals[u] = f.start(results[u]);
        for (const size_t end = j + digits.run < digits.count ? j + digits.run : digits.count;
             j < end; ++j) {
          const Vec weight = F::splat(digits.weights[j]);
          const Work* row = digits.rows + j * digits.stride + i;
#pragma GCC unroll 8
          for (int u = 0; u < kWays; ++u) {
            F::accumulate(totals[u], F::load_digit(row + u * kLanes), weight);
          }
        }
#pragma GCC unroll 8
        for (int u = 0; u < kWays; ++u) results[u] = f.of_constants(totals[u]);
      }
#pragma GCC unroll 8
      for (int u = 0; u < kWays; ++u) use(i + u * kLanes, results[u]);
      prefetch->spend(kWays * (4 * digits.count + 6));
    }
  }
};

template <class F, class Word>
struct SumRows {
  using Vec = typename F::Vec;
  using Total = typename F::Total;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kWays = F::kInFlight / 4;

  static void key_product(const Prime& p, const KeyRows& rows, size_t length, Form form,
                          void* const* out, Prefetch* prefetch) {
    const auto run = length < kWays * kLanes           ? key_sums<1, true>
                     : F::room(p) > kLazy * rows.count ? key_sums<kWays, false>
                                                       : key_sums<kWays, true>;
    run(p, rows, length, form, out[0], out[1], prefetch);
  }

  // Reorders the lanes of neighbouring vectors, and changes their positions to where they go.
  template <int Ways>
  [[gnu::always_inline]] static void move(const Turn& turn, size_t length,
                                          size_t (&positions)[Ways], Vec (&vectors)[2 * Ways]) {
    const size_t first = (turn.first + positions[0]) / (Ways * kLanes) * (Ways * kLanes);
    const std::uint32_t* const moves = turn.moves + first / 8;
#pragma GCC unroll 4
    for (int u = 0; u < Ways; ++u) {
      const size_t run = moves[u * kLanes / 8], way = run % 8;
      const size_t place = kLanes == 8 ? 0 : turn.places[way][first % 8 + u * kLanes % 8] & -kLanes;
      for (int k = 2 * u; k < 2 * u + 2; ++k)
        vectors[k] = F::reorder(vectors[k], turn.orders[way] + place);
      positions[u] = (run - way + place) & (length - 1);
    }
  }

 private:
  static constexpr size_t kLazy = 26;  // lazy work is below 13 q, and so takes this much room

  static Vec word(const void* row, size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  // totals[2 u + c] is component c of vector u.
  template <int Ways, bool Reduces>
  static void key_sums(const Prime& p, const KeyRows rows, size_t length, Form form, void* out0,
                       void* out1, Prefetch* prefetch) {
    const F f(p);
    const size_t room = F::room(p);
    const auto centred = rows.factor - (rows.factor > p.value / 2) * p.value;
    const Vec factor = F::fill_word(static_cast<std::int64_t>(centred));
    for (size_t i = 0; i < length; i += Ways * kLanes) {
      Total totals[2 * Ways];
#pragma GCC unroll 2
      for (int c = 0; c < 2; ++c) {
#pragma GCC unroll 4
        for (int u = 0; u < Ways; ++u) {
          const Work* const plain = rows.plain[c];
          totals[2 * u + c] = f.start(plain ? F::load(plain + i + u * kLanes) : F::zero());
        }
        if (!rows.addends[c]) continue;
#pragma GCC unroll 4
        for (int u = 0; u < Ways; ++u) {
          F::accumulate(totals[2 * u + c], word(rows.addends[c], i + u * kLanes), factor);
        }
      }
      for (size_t j = 0, used = 1; j < rows.count; ++j, ++used) {
        if (Reduces && used == room) {
#pragma GCC unroll 8
          for (Total& total : totals) total = f.start(f.of_words(total));
          used = 0;
        }
#pragma GCC unroll 4
        for (int u = 0; u < Ways; ++u) {
          const size_t at = i + u * kLanes;
          const Vec lazy = F::load(rows.raised[j] + at), digit = Reduces ? f.reduce(lazy) : lazy;
          F::accumulate(totals[2 * u], digit, word(rows.key[0][j], at));
          F::accumulate(totals[2 * u + 1], digit, word(rows.key[1][j], at));
        }
      }
      Vec sums[2 * Ways];
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Ways; ++k) sums[k] = f.of_words(totals[k]);
      size_t to[Ways];
#pragma GCC unroll 4
      for (int u = 0; u < Ways; ++u) to[u] = i + u * kLanes;
      if (rows.turn.moves) move(rows.turn, length, to, sums);
      if (form == Form::kWords) {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Ways; ++k) {
          f.to_words(static_cast<Word*>(k % 2 ? out1 : out0) + to[k / 2], sums[k]);
        }
      } else {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Ways; ++k) {
          F::store(static_cast<Work*>(k % 2 ? out1 : out0) + to[k / 2], sums[k]);
        }
      }
      prefetch->spend(Ways * (12 * rows.count + 24));
    }
  }
};

}  // namespace
}  // namespace ringloom
