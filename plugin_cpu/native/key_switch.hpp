// Hybrid key switching, fused row by row so that no raised digit or accumulator reaches memory.
//
// For each key, result c is round((sum_j raise(d_j) key[c][j] + P addend_c) / D), where the d_j are
// the digits of the switched component and D is P, times the primes of a rescale if there is one.
// Ciphertexts are `[component, *batch, limb, N]` and keys `[2, digit, limb, N]`, in the NTT domain.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "automorphism.hpp"
#include "conversion.hpp"

namespace ringloom {

class KeySwitch {
 public:
  // `basis` is `special` primes of P and then Q, which `digits` cuts into runs. The results keep
  // the first `kept` primes of Q.
  KeySwitch(Basis basis, std::size_t special, const std::vector<std::size_t>& digits,
            std::size_t kept);

  void relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const;
  void multiply(const Tensor& x, const Tensor& y, const Tensor& key, const Tensor& out) const;
  // One result for each key, permuted by its automorphism.
  void rotate(const Tensor& x, const std::vector<Tensor>& keys,
              const std::vector<std::shared_ptr<Automorphism>>& automorphisms,
              const std::vector<Tensor>& out) const;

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
  struct Target;
  class Pass;

  Target target(const Tensor& key, const Automorphism*, const Tensor& out) const;
  void run(const Source&, const std::vector<Target>&) const;

  Basis basis_;
  std::size_t special_, digit_rows_ = 0;
  std::vector<Digit> digits_;
  Division division_;
  std::vector<std::uint64_t> special_product_;  // P modulo each prime of the basis
};

}  // namespace ringloom
