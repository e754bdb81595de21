// Hybrid key switching, fused with any ciphertext product before it, and with any rescale or
// automorphism after it.
//
// For each key, component c of the result, before any automorphism, is
//
//   round((the sum over j of raise(d_j) * key[c][j] + P * addend_c) / D),
//
// where the d_j are the digits of the switched polynomial, `raise` is their mod-up, and the addends
// are the ciphertext's components that are not switched. D is P, times the primes of a rescale if
// there is one. The rows of D's primes are "dropped", and the others are "kept".
//
// Ciphertexts are `[component, *batch, limb, N]` and keys are `[2, digit, limb, N]`, in the NTT
// domain and with residues in [0, q).
//
// The work is five parallel loops, of which the last three run once for each key. They do each NTT
// in two parts. Its top is the first three forward stages, or the last three inverse stages. The
// other stages stay within one of a row's 8 equal blocks.
//   1. The inverse NTTs of the switched polynomial, within blocks.
//   2. The inverse top, the base conversion of each digit to QP, and the forward top.
//   3. On the dropped rows: the digits' forward NTTs within blocks, the key product, and its
//      inverse NTTs within blocks.
//   4. The inverse top, the base conversion of those rows to the kept primes, and the forward top.
//   5. On the kept rows: the forward NTTs within blocks, the key product, the division by D and the
//      automorphism.
#pragma once

#include <array>

#include "division.hpp"
#include "mod_up.hpp"

namespace ringloom {

// The plan of a key switch at one depth.
class KeySwitch {
 public:
  // The results keep the first `kept` primes of Q, and are rescaled by any other primes of Q. The
  // constructor of `ModUp` describes the other arguments.
  KeySwitch(const Basis& basis, std::size_t special, const std::vector<std::size_t>& digits,
            std::size_t kept, const Primes& skipped = {});

  // out = (x0, x1) + the key switch of x2, where x0, x1 and x2 are the components of x.
  void relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const;
  // out = addend + the sum over t of the ciphertext products x[t] * y[t], relinearized.
  void multiply(const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                const std::optional<Tensor>& addend, const Tensor& key, const Tensor& out) const;
  // out[k] = automorphism_k((x0, 0) + the key switch of x1 with keys[k]). The rotations are
  // hoisted: they share the raised digits of x1.
  void rotate(const Tensor& x, const std::vector<Tensor>& keys, const Automorphisms&,
              const std::vector<Tensor>& out) const;
  // Writes the raised digits of x1 as `[digit, *batch, limb, N]`, for `rotate_with_digits`. Each
  // kept row is already multiplied by the inverse of D modulo its prime.
  void rotation_digits(const Tensor& x, const Tensor& out) const { mod_up_.apply(x[1], out); }
  // Computes one result of `rotate`, given the `digits` that `rotation_digits` wrote.
  void rotate_with_digits(const Automorphism&, const Tensor& x, const Tensor& digits,
                          const Tensor& key, const Tensor& out) const;

 private:
  // The addends of components 0 and 1, and then the polynomial that is switched.
  using Source = std::array<DeferredPolynomial, 3>;
  // A key, and in `out` the two components to which its key switch is written.
  struct Target {
    std::vector<Rows> out;
    Key key;
  };
  class Pass;

  Target target(const Tensor& key, const Automorphism*, const Tensor& out) const;
  void run(const Source&, const std::vector<Target>&, std::vector<Rows> digits = {}) const;

  Division division_;
  ModUp mod_up_;  // It multiplies each kept row by the inverse of D.
};

}  // namespace ringloom
