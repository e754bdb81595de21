#pragma once

#include <vector>

#include "tensor.hpp"

namespace ringloom {

// X -> X^element in the NTT domain. It maps each aligned block of a row to another, so its reads
// stay within cache lines that were just used.
class Automorphism {
 public:
  Automorphism(std::size_t degree, std::uint64_t element);

  std::size_t degree() const { return sources_.size(); }
  // The entry that each entry of the result comes from.
  const std::uint32_t* sources() const { return sources_.data(); }
  void apply(const Basis&, const Tensor& x, const Tensor& out) const;

 private:
  std::vector<std::uint32_t> sources_;
};

}  // namespace ringloom
