// The first half of a hybrid key switch: mod-up and the key product.
//
// A polynomial mod Q is cut into digits, which are its remainders modulo groups of Q's primes.
// Mod-up, or raising, extends each digit to all the primes of QP by base conversion. The key
// product is the sum over j of raised digit j times digit j of the key.
//
// An item is one polynomial of a batch, and a chunk is a part of a row that fits the cache. `sweep`
// is the parallel loop over chunks, and a `ChunkScratch` is one thread's scratch in that loop. A
// word is a residue as tensors store it, and a value is one in the kernels' working form. Methods
// that take a `Lookahead` compute nothing: they queue a chunk's memory there, to be prefetched.
#pragma once

#include <optional>
#include <vector>

#include "automorphism.hpp"
#include "conversion.hpp"
#include "sweep.hpp"

namespace ringloom {

// The polynomial addend + 2^doublings * (the sum over t of x[t] * y[t]), in the NTT domain. It is
// computed one chunk at a time where it is needed, so that a ciphertext product is never stored.
// The products x[t] * y[t] are its terms. With no addend and no terms it is zero.
struct DeferredPolynomial {
  std::optional<Rows> addend;
  std::vector<Rows> x{}, y{};
  int doublings = 0;

  // Saves multiplications without changing the polynomial. While the second half of the terms
  // repeats the first, it drops the second half and adds 1 to `doublings`. For example, the square
  // of a ciphertext (c0, c1) has the component c0 * c1 + c1 * c0, which becomes 2 * (c0 * c1).
  void merge_terms();

  // Returns the address of one chunk's words. If there are terms, it computes the words into
  // `spare`. With no terms, it returns an address within the addend, or null if there is no addend.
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
  // The first `special` primes of `basis` are those of P, and the rest are those of Q. `digits`
  // gives the number of primes of Q in each digit. Row i of every raised digit is multiplied by
  // `factors[i]`, which lets a caller merge a later multiplication into the mod-up.
  //
  // `skipped` lists any special primes that the keys have but this key switch leaves out of P. In a
  // key, their rows come before the rows of the basis. Let S be their product. A key holds the
  // secret that it switches from, times S * P, but the mod-down removes only the factor P. So the
  // mod-up first divides the polynomial by S, modulo Q.
  ModUp(Basis basis, std::size_t special, const std::vector<std::size_t>& digits,
        const Primes& skipped, const std::vector<std::uint64_t>& factors);

  const Basis& basis() const { return basis_; }
  std::size_t special() const { return special_; }
  std::size_t q_rows() const { return basis_.size() - special_; }
  // Takes a chunk on a row of Q, numbered as in the basis, and numbers it as in a polynomial mod Q.
  Chunk in_q(const Chunk& chunk) const { return {chunk.row - special_, chunk.begin, chunk.size}; }
  // Returns P * `factors[row]` modulo the row's prime. A key product carries this factor, so a
  // polynomial must be multiplied by it before being added to a key product.
  std::uint64_t addend_factor(std::size_t row) const { return addend_factors_[row]; }
  std::size_t digits() const { return digits_.size(); }
  // Checks a key's tensor against this plan and the operation's `result`. Returns a view of the key
  // without the rows of the skipped primes.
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
  // `own_factors_[i]`, which is `factors[i]` / S. The entries for the rows of P are not used.
  std::vector<std::uint64_t> own_factors_;
  std::vector<std::uint64_t> addend_factors_;
};

// The raised digits of one batch item at a time, in scratch memory.
//
// Call `start` for an item, and then, within a sweep, `finish` and `multiply` on each chunk.
// `start` leaves most of the forward NTTs to `finish`, so that a finished chunk is still in cache
// when the key multiplies it. A chunk's `row` is its index in the whole basis, P included.
class RaisedDigits {
 public:
  // If `stored` is empty, the digits are raised from `x`. Otherwise `stored` has the raised digits
  // that `ModUp::apply` wrote earlier, and `finish` must not be called. Each chunk of stored digit
  // j is then loaded into row `kReservedScratchRows + j` of the ChunkScratch.
  RaisedDigits(const ModUp&, const DeferredPolynomial& x, std::vector<Rows> stored = {});

  std::size_t stored_digits() const { return stored_.size(); }

  // Selects the item. Unless the digits are stored, it also does the inverse NTTs of `x`, the base
  // conversions, and the first three stages of the forward NTTs.
  void start(std::size_t item);
  // Finishes the forward NTTs on one chunk of every digit. It uses row 0 of the ChunkScratch.
  void finish(const Chunk&, ChunkScratch&) const;
  // Queues the memory that `finish` needs for a chunk.
  void prefetch_unfinished(const Chunk&, Lookahead&) const;
  // Queues a chunk of digits that are finished or stored already.
  void prefetch_finished(const Chunk&, Lookahead&) const;

  // Returns the key product's operands for a finished chunk: a copy of `rows` that also points to
  // that chunk of each raised digit and of the key. The lists of pointers live in the ChunkScratch,
  // and are valid until its next use.
  KeyRows operands(const Key&, const Chunk&, ChunkScratch&, KeyRows rows = {}) const;
  // Writes component c of a finished chunk's key product to `out[c]`, after adding the terms that
  // the caller has set in `rows` (see `KeyRows`). The `Form` says whether to write values or words.
  // Words are also permuted by the key's automorphism, if it has one, and `out[c]` must then point
  // to the chunk that `Automorphism::destination` gives.
  void multiply(const Key&, const Chunk&, KeyRows rows, Form, void* const* out,
                ChunkScratch&) const;

  // Returns one row of a raised digit.
  Columns row(std::size_t digit, std::size_t row) const {
    return blocks_[digit * plan_.basis_.size() + row];
  }

  // This many rows at the start of a ChunkScratch are left free of stored digits. A key switch
  // computes its two addends there, as the `spare` of `DeferredPolynomial::words`.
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
