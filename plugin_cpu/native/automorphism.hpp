// Galois automorphisms, which rotate or conjugate the slots.
//
// An entry is one of the N residues of a row. A chunk is 2^k adjacent entries of a row, starting at
// a multiple of 2^k.
#pragma once

#include <memory>
#include <vector>

#include "tensor.hpp"

namespace ringloom {

// The automorphism X -> X^element, for an odd `element`. In the NTT domain it permutes the entries
// of each row. All the entries of a chunk move to one chunk of the same size, so a row can be
// permuted one chunk at a time, with reads that stay in cache.
class Automorphism {
 public:
  Automorphism(std::size_t degree, std::uint64_t element);

  std::size_t degree() const { return 8 * moves_.size(); }
  // Returns the chunk of the operand that moves to chunk `c` of the result.
  Chunk source(const Chunk& c) const {
    const std::size_t start = starts_[c.begin / 8];
    return {c.row, (start / 8 * 8 + orders_[start % 8][c.begin % 8].low / 2) & -c.size, c.size};
  }
  // Returns the chunk of the result that chunk `c` of the operand moves to.
  Chunk destination(const Chunk& c) const {
    const std::size_t move = moves_[c.begin / 8];
    return {c.row, (move / 8 * 8 + places_[move % 8][c.begin % 8]) & -c.size, c.size};
  }
  // Returns the tables that let a kernel compute on the operand's chunk `source`, and store each
  // entry at its permuted position.
  Permutation permutation(const Chunk& source) const {
    return {moves_.data(), places_, orders_, source.begin};
  }

  // out = x(X^element). Both are `[*batch, limb, N]` in the NTT domain, and must not overlap.
  void apply(const Basis&, const Tensor& x, const Tensor& out) const;

 private:
  // Writes one chunk of the result to `out`, given the operand's whole `row`. `Word` is the integer
  // type of both tensors.
  template <class Word>
  void gather(const void* row, const Chunk&, void* out) const;

  // The tables say where each chunk of 8 entries goes, and which of eight patterns reorders it.
  // `Permutation` in row_kernels.hpp gives the layout of `moves_`, `places_` and `orders_`.
  // `starts_[g]` is the index of the operand's entry that becomes entry 8 * g of the result, and
  // `starts_[g] % 8` is the pattern of that entry's chunk.
  std::vector<std::uint32_t> moves_, starts_;
  std::uint32_t places_[8][8] = {};
  LaneIndex orders_[8][8] = {};
};

using Automorphisms = std::vector<std::shared_ptr<Automorphism>>;

}  // namespace ringloom
