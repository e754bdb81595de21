// Hoisted rotations for linear transforms. They omit the mod-down, so their results are modulo QP
// and carry a factor P. The caller adds many results up, and divides by P once.
#pragma once

#include "mod_up.hpp"

namespace ringloom {

// The plan of such rotations at one depth. Tensors are in the NTT domain.
class Hoisting {
 public:
  // The constructor of `ModUp` describes the arguments.
  Hoisting(const Basis& basis, std::size_t special, const std::vector<std::size_t>& digits,
           const Primes& skipped = {});

  // Computes the inner sums of a baby-step giant-step transform. Each result is a sum of diagonals
  // times baby steps. With x = (x0, x1), baby step k is
  //
  //   automorphism_k((P * x0, 0) + the key product of x1 with keys[k]).
  //
  // `terms[d]` is a pair (s, k), which makes diagonal d times baby step k a term of out[s]. Each
  // result needs at least one term. A negative k stands for P * x, unrotated.
  //
  // `x` is `[2, *batch, limb, N]` modulo Q, and each result has those axes modulo QP. `diagonals`
  // is `[diagonal, limb, length]` modulo QP. Full-length diagonals have a `length` of N. Compact
  // ones have a power of two up to N / 8, and each stored residue then stands for N / `length`
  // adjacent, equal entries.
  void sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
            const Automorphisms&, const std::vector<std::pair<std::size_t, int>>& terms,
            const std::vector<Tensor>& out) const;
  // out = automorphism((x0, 0) + the key product of x1 with `key`). `out` and x0 are modulo QP and
  // carry the factor P. x1 is modulo Q, and has no such factor.
  void rotate(const std::shared_ptr<Automorphism>&, const Tensor& x0, const Tensor& x1,
              const Tensor& key, const Tensor& out) const;

 private:
  ModUp mod_up_;
};

}  // namespace ringloom
