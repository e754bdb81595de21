// Hoisted rotations for linear transforms. They omit the mod-down, so their results are modulo QP
// and carry a factor P. The caller adds many results up, and divides by P once.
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
  // times baby steps. With x = (x0, x1), baby step k is
  //
  //   automorphism_k((P x0, 0) + the key product of x1 with keys[k]).
  //
  // `terms[d]` is a pair (s, k), which adds diagonal d times baby step k to out[s]. A negative k
  // stands for P x, unrotated. `x` is `[2, *batch, limb, N]` modulo Q, and each result has those
  // axes modulo QP. `diagonals` is `[diagonal, limb, length]` modulo QP. Its rows may be compact,
  // which means that each word stands for a run of equal entries (see `repeat_bits`).
  void sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
            const Automorphisms&, const std::vector<std::pair<std::size_t, int>>& terms,
            const std::vector<Tensor>& out) const;
  // out = automorphism((x0, 0) + the key product of x1). x0 is modulo QP and already carries the
  // factor P, while x1 is modulo Q.
  void rotate(const std::shared_ptr<Automorphism>&, const Tensor& x0, const Tensor& x1,
              const Tensor& key, const Tensor& out) const;

 private:
  ModUp mod_up_;
};

}  // namespace ringloom
