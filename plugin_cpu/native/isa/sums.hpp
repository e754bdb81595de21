// The row kernels of base conversion and the key product. Both add up several products in an
// accumulator before they reduce the sum. row_kernels.hpp gives their equations and ranges.
//
// `F` is a field: a class with the arithmetic modulo one prime q. double_field.hpp describes its
// accumulators and the forms of a residue: words, values (centred or lazy) and constants. `Word` is
// the integer type of a word. `prefetch->report_work` is given an estimate of the vector
// instructions just run, which paces the prefetches.
//
// "Digit" has two meanings here:
// - In `DigitRows` it is a mixed-radix digit. A base conversion from the primes q0, q1, ... writes
//   each coefficient as d0 + d1 * q0 + d2 * q0 * q1 + ..., and d0, d1, ... are its digits.
// - In `SumRows` it is a raised digit of a key switch, which is a result of the mod-up.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

// The kernels of base conversion. They neither read nor write words, so one copy serves both int32
// and int64 tensors.
template <class F>
struct DigitRows {
  using Vec = typename F::Vec;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kUnroll = F::kInFlight / 2;

  static void evaluate(const Prime& p, const Digits& digits, Value* out, Span span,
                       Prefetch* prefetch) {
    const F f(p);
    const auto store = [=](size_t i, Vec sum) { F::store(out + i, sum); };
    if (digits.count != 1) return sums(f, digits, span, prefetch, store);
    const Vec weight = F::splat(digits.weights[0]);
    const Value* const row = digits.rows;
    for (size_t i = span.begin; i < span.end; i += kLanes) {
      store(i, f.scale(F::load_digit(row + i), weight));
      prefetch->report_work(6);
    }
  }

  static void next_digit(const Prime& p, const Digits& earlier, Value factor, Value* row, Span span,
                         Prefetch* prefetch) {
    const F f(p);
    const size_t stride = earlier.stride;
    sums(f, earlier, span, prefetch, [=](size_t i, Vec sum) {
      f.store_digit(row + i, stride, f.add(sum, f.scale(F::load(row + i), F::splat(factor))));
    });
  }

 private:
  // Calls use(i, sum) with the weighted sum of the digits, for each vector of `span`. i is the
  // position of the vector's first entry.
  template <class Use>
  [[gnu::always_inline]] static void sums(const F f, const Digits digits, Span span,
                                          Prefetch* prefetch, Use use) {
    for (size_t i = span.begin; i < span.end; i += kUnroll * kLanes) {
      Vec results[kUnroll] = {};
      for (size_t j = 0; j < digits.count;) {
        typename F::Accumulator totals[kUnroll];
#pragma GCC unroll 8
        for (int u = 0; u < kUnroll; ++u) totals[u] = f.start(results[u]);
        for (const size_t end = j + digits.run < digits.count ? j + digits.run : digits.count;
             j < end; ++j) {
          const Vec weight = F::splat(digits.weights[j]);
          const Value* row = digits.rows + j * digits.stride + i;
#pragma GCC unroll 8
          for (int u = 0; u < kUnroll; ++u) {
            F::accumulate(totals[u], F::load_digit(row + u * kLanes), weight);
          }
        }
#pragma GCC unroll 8
        for (int u = 0; u < kUnroll; ++u) results[u] = f.finish_constant_sum(totals[u]);
      }
#pragma GCC unroll 8
      for (int u = 0; u < kUnroll; ++u) use(i + u * kLanes, results[u]);
      prefetch->report_work(kUnroll * (4 * digits.count + 6));
    }
  }
};

// The key product. If all its terms fit one accumulator even with lazy digits, as they do for a
// small prime and few digits, it reduces only the finished sum. Otherwise it centres each digit,
// and reduces the sum whenever the accumulator is full.
template <class F, class Word>
struct SumRows {
  using Vec = typename F::Vec;
  using Accumulator = typename F::Accumulator;
  using size_t = std::size_t;
  static constexpr size_t kLanes = F::kLanes;
  static constexpr int kUnroll = F::kInFlight / 4;

  static void key_product(const Prime& p, const KeyRows& rows, size_t length, Form form,
                          void* const* out, Prefetch* prefetch) {
    const auto run = length < kUnroll * kLanes                           ? key_sums<1, true>
                     : F::max_terms(p) > kTermsPerLazyDigit * rows.count ? key_sums<kUnroll, false>
                                                                         : key_sums<kUnroll, true>;
    run(p, rows, length, form, out[0], out[1], prefetch);
  }

  // Applies an automorphism to `Unroll` adjacent vectors of both ciphertext components.
  // vectors[2u + c] is vector u of component c, and positions[u] is the index of its first entry.
  //
  // The kernel works on an aligned chunk of `length` entries of a row, which the automorphism moves
  // to another such chunk. This function reorders the lanes of each vector, and changes `positions`
  // from indices in the source chunk to indices in the destination chunk.
  template <int Unroll>
  [[gnu::always_inline]] static void permute(const Permutation& permutation, size_t length,
                                             size_t (&positions)[Unroll],
                                             Vec (&vectors)[2 * Unroll]) {
    const size_t first = (permutation.first + positions[0]) / (Unroll * kLanes) * (Unroll * kLanes);
    const std::uint32_t* const moves = permutation.moves + first / 8;
#pragma GCC unroll 4
    for (int u = 0; u < Unroll; ++u) {
      const size_t run = moves[u * kLanes / 8], pattern = run % 8;
      const size_t place =
          kLanes == 8 ? 0 : permutation.places[pattern][first % 8 + u * kLanes % 8] & -kLanes;
      for (int k = 2 * u; k < 2 * u + 2; ++k)
        vectors[k] = F::reorder(vectors[k], permutation.orders[pattern] + place);
      positions[u] = (run - pattern + place) & (length - 1);
    }
  }

 private:
  // `F::max_terms` counts products with a centred digit, which is at most about q/2. A lazy digit
  // is below 13q, which is 26 times as large, so its product counts as 26 terms.
  static constexpr size_t kTermsPerLazyDigit = 26;

  static Vec word(const void* row, size_t i) {
    return F::from_words(static_cast<const Word*>(row) + i);
  }

  // The loop of `key_product`, on `Unroll` vectors at a time. totals[2u + c] is the sum for vector
  // u of component c. With `Reduces` it centres each digit, and reduces the sums after every
  // `max_terms` products. `used` counts those products, and starts at 1 to allow for
  // `rows.addends`.
  template <int Unroll, bool Reduces>
  static void key_sums(const Prime& p, const KeyRows rows, size_t length, Form form, void* out0,
                       void* out1, Prefetch* prefetch) {
    const F f(p);
    const size_t max_terms = F::max_terms(p);
    const auto centred = rows.factor - (rows.factor > p.value / 2) * p.value;
    const Vec factor = F::fill_word(static_cast<std::int64_t>(centred));
    for (size_t i = 0; i < length; i += Unroll * kLanes) {
      Accumulator totals[2 * Unroll];
#pragma GCC unroll 2
      for (int c = 0; c < 2; ++c) {
#pragma GCC unroll 4
        for (int u = 0; u < Unroll; ++u) {
          const Value* const plain = rows.plain[c];
          totals[2 * u + c] = f.start(plain ? F::load(plain + i + u * kLanes) : F::zero());
        }
        if (!rows.addends[c]) continue;
#pragma GCC unroll 4
        for (int u = 0; u < Unroll; ++u) {
          F::accumulate(totals[2 * u + c], word(rows.addends[c], i + u * kLanes), factor);
        }
      }
      for (size_t j = 0, used = 1; j < rows.count; ++j, ++used) {
        if (Reduces && used == max_terms) {
#pragma GCC unroll 8
          for (Accumulator& total : totals) total = f.start(f.finish_word_sum(total));
          used = 0;
        }
#pragma GCC unroll 4
        for (int u = 0; u < Unroll; ++u) {
          const size_t at = i + u * kLanes;
          const Vec lazy = F::load(rows.raised[j] + at), digit = Reduces ? f.reduce(lazy) : lazy;
          F::accumulate(totals[2 * u], digit, word(rows.key[0][j], at));
          F::accumulate(totals[2 * u + 1], digit, word(rows.key[1][j], at));
        }
      }
      Vec sums[2 * Unroll];
#pragma GCC unroll 8
      for (int k = 0; k < 2 * Unroll; ++k) sums[k] = f.finish_word_sum(totals[k]);
      size_t to[Unroll];
#pragma GCC unroll 4
      for (int u = 0; u < Unroll; ++u) to[u] = i + u * kLanes;
      if (rows.permutation.moves) permute(rows.permutation, length, to, sums);
      if (form == Form::kWords) {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Unroll; ++k) {
          f.to_words(static_cast<Word*>(k % 2 ? out1 : out0) + to[k / 2], sums[k]);
        }
      } else {
#pragma GCC unroll 8
        for (int k = 0; k < 2 * Unroll; ++k) {
          F::store(static_cast<Value*>(k % 2 ? out1 : out0) + to[k / 2], sums[k]);
        }
      }
      prefetch->report_work(Unroll * (12 * rows.count + 24));
    }
  }
};

}  // namespace
}  // namespace ringloom
