// Rotations that stay over QP: they divide by nothing, so their results have every row of the
// basis.
#pragma once

#include "mod_up.hpp"

namespace ringloom {

class Hoisting {
 public:
  // The arguments are those of ModUp.
  Hoisting(const Basis& basis, std::size_t special, const std::vector<std::size_t>& digits,
           const Primes& skipped = {});

  // `terms[d]` is the result that diagonal d goes to, and its key: negative for P x itself.
  void sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
            const Automorphisms&, const std::vector<std::pair<std::size_t, int>>& terms,
            const std::vector<Tensor>& out) const;
  // The automorphism of (x0, 0) + the key product of x1, where x0 is over QP.
  void rotate(const std::shared_ptr<Automorphism>&, const Tensor& x0, const Tensor& x1,
              const Tensor& key, const Tensor& out) const;

 private:
  ModUp mod_up_;
};

}  // namespace ringloom
