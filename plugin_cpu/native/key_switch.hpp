// Hybrid key switching, fused row by row so that no raised digit or accumulator reaches memory.
//
// For each key, result c is round((sum_j raise(d_j) key[c][j] + P addend_c) / D), where the d_j are
// the digits of the switched component and D is P, times the primes of a rescale if there is one.
// Ciphertexts are `[component, *batch, limb, N]` and keys `[2, digit, limb, N]`, in the NTT domain.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "automorphism.hpp"
#include "conversion.hpp"

namespace ringloom {

using Automorphisms = std::vector<std::shared_ptr<Automorphism>>;

class KeySwitch {
 public:
  // `basis` is `special` primes of P and then Q, which `digits` cuts into runs. The results keep
  // the first `kept` primes of Q.
  KeySwitch(Basis basis, std::size_t special, const std::vector<std::size_t>& digits,
            std::size_t kept);

  void relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const;
  // addend + the sum of x_t y_t, relinearized.
  void multiply(const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                const std::optional<Tensor>& addend, const Tensor& key, const Tensor& out) const;
  // One result for each key, permuted by its automorphism.
  void rotate(const Tensor& x, const std::vector<Tensor>& keys, const Automorphisms&,
              const std::vector<Tensor>& out) const;

  // These two divide by nothing, so their results have every row of the basis. `terms[d]` is the
  // result that diagonal d goes to, and its key: negative for P x itself.
  void hoisted_sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
                    const Automorphisms&, const std::vector<std::pair<std::size_t, int>>& terms,
                    const std::vector<Tensor>& out) const;
  void raised_rotate(const std::shared_ptr<Automorphism>&, const Tensor& x0, const Tensor& x1,
                     const Tensor& key, const Tensor& out) const;

 private:
  // Returns a Q row of an addend (components 0 and 1; null if there is none) or of what is switched
  // (component 2). A row that has to be computed goes in `spare`.
  using Source =
      std::function<const void*(int component, std::size_t item, std::size_t row, void* spare)>;

  struct Digit {
    Span rows;  // within the basis
    std::size_t first_place;
    Conversion conversion;
  };
  struct Key {
    std::vector<Rows> halves[2];
    const Automorphism* automorphism;
  };
  struct Target;
  class Raising;
  class Pass;
  class Hoisting;

  Key key(const Tensor&, const Automorphism*, const Rows& result) const;
  Target target(const Tensor& key, const Automorphism*, const Tensor& out) const;
  void run(const Source&, const std::vector<Target>&) const;

  Basis basis_;
  std::size_t special_, digit_rows_ = 0;
  std::vector<Digit> digits_;
  Division division_;
  std::vector<std::uint64_t> special_product_;  // P modulo each prime of the basis
};

}  // namespace ringloom
