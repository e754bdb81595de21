#pragma once

#include <memory>
#include <vector>

#include "tensor.hpp"

namespace ringloom {

// X -> X^element in the NTT domain. It maps each aligned run of a row to another, so its reads stay
// within cache lines that were just used.
class Automorphism {
 public:
  Automorphism(std::size_t degree, std::uint64_t element);

  std::size_t degree() const { return 8 * moves_.size(); }
  // The chunk that this one comes from, and the one that it goes to.
  Chunk source(const Chunk& c) const {
    const std::size_t start = starts_[c.begin / 8];
    return {c.row, (start / 8 * 8 + orders_[start % 8][c.begin % 8].low / 2) & -c.size, c.size};
  }
  Chunk destination(const Chunk& c) const {
    const std::size_t move = moves_[c.begin / 8];
    return {c.row, (move / 8 * 8 + places_[move % 8][c.begin % 8]) & -c.size, c.size};
  }
  Turn turn(const Chunk& source) const { return {moves_.data(), places_, orders_, source.begin}; }

  void apply(const Basis&, const Tensor& x, const Tensor& out) const;

 private:
  template <class Word>
  void gather(const void* row, const Chunk&, void* out) const;

  // As in Turn. `starts_` has the entry that the first of each run of the result comes from.
  std::vector<std::uint32_t> moves_, starts_;
  std::uint32_t places_[8][8] = {};
  Lane orders_[8][8] = {};
};

using Automorphisms = std::vector<std::shared_ptr<Automorphism>>;

}  // namespace ringloom
