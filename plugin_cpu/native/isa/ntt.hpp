// The negacyclic NTT over any field, depth first, with up to three stages in registers.
//
// Block `node` (the whole row is 1) splits into blocks 2 node and 2 node + 1 by roots[node].
//
// Bounds in doubles, in units of q. A product by a root is at most 1/2 + B/8 for an input of at
// most B < 4, and at most 1/2 + B/128 for a prime below 2^46. Forward, tight: each pass reduces the
// added half of its first stage, so B <= 3 gives 1.38, 2.05
//   and 2.81 after its three stages. Otherwise nothing is reduced, and 17 stages end below 13.
// Inverse, tight: B <= 1 gives sums of 2, then differences of 4 and so products of 1. Sums are
//   reduced in the second and last stage of a pass. Otherwise they reach 8, and the last will do.
#pragma once

#include "row_kernels.hpp"

namespace ringloom {
namespace {

template <class F>
class Ntt {
  using Vec = typename F::Vec;
  static constexpr int kLanes = F::kLanes;
  static constexpr int kLaneStages = __builtin_ctz(kLanes);
  static constexpr std::size_t kLeaf = 8 * kLanes;

 public:
  static void forward(const Prime& p, Work* row) { descend(F(p), p.roots, row, p.degree, 1); }
  static void inverse(const Prime& p, Work* row) {
    ascend(F(p), p.inverse_roots, row, p.degree, 1);
  }

 private:
  static int stages_for(std::size_t size) {
    const int left = __builtin_ctzll(size / kLeaf);
    return left % 3 == 0 ? 3 : left == 1 ? 1 : 2;
  }

  static void descend(const F& f, const Work* roots, Work* x, std::size_t size, std::size_t node) {
    if (size == kLeaf) return forward_leaves(f, roots, x, node, 1);
    const int stages = stages_for(size);
    any_pass<true>(stages, f, roots, x, size, node);
    size >>= stages, node <<= stages;
    if (size == kLeaf) return forward_leaves(f, roots, x, node, 1 << stages);
    for (int i = 0; i < 1 << stages; ++i) descend(f, roots, x + i * size, size, node + i);
  }

  static void ascend(const F& f, const Work* roots, Work* x, std::size_t size, std::size_t node) {
    if (size == kLeaf) return inverse_leaves(f, roots, x, node, 1);
    const int stages = stages_for(size);
    const std::size_t part = size >> stages, first = node << stages;
    if (part == kLeaf) {
      inverse_leaves(f, roots, x, first, 1 << stages);
    } else {
      for (int i = 0; i < 1 << stages; ++i) ascend(f, roots, x + i * part, part, first + i);
    }
    any_pass<false>(stages, f, roots, x, size, node);
  }

  template <bool Forward>
  static void any_pass(int stages, const F& f, const Work* roots, Work* x, std::size_t size,
                       std::size_t node) {
    if (stages == 3) return pass<Forward, 3>(f, roots, x, size, node);
    if (stages == 2) return pass<Forward, 2>(f, roots, x, size, node);
    pass<Forward, 1>(f, roots, x, size, node);
  }

  template <bool Forward, int Stages>
  static void pass(const F f, const Work* roots, Work* x, std::size_t size, std::size_t node) {
    constexpr int kRadix = 1 << Stages;
    const std::size_t step = size >> Stages;
    Vec w[kRadix], v[kRadix];
    load_roots<Stages>(roots, node, w);
    for (std::size_t at = 0; at < step; at += kLanes) {
#pragma GCC unroll 8
      for (int i = 0; i < kRadix; ++i) v[i] = F::load(x + at + i * step);
      across<Forward, Stages>(f, w, v);
#pragma GCC unroll 8
      for (int i = 0; i < kRadix; ++i) F::store(x + at + i * step, v[i]);
    }
  }

  static void forward_leaves(const F f, const Work* roots, Work* x, std::size_t node, int count) {
    for (int i = 0; i < count; ++i) pass<true, 3>(f, roots, x + i * kLeaf, kLeaf, node + i);
    within<true>(f, roots, x, node, count);
  }

  static void inverse_leaves(const F f, const Work* roots, Work* x, std::size_t node, int count) {
    within<false>(f, roots, x, node, count);
    for (int i = 0; i < count; ++i) pass<false, 3>(f, roots, x + i * kLeaf, kLeaf, node + i);
  }

  // The stages inside vectors. Zipping two vectors lines up the next stage's pairs, in lanes whose
  // blocks repeat 0, 1, ...; one zip more than there are stages restores the order.
  template <bool Forward>
  [[gnu::always_inline]] static void within(const F& f, const Work* roots, Work* x,
                                            std::size_t node, int leaves) {
    if constexpr (kLanes > 1) {
      for (int leaf = 0; leaf < leaves; ++leaf, x += kLeaf) {
        Vec v[8];
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) v[i] = F::load(x + i * kLanes);
#pragma GCC unroll 4
        for (int s = 0; s <= kLaneStages; ++s) {
          const int stage = Forward ? s : kLaneStages - 1 - s;
#pragma GCC unroll 4
          for (int i = 0; i < 8; i += 2) {
            Forward ? F::zip(v[i], v[i + 1]) : F::unzip(v[i], v[i + 1]);
            if (s == kLaneStages) continue;
            const Vec w = F::repeat(roots + ((8 * (node + leaf) + i) << stage), 2 << stage);
            butterfly<Forward>(f, v[i], v[i + 1], w, s, kLaneStages);
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) F::store(x + i * kLanes, v[i]);
      }
    }
  }

  template <int Stages>
  [[gnu::always_inline]] static void load_roots(const Work* roots, std::size_t node, Vec* w) {
#pragma GCC unroll 4
    for (int s = 0; s < Stages; ++s) {
#pragma GCC unroll 4
      for (int j = 0; j < 1 << s; ++j) w[(1 << s) + j] = F::splat(roots[(node << s) + j]);
    }
  }

  template <bool Forward, int Stages>
  [[gnu::always_inline]] static void across(const F& f, const Vec* w, Vec* v) {
#pragma GCC unroll 4
    for (int s = 0; s < Stages; ++s) {
      const int stage = Forward ? s : Stages - 1 - s, half = 1 << (Stages - 1 - stage);
#pragma GCC unroll 4
      for (int pair = 0; pair < 1 << (Stages - 1); ++pair) {
        const int block = pair / half, i = 2 * half * block + pair % half;
        butterfly<Forward>(f, v[i], v[i + half], w[(1 << stage) + block], s, Stages);
      }
    }
  }

  // Step `s` of a pass of `stages`.
  template <bool Forward>
  [[gnu::always_inline]] static void butterfly(const F& f, Vec& x, Vec& y, Vec w, int s,
                                               int stages) {
    if constexpr (Forward) {
      const Vec kept = F::kTight && s == 0 ? f.reduce(x) : x, product = f.scale(y, w);
      x = f.add(kept, product);
      y = f.subtract(kept, product);
    } else {
      const Vec sum = f.add(x, y);
      y = f.scale(f.subtract(x, y), w);
      x = s == stages - 1 || (F::kTight && s == 1) ? f.reduce(sum) : sum;
    }
  }
};

}  // namespace
}  // namespace ringloom
