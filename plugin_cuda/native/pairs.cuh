// Loads and stores of a thread's share of a row. All but `load_compact` move a pair of adjacent
// words as one vector.
//
// The template parameter A is one of the classes in arithmetic.cuh. A word is a residue as a tensor
// stores it, and a value is the form in which A computes with it.
//
// The argument `positions` says which of the row's N entries a thread has: `positions.index(k)` is
// the index in the row of the thread's entry k. Its entries 2i and 2i + 1 must be adjacent in the
// row, with the first at an even index.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

namespace ringloom {

template <class Word>
using Pair = std::conditional_t<sizeof(Word) == 8, longlong2, int2>;

// A cache hint for a load: whether the data will be read again. kNone is for data that is read only
// once, such as a key, and so should not evict other data from L2.
enum class Reuse { kLikely, kNone };

// Returns the index of the entry that the automorphism X -> X^element moves to `index`, in the NTT
// domain. The entries are in bit-reversed order, so an automorphism maps each group of 2^k entries
// that starts at a multiple of 2^k to another such group. Pairs therefore stay pairs, and a warp's
// accesses stay coalesced.
__device__ inline std::uint32_t automorphism_source(std::uint32_t index, std::uint32_t element,
                                                    int log_n) {
  const std::uint32_t exponent = (2 * (__brev(index) >> (32 - log_n)) + 1) * element;
  return __brev(exponent >> 1) >> (32 - log_n);
}

// Loads the entry at `index`, which may be odd, and the other entry of its pair.
template <class A, Reuse kReuse = Reuse::kLikely>
__device__ void load_pair(const typename A::Word* row, std::uint32_t index,
                          typename A::Value& entry, typename A::Value& other) {
  const auto* at = reinterpret_cast<const Pair<typename A::Word>*>(row) + index / 2;
  const auto pair = kReuse == Reuse::kNone ? __ldcs(at) : __ldcg(at);
  entry = A::from_word(index % 2 ? pair.y : pair.x);
  other = A::from_word(index % 2 ? pair.x : pair.y);
}

// Loads a thread's entries of `row`, as values.
template <class A, Reuse kReuse = Reuse::kLikely, class Positions, int Count>
__device__ void load(const typename A::Word* row, const Positions& positions,
                     typename A::Value (&values)[Count]) {
#pragma unroll
  for (int k = 0; k < Count; k += 2) {
    load_pair<A, kReuse>(row, positions.index(k) & ~1u, values[k], values[k + 1]);
  }
}

// Loads a thread's entries of a compact row, as values. Such a row has only N / 2^shift words, each
// of which stands for 2^shift consecutive entries that are equal.
template <class A, class Positions, int Count>
__device__ void load_compact(const typename A::Word* row, int shift, const Positions& positions,
                             typename A::Value (&values)[Count]) {
  if (shift == 0) return load<A>(row, positions, values);
#pragma unroll
  for (int k = 0; k < Count; k += 2) {
    values[k] = values[k + 1] = A::from_word(__ldg(row + (positions.index(k) >> shift)));
  }
}

// Stores a thread's values in `row`, as words in [0, q). If `inverse_element` is the inverse of g
// modulo 2N, each value goes where the automorphism X -> X^g moves it. `log_n` is needed only if g
// is not 1.
template <class A, class Positions, int Count>
__device__ void store(const A& f, typename A::Word* row, const Positions& positions,
                      const typename A::Value (&values)[Count], std::uint32_t inverse_element = 1,
                      int log_n = 0) {
  using Words = Pair<typename A::Word>;
#pragma unroll
  for (int k = 0; k < Count; k += 2) {
    const std::uint32_t even = positions.index(k) & ~1u;
    const std::uint32_t to =
        inverse_element == 1 ? even : automorphism_source(even, inverse_element, log_n);
    const auto first = f.to_word(values[k]), second = f.to_word(values[k + 1]);
    __stcg(reinterpret_cast<Words*>(row) + to / 2,
           Words{to % 2 ? second : first, to % 2 ? first : second});
  }
}

}  // namespace ringloom
