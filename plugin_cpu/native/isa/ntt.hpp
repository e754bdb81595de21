// The negacyclic NTT over any field, in passes of up to three stages.
//
// Part `node` (the whole row is 1) splits into parts 2 node and 2 node + 1 by roots[node].
//
// Bounds in doubles, in units of q. A product by a root is at most 1/2 + B/8 for an input of at
// most B < 4, and at most 1/2 + B/128 for a prime below 2^46.
// Forward, tight: each pass reduces the added half of its first stage, so B <= 3 gives 1.38, 2.05
//   and 2.81 after its stages. Otherwise nothing is reduced, and 17 stages end below 13.
// Inverse, tight: B <= 1 gives sums of 2, then differences of 4 and so products of 1. Sums are
//   reduced in the second and last stage of a pass. Otherwise they reach 8, and the last will do.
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
  // A butterfly's latency is ten times its cost. With 32 registers a pass hides that behind many
  // vectors, whose products advance side by side. With 16 that would spill, so a pass takes 8
  // vectors, one product after another, and leaves it to the processor to overlap them.
  static constexpr bool kRoomy = F::kInFlight == 16;
  static constexpr int kVectors = kRoomy ? 16 : 8, kLeafStages = kRoomy ? 3 : 2;
  static constexpr int kWaysOfEight = kVectors / 8, kMostAbreast = kRoomy ? 4 : 1;
  // Whether the stages between whole vectors use the butterfly of offset_field.hpp.
  static constexpr bool kOffsets = Forward && F::kOffsets;
  static constexpr int kLeaf = kLanes << kLeafStages;

 public:
  // Below this size, the stages that are left make whole passes.
  static constexpr size_t kPiece = kRoomy ? 512 : 1024;

  static void top(const Prime& p, const Columns& from, const Columns& to, Prefetch* prefetch) {
    columns<3, kWaysOfEight, true>(F(p), vector_roots(p), 1, from, to, prefetch);
  }

  // Down to a leaf a part is split by columns, and then by whole vectors and within them.
  static void stages(const Prime& p, Work* x, const Stages& span, Prefetch* prefetch) {
    const bool small = span.size < kVectors * kLanes, whole = span.least == 1;
    const size_t least = !whole ? span.least : small ? kLanes : kLeaf;
    const int count = __builtin_ctzll(span.most / least),
              above = __builtin_ctzll(span.size / span.most);
    const auto lanes = small ? within<2> : within<kVectors>;
    if (!Forward && whole) lanes(p, x, span, prefetch);
    if (!Forward && whole && !small) leaves(p, x, span, prefetch);
    for (int done = 0, now = 0; done < count; done += now) {
      const int left = count - done;
      const bool pairs = kRoomy ? left == 2 || left == 4 : left % 2 == 0;
      now = small || left == 1 ? 1 : pairs ? 2 : 3;
      const auto run = small      ? pass<1, 1>
                       : now == 3 ? pass<3, kWaysOfEight>
                       : now == 2 ? pass<2, kVectors / 4>
                                  : pass<1, kVectors / 2>;
      run(p, x, span, above + (Forward ? done : left - now), prefetch);
    }
    if (Forward && whole && !small) leaves(p, x, span, prefetch);
    if (Forward && whole) lanes(p, x, span, prefetch);
  }

 private:
  static const Work* roots(const Prime& p) { return Forward ? p.roots : p.inverse_roots; }
  // The table for the stages between whole vectors, and its entry for a node.
  static const Work* vector_roots(const Prime& p) { return kOffsets ? p.fractions : roots(p); }
  [[gnu::always_inline]] static auto vector_root(const F& f, const Work* table, size_t node) {
    if constexpr (kOffsets) {
      return F::fraction(table, node);
    } else {
      return f.root(F::splat(table[node]));
    }
  }

  // `Count` stages of each of the parts that lie `level` stages below the span's own.
  template <int Count, int Ways>
  static void pass(const Prime& p, Work* x, const Stages& span, int level, Prefetch* prefetch) {
    const F f(p);
    const size_t size = span.size >> level, step = size >> Count;
    for (size_t part = 0, first = span.node << level; part < size_t{1} << level; ++part) {
      const Columns pieces{x + part * size, step, step};
      columns<Count, Ways>(f, vector_roots(p), first + part, pieces, pieces, prefetch);
    }
  }

  // Takes `Ways` neighbouring vectors from each of the pieces that part `node` splits into.
  template <int Count, int Ways, bool IsTop = false>
  [[gnu::always_inline]] static void columns(const F f, const Work* table, size_t node,
                                             const Columns from, const Columns to,
                                             Prefetch* prefetch) {
    constexpr int kRadix = 1 << Count;
    decltype(vector_root(f, table, node)) own[kRadix];
#pragma GCC unroll 8
    for (int i = 1; i < kRadix; ++i) {
      own[i] = vector_root(f, table, ((node - 1) << (31 - __builtin_clz(i))) + i);
    }
    for (size_t at = 0; at < from.width; at += Ways * kLanes) {
      Vec v[Ways * kRadix];
#pragma GCC unroll 16
      for (int i = 0; i < Ways * kRadix; ++i) {
        v[i] = F::load(from.first + at + i / Ways * from.pitch + i % Ways * kLanes);
        if constexpr (kOffsets && IsTop) v[i] = f.with_offset(v[i]);
      }
#pragma GCC unroll 3
      for (int s = 0; s < Count; ++s) {
        const int stage = Forward ? s : Count - 1 - s, size = Ways * kRadix >> stage;
        const auto root = [&](int i) { return own[(1 << stage) + i / size]; };
        vector_stage<Ways * kRadix / 2>(f, v, size / 2, root, s, Count);
      }
#pragma GCC unroll 16
      for (int i = 0; i < Ways * kRadix; ++i) {
        F::store(to.first + at + i / Ways * to.pitch + i % Ways * kLanes, v[i]);
      }
      prefetch->spend(4 * Count * Ways * kRadix);
    }
  }

  // The stages between leaves and single vectors.
  static void leaves(const Prime& p, Work* x, const Stages& span, Prefetch* prefetch) {
    const F f(p);
    const Work* const table = vector_roots(p);
    const size_t parts = span.size / kLeaf;
    for (size_t node = span.node * parts, end = node + parts; node < end;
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
      prefetch->spend(4 * kLeafStages * kVectors);
    }
  }

  // The stages inside vectors. Zipping two vectors lines up the next stage's pairs, and one zip
  // more than there are stages restores the order.
  template <int Count>
  static void within(const Prime& p, Work* x, const Stages& span, Prefetch* prefetch) {
    if constexpr (kLanes > 1) {
      const F f(p);
      const Work* const table = roots(p);
      const size_t vectors = span.size / kLanes;
      for (size_t node = span.node * vectors, end = node + vectors; node < end; node += Count) {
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
            // The added half is reduced, which also removes its offset.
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
        prefetch->spend(6 * kLaneStages * Count);
      }
    }
  }

  // `butterflies`, for a stage between whole vectors.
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

  // Step `s` of a pass of `count`, on each v[i] and v[i + half].
  template <int Pairs, class RootOf>
  [[gnu::always_inline]] static void butterflies(const F& f, Vec* v, int half, RootOf root, int s,
                                                 int count) {
    constexpr int kAbreast = Pairs < kMostAbreast ? Pairs : kMostAbreast;
#pragma GCC unroll 8
    for (int first = 0; first < Pairs; first += kAbreast) {
      Vec products[kAbreast];
      Root roots[kAbreast];
      const auto at = [=](int k) { return 2 * half * ((first + k) / half) + (first + k) % half; };
#pragma GCC unroll 8
      for (int k = 0; k < kAbreast; ++k) {
        Vec &x = v[at(k)], &y = v[at(k) + half];
        roots[k] = root(at(k));
        products[k] = Forward ? y : f.subtract(x, y);
        if (!Forward) x = f.add(x, y);
        if (Forward ? F::kTight && s == 0 : s == count - 1 || (F::kTight && s == 1))
          x = f.reduce(x);
      }
      f.template scale_each<!kRoomy>(products, roots);
#pragma GCC unroll 8
      for (int k = 0; k < kAbreast; ++k) {
        Vec &x = v[at(k)], &y = v[at(k) + half];
        y = Forward ? f.subtract(x, products[k]) : products[k];
        if (Forward) x = f.add(x, products[k]);
      }
    }
  }
};

}  // namespace
}  // namespace ringloom
