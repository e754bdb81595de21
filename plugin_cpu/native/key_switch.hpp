// Hybrid key switching, in five sweeps: inverse NTTs, a crossing to QP, the rows that are divided
// by, a crossing back, and the rows that are kept. The key is read once, beside the NTTs.
//
// For each key, result c is round((sum_j raise(d_j) key[c][j] + P addend_c) / D), where the d_j are
// the digits of the switched component and D is P, times the primes of a rescale if there is one.
// Ciphertexts are `[component, *batch, limb, N]` and keys `[2, digit, limb, N]`, in the NTT domain.
#pragma once

#include <array>

#include "division.hpp"
#include "mod_up.hpp"

namespace ringloom {

class KeySwitch {
 public:
  // The results keep the first `kept` primes of Q. The other arguments are those of ModUp.
  KeySwitch(const Basis& basis, std::size_t special, const std::vector<std::size_t>& digits,
            std::size_t kept, const Primes& skipped = {});

  void relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const;
  // addend + the sum of x_t y_t, relinearized.
  void multiply(const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                const std::optional<Tensor>& addend, const Tensor& key, const Tensor& out) const;
  // One result for each key, permuted by its automorphism.
  void rotate(const Tensor& x, const std::vector<Tensor>& keys, const Automorphisms&,
              const std::vector<Tensor>& out) const;
  // The raised digits of x's second component, with the rows of Q divided by P.
  void rotation_digits(const Tensor& x, const Tensor& out) const { mod_up_.apply(x[1], out); }
  // One result of `rotate`, given those digits.
  void rotate_with_digits(const Automorphism&, const Tensor& x, const Tensor& digits,
                          const Tensor& key, const Tensor& out) const;

 private:
  using Source = std::array<Polynomial, 3>;  // two addends, and what is switched
  struct Target {
    std::vector<Rows> out;
    Key key;
  };
  class Pass;

  Target target(const Tensor& key, const Automorphism*, const Tensor& out) const;
  void run(const Source&, const std::vector<Target>&, std::vector<Rows> digits = {}) const;

  Division division_;
  ModUp mod_up_;  // which divides the kept rows by D already
};

}  // namespace ringloom
