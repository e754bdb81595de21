// The negacyclic NTT of one row modulo a prime q. `F` is a field: a class with the arithmetic
// modulo q, on vectors of kLanes entries (see double_field.hpp).
//
// The forward NTT splits a row recursively into contiguous parts, called nodes. The whole row is
// node 1. A stage splits node n into its halves, nodes 2n and 2n + 1. With x from the first half, y
// from the second and w = roots[n], the butterfly replaces (x, y) by (x + w * y, x - w * y). The
// inverse NTT does the stages backwards, with the butterfly (x + y, (x - y) / w).
//
// A pass is one loop over the data, which loads vectors, does up to three stages on them in
// registers, and stores them. It gives `prefetch->report_work` an estimate of the vector
// instructions that it has run, which paces the prefetches.
//
// In a field of doubles, most stages skip the reduction. The bounds below are on magnitudes, in
// units of q. "Tight" means q >= 2^46. A value of at most B, times a root, gives a result of at
// most 1/2 + B/8 if tight, where B must be at most 4. Otherwise the result is at most 1/2 + B/128.
// - Forward, tight: the first stage of each pass reduces x. If the pass's inputs are at most 3, the
//   values after its three stages are at most 1.38, 2.05 and 2.81.
// - Forward, otherwise: nothing is reduced. From inputs of at most 3, the 17 stages of the largest
//   ring end below 13. offset_field.hpp has the bounds for its own butterfly.
// - Inverse, tight: a pass's inputs are at most 1, so the first stage's sums x + y are at most 2.
//   The second stage's differences x - y are then at most 4, and at most 1 once multiplied by 1/w.
//   The sums are reduced in the second and in the last stage of a pass.
// - Inverse, otherwise: the sums are reduced only in the last stage of a pass. They reach at most
//   8, which is safe for such a prime.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

template <class F, bool Forward>
class Ntt {
  using Vec = typename F::Vec;
  using size_t = std::size_t;
  static constexpr int kLanes = F::kLanes;
  static constexpr int kLaneStages = __builtin_ctz(kLanes);
  using Root = typename F::Root;
  // A butterfly's result takes about ten times as long to arrive as its instructions take to issue,
  // so many butterflies must overlap. With 32 registers, a pass holds 16 vectors and interleaves up
  // to 4 products. With 16 registers that would spill, so a pass holds 8 vectors, issues one
  // product after another, and leaves it to the processor to overlap them.
  static constexpr bool kManyRegisters = F::kInFlight == 16;
  static constexpr int kVectors = kManyRegisters ? 16 : 8, kLeafStages = kManyRegisters ? 3 : 2;
  static constexpr int kRadix8Unroll = kVectors / 8, kMaxInterleaved = kManyRegisters ? 4 : 1;
  // Whether the stages between vectors, whose x and y lie in different vectors, use the butterfly
  // of offset_field.hpp. If so, `top` adds that file's offset to each value, and
  // `stages_within_vectors` removes it.
  static constexpr bool kOffsets = Forward && F::kOffsets;
  // A leaf is a node of kLeaf entries, which kLeafStages stages split into single vectors. A pass
  // holds two whole leaves in registers.
  static constexpr int kLeaf = kLanes << kLeafStages;

 public:
  // This is `RowKernels::piece`: the size of node from which a forward NTT goes on with one
  // cache-sized chunk at a time. The stages between this size and a leaf need no pass of only one
  // stage.
  static constexpr size_t kPiece = kManyRegisters ? 512 : 1024;

  // Does the three stages that split the whole row into 8 nodes, called blocks, or that join the
  // blocks in an inverse NTT. It handles only the positions within each block that `from` covers.
  static void top(const Prime& p, const Columns& from, const Columns& to, Prefetch* prefetch) {
    columns<3, kRadix8Unroll, true>(F(p), vector_roots(p), 1, from, to, prefetch);
  }

  // Does the stages in `range`, in place on `x`, which holds the entries of `range.node`.
  //
  // Going forward, calls of `pass` split the nodes down to `range.to_size` entries. If that size is
  // 1, they stop at the leaves, and `leaf_stages` and `stages_within_vectors` do the rest. A
  // `small` range has fewer than kVectors vectors, so `pass` splits it down to single vectors, one
  // stage at a time, in place of `leaf_stages`. The inverse does all this backwards.
  static void stages(const Prime& p, Value* x, const Stages& range, Prefetch* prefetch) {
    const bool small = range.size < kVectors * kLanes, whole = range.to_size == 1;
    const size_t to_size = !whole ? range.to_size : small ? kLanes : kLeaf;
    const int count = __builtin_ctzll(range.from_size / to_size),
              above = __builtin_ctzll(range.size / range.from_size);
    const auto lanes = small ? stages_within_vectors<2> : stages_within_vectors<kVectors>;
    if (!Forward && whole) lanes(p, x, range, prefetch);
    if (!Forward && whole && !small) leaf_stages(p, x, range, prefetch);
    for (int done = 0, now = 0; done < count; done += now) {
      const int left = count - done;
      const bool pairs = kManyRegisters ? left == 2 || left == 4 : left % 2 == 0;
      now = small || left == 1 ? 1 : pairs ? 2 : 3;
      const auto run = small      ? pass<1, 1>
                       : now == 3 ? pass<3, kRadix8Unroll>
                       : now == 2 ? pass<2, kVectors / 4>
                                  : pass<1, kVectors / 2>;
      run(p, x, range, above + (Forward ? done : left - now), prefetch);
    }
    if (Forward && whole && !small) leaf_stages(p, x, range, prefetch);
    if (Forward && whole) lanes(p, x, range, prefetch);
  }

 private:
  static const Value* roots(const Prime& p) { return Forward ? p.roots : p.inverse_roots; }
  // Returns the table of roots for the stages between vectors. `vector_root` reads one node's root
  // from that table into every lane.
  static const Value* vector_roots(const Prime& p) { return kOffsets ? p.fractions : roots(p); }
  [[gnu::always_inline]] static auto vector_root(const F& f, const Value* table, size_t node) {
    if constexpr (kOffsets) {
      return F::fraction(table, node);
    } else {
      return f.root(F::splat(table[node]));
    }
  }

  // Does `Count` stages on each of the nodes that lie `level` stages below `range.node`.
  template <int Count, int Unroll>
  static void pass(const Prime& p, Value* x, const Stages& range, int level, Prefetch* prefetch) {
    const F f(p);
    const size_t size = range.size >> level, step = size >> Count;
    for (size_t part = 0, first = range.node << level; part < size_t{1} << level; ++part) {
      const Columns pieces{x + part * size, step, step};
      columns<Count, Unroll>(f, vector_roots(p), first + part, pieces, pieces, prefetch);
    }
  }

  // Does one pass of `Count` stages on `node`, reading `from` and writing `to`. The stages split
  // the node into 2^Count pieces, and each iteration takes `Unroll` adjacent vectors from every
  // piece. `IsTop` is set when `top` is the caller.
  template <int Count, int Unroll, bool IsTop = false>
  [[gnu::always_inline]] static void columns(const F f, const Value* table, size_t node,
                                             const Columns from, const Columns to,
                                             Prefetch* prefetch) {
    constexpr int kRadix = 1 << Count;
    decltype(vector_root(f, table, node)) pass_roots[kRadix];
#pragma GCC unroll 8
    for (int i = 1; i < kRadix; ++i) {
      pass_roots[i] = vector_root(f, table, ((node - 1) << (31 - __builtin_clz(i))) + i);
    }
    for (size_t at = 0; at < from.width; at += Unroll * kLanes) {
      Vec v[Unroll * kRadix];
#pragma GCC unroll 16
      for (int i = 0; i < Unroll * kRadix; ++i) {
        v[i] = F::load(from.first + at + i / Unroll * from.pitch + i % Unroll * kLanes);
        if constexpr (kOffsets && IsTop) v[i] = f.with_offset(v[i]);
      }
#pragma GCC unroll 3
      for (int s = 0; s < Count; ++s) {
        const int stage = Forward ? s : Count - 1 - s, size = Unroll * kRadix >> stage;
        const auto root = [&](int i) { return pass_roots[(1 << stage) + i / size]; };
        vector_stage<Unroll * kRadix / 2>(f, v, size / 2, root, s, Count);
      }
#pragma GCC unroll 16
      for (int i = 0; i < Unroll * kRadix; ++i) {
        F::store(to.first + at + i / Unroll * to.pitch + i % Unroll * kLanes, v[i]);
      }
      prefetch->report_work(4 * Count * Unroll * kRadix);
    }
  }

  // Does the stages that split each leaf into single vectors.
  static void leaf_stages(const Prime& p, Value* x, const Stages& range, Prefetch* prefetch) {
    const F f(p);
    const Value* const table = vector_roots(p);
    const size_t parts = range.size / kLeaf;
    for (size_t node = range.node * parts, end = node + parts; node < end;
         node += kVectors >> kLeafStages) {
      Vec v[kVectors];
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) v[i] = F::load(x + i * kLanes);
#pragma GCC unroll 3
      for (int s = 0; s < kLeafStages; ++s) {
        const int stage = Forward ? s : kLeafStages - 1 - s, size = 1 << (kLeafStages - stage);
        const auto root = [&](int i) { return vector_root(f, table, (node << stage) + i / size); };
        vector_stage<kVectors / 2>(f, v, size / 2, root, s, kLeafStages);
      }
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i, x += kLanes) F::store(x, v[i]);
      prefetch->report_work(4 * kLeafStages * kVectors);
    }
  }

  // Does the stages whose x and y lie within one vector, on `Count` vectors at a time. `F::zip`
  // shuffles two vectors so that one holds every x of the next stage, and the other every y. One
  // more zip after the last stage restores the order. The inverse undoes these zips with
  // `F::unzip`.
  template <int Count>
  static void stages_within_vectors(const Prime& p, Value* x, const Stages& range,
                                    Prefetch* prefetch) {
    if constexpr (kLanes > 1) {
      const F f(p);
      const Value* const table = roots(p);
      const size_t vectors = range.size / kLanes;
      for (size_t node = range.node * vectors, end = node + vectors; node < end; node += Count) {
        Vec v[Count];
#pragma GCC unroll 16
        for (int i = 0; i < Count; ++i) v[i] = F::load(x + i * kLanes);
#pragma GCC unroll 4
        for (int s = 0; s <= kLaneStages; ++s) {
          const int stage = Forward ? s : kLaneStages - 1 - s;
#pragma GCC unroll 8
          for (int i = 0; i < Count; i += 2)
            Forward ? F::zip(v[i], v[i + 1], s) : F::unzip(v[i], v[i + 1], kLaneStages - s);
          if constexpr (kOffsets) {
// These stages use the ordinary butterfly, so remove the offsets before the first one. The offset
// is a multiple of q, so reducing x removes it. From y it is subtracted.
#pragma GCC unroll 8
            for (int i = 0; i < Count; i += 2) {
              if (s == 0) v[i] = f.reduce(v[i]), v[i + 1] = f.without_offset(v[i + 1]);
            }
          }
          const auto root = [&](int i) {
            return f.root(F::lane_roots(table + ((node + i) << stage), 2 << stage));
          };
          if (s < kLaneStages) butterflies<Count / 2>(f, v, 1, root, s, kLaneStages);
        }
#pragma GCC unroll 16
        for (int i = 0; i < Count; ++i, x += kLanes) F::store(x, v[i]);
        prefetch->report_work(6 * kLaneStages * Count);
      }
    }
  }

  // Does one stage between vectors, with the butterfly of offset_field.hpp if F has it. The
  // arguments are those of `butterflies`.
  template <int Pairs, class RootOf>
  [[gnu::always_inline]] static void vector_stage(const F& f, Vec* v, int half, RootOf root, int s,
                                                  int count) {
    if constexpr (kOffsets) {
      const auto at = [=](int pair) { return 2 * half * (pair / half) + pair % half; };
#pragma GCC unroll 8
      for (int k = 0; k < Pairs; ++k) v[at(k) + half] = F::remainder(v[at(k) + half], root(at(k)));
#pragma GCC unroll 8
      for (int k = 0; k < Pairs; ++k) f.finish_butterfly(v[at(k)], v[at(k) + half]);
    } else {
      butterflies<Pairs>(f, v, half, root, s, count);
    }
  }

  // Does `Pairs` butterflies. `v` consists of groups of 2 * `half` vectors. For each i in the first
  // half of a group, x is v[i], y is v[i + half], and the root is root(i). This is stage `s`,
  // counted from 0, of a pass of `count` stages. Those two numbers decide whether x is reduced, by
  // the rules at the start of this file.
  template <int Pairs, class RootOf>
  [[gnu::always_inline]] static void butterflies(const F& f, Vec* v, int half, RootOf root, int s,
                                                 int count) {
    constexpr int kInterleaved = Pairs < kMaxInterleaved ? Pairs : kMaxInterleaved;
#pragma GCC unroll 8
    for (int first = 0; first < Pairs; first += kInterleaved) {
      Vec products[kInterleaved];
      Root roots[kInterleaved];
      const auto at = [=](int k) { return 2 * half * ((first + k) / half) + (first + k) % half; };
#pragma GCC unroll 8
      for (int k = 0; k < kInterleaved; ++k) {
        Vec &x = v[at(k)], &y = v[at(k) + half];
        roots[k] = root(at(k));
        products[k] = Forward ? y : f.subtract(x, y);
        if (!Forward) x = f.add(x, y);
        if (Forward ? F::kTight && s == 0 : s == count - 1 || (F::kTight && s == 1))
          x = f.reduce(x);
      }
      f.template scale_each<!kManyRegisters>(products, roots);
#pragma GCC unroll 8
      for (int k = 0; k < kInterleaved; ++k) {
        Vec &x = v[at(k)], &y = v[at(k) + half];
        y = Forward ? f.subtract(x, products[k]) : products[k];
        if (Forward) x = f.add(x, products[k]);
      }
    }
  }
};

}  // namespace
}  // namespace ringloom
