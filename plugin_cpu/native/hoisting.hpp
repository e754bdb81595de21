// Hoisted rotations for linear transforms. They omit the mod-down, so their results are over QP and
// carry a factor P. The caller adds many of them up, and divides by P once.
#pragma once

#include "mod_up.hpp"

namespace ringloom {

// The plan of such rotations at one depth. Tensors are in the NTT domain.
class Hoisting {
 public:
  // The arguments mean what they do for `ModUp`.
  Hoisting(const Basis& basis, std::size_t special, const std::vector<std::size_t>& digits,
           const Primes& skipped = {});

  // Computes the inner sums of a baby-step giant-step transform. Each result is a sum of diagonals
  // times baby steps, and baby step k is automorphism k of (P x0, 0) + the key product of x1.
  //
  // `terms[d]` is a pair (s, k), which adds diagonal d times baby step k to out[s]. A negative k
  // stands for P x, unrotated. `x` is `[2, *batch, limb, N]` over Q, each result is the same over
  // QP, and `diagonals` is `[diagonal, limb, length]` over QP, with rows that may be compact.
  void sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
            const Automorphisms&, const std::vector<std::pair<std::size_t, int>>& terms,
            const std::vector<Tensor>& out) const;
  // out = the automorphism of (x0, 0) + the key product of x1. x0 is over QP, and x1 over Q.
  void rotate(const std::shared_ptr<Automorphism>&, const Tensor& x0, const Tensor& x1,
              const Tensor& key, const Tensor& out) const;

 private:
  ModUp mod_up_;
};

}  // namespace ringloom
