// The first half of a hybrid key switch: mod-up and the key product.
//
// A polynomial mod Q is cut into digits, which are its remainders modulo groups of Q's primes.
// Mod-up, or raising, extends each digit to all the primes of QP by base conversion. The key
// product is the sum over j of raised digit j times digit j of the key.
#pragma once

#include <optional>
#include <vector>

#include "automorphism.hpp"
#include "conversion.hpp"
#include "sweep.hpp"

namespace ringloom {

// The polynomial addend + 2^doublings * (the sum over t of x[t] y[t]), in the NTT domain. It is
// computed one chunk at a time where it is needed, so that a ciphertext product is never stored.
// With no addend and no terms it is zero.
struct DeferredPolynomial {
  std::optional<Rows> addend;
  std::vector<Rows> x{}, y{};
  int doublings = 0;

  // Replaces the terms by their first half and one more doubling, for as long as the second half
  // repeats the first. That saves products in a square or in 2 x y.
  void merge_terms();

  // Returns the words of one chunk, or null if the polynomial is zero. With only an addend they are
  // the addend's own memory, and otherwise they are computed into `spare`.
  const void* words(const Modulus&, std::size_t item, const Chunk&, void* spare,
                    ChunkScratch&) const;
  void add_prefetches(const Modulus&, std::size_t item, const Chunk&, Lookahead&) const;
};

// An evaluation key `[2, digit, limb, N]`, in which `halves[c][j]` is component c of digit j.
// `automorphism` is applied to the result of the key switch, and may be null.
struct Key {
  std::vector<Rows> halves[2];
  const Automorphism* automorphism;

  void add_prefetches(const Modulus&, const Chunk&, Lookahead&) const;
};

// The plan of a mod-up, with one base conversion for each digit.
class ModUp {
 public:
  // `basis` has the `special` primes of P first, and then those of Q. `digits` gives the number of
  // primes of Q in each digit. Row i of every raised digit is multiplied by `factors[i]`.
  //
  // `skipped` lists any special primes that the keys have but this key switch leaves out. In a
  // key, their rows come before the rows of the basis. The secret in a key is multiplied by those
  // primes too, so the polynomial is first divided by them modulo Q.
  ModUp(Basis basis, std::size_t special, const std::vector<std::size_t>& digits,
        const Primes& skipped, const std::vector<std::uint64_t>& factors);

  const Basis& basis() const { return basis_; }
  std::size_t special() const { return special_; }
  std::size_t q_rows() const { return basis_.size() - special_; }
  // Returns a chunk of the basis with its row renumbered from the first row of Q.
  Chunk in_q(const Chunk& chunk) const { return {chunk.row - special_, chunk.begin, chunk.size}; }
  // Returns P times `factors[row]`. A polynomial is multiplied by this to add it to a key product.
  std::uint64_t addend_factor(std::size_t row) const { return addend_factors_[row]; }
  std::size_t digits() const { return digits_.size(); }
  // Checks a key's tensor against this plan, and returns its rows without the skipped ones.
  Key key(const Tensor&, const Automorphism*, const Rows& result) const;

  // Writes the raised digits of x, `[*batch, limb, N]`, to `out`, `[digit, *batch, limb, N]`.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  friend class RaisedDigits;

  Basis basis_;
  std::size_t special_, skipped_rows_;
  // The conversion of each digit.
  std::vector<ConversionPlan> digits_;
  // The digit that each row belongs to. For a row of P it is the number of digits.
  std::vector<std::size_t> owners_;
  // On the rows of its own primes a digit needs no conversion: row i is the polynomial's row times
  // `own_factors_[i]`, which is `factors[i]` divided by the skipped primes.
  std::vector<std::uint64_t> own_factors_;
  std::vector<std::uint64_t> addend_factors_;
};

// The raised digits of one batch item at a time, in scratch memory.
//
// Call `start` for an item, and then, within a sweep, `finish` and `multiply` on each chunk. The
// NTTs are left unfinished at first, so that each chunk is multiplied by the key while the chunk
// is in cache. The chunks passed here number their rows within the whole basis.
class RaisedDigits {
 public:
  // Raises the digits of `x`, unless `stored` has digits that `ModUp::apply` wrote earlier. Stored
  // digits need no `finish`. They are loaded into a ChunkScratch, after its reserved rows.
  RaisedDigits(const ModUp&, const DeferredPolynomial& x, std::vector<Rows> stored = {});

  std::size_t stored_digits() const { return stored_.size(); }

  // Does the inverse NTTs, the base conversions and the top three stages of the forward NTTs.
  void start(std::size_t item);
  // Finishes the forward NTTs on one chunk of every digit. It uses row 0 of the ChunkScratch.
  void finish(const Chunk&, ChunkScratch&) const;
  // Queues the memory that `finish` needs for a chunk.
  void prefetch_unfinished(const Chunk&, Lookahead&) const;
  // Queues a chunk of digits that are finished or stored already.
  void prefetch_finished(const Chunk&, Lookahead&) const;

  // Returns `rows` with the digits and the key's rows of a finished chunk filled in. The lists of
  // pointers live in the ChunkScratch, and are valid until its next use.
  KeyRows operands(const Key&, const Chunk&, ChunkScratch&, KeyRows rows = {}) const;
  // Writes the key product of a finished chunk, plus the addends in `rows`, to `out`. In the form
  // `kWords` the key's automorphism is applied too, so `out` must point to the chunk that
  // `Automorphism::destination` gives.
  void multiply(const Key&, const Chunk&, KeyRows rows, Form, void* const* out,
                ChunkScratch&) const;

  // Returns one row of a raised digit.
  Columns row(std::size_t digit, std::size_t row) const {
    return blocks_[digit * plan_.basis_.size() + row];
  }

  // The first rows of a ChunkScratch are reserved for computing deferred polynomials.
  static constexpr std::size_t kReservedScratchRows = 2;

 private:
  const Value* load_stored(std::size_t digit, const Chunk&, ChunkScratch&) const;

  const ModUp& plan_;
  const DeferredPolynomial& x_;
  const std::vector<Rows> stored_;
  const BlockedRows blocks_;
  std::vector<BaseConversion> conversions_;
  std::size_t item_ = 0;
};

}  // namespace ringloom
