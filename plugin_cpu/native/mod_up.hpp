// The first half of a key switch: the digits of a polynomial over Q, raised to QP, times a key.
#pragma once

#include <optional>
#include <vector>

#include "automorphism.hpp"
#include "conversion.hpp"
#include "sweep.hpp"

namespace ringloom {

// addend + 2^doublings times the sum of x_t y_t, which is computed chunk by chunk. With no rows it
// is zero.
struct Polynomial {
  std::optional<Rows> addend;
  std::vector<Rows> x{}, y{};
  int doublings = 0;

  // Halves the terms for as long as the second half repeats the first, as in a square or in 2 x y.
  void merge_terms();

  // Returns the chunk's words, which are in `spare` unless they exist already, or null for zero.
  const void* words(const Modulus&, std::size_t item, const Chunk&, void* spare, Bench&) const;
  void want(const Modulus&, std::size_t item, const Chunk&, Lookahead&) const;
};

// The rows of `[2, digit, limb, N]`, and the automorphism that follows it, if any.
struct Key {
  std::vector<Rows> halves[2];
  const Automorphism* automorphism;

  void want(const Modulus&, const Chunk&, Lookahead&) const;
};

class ModUp {
 public:
  // `basis` is `special` primes of P and then Q, which `digits` cuts into runs. Each raised row is
  // multiplied by its one of `factors`.
  //
  // The keys may have further special primes, `skipped`, in rows before those of the basis. They
  // then hold the secret times those primes, so the polynomial is first divided by them modulo Q.
  ModUp(Basis basis, std::size_t special, const std::vector<std::size_t>& digits,
        const Primes& skipped, const std::vector<std::uint64_t>& factors);

  const Basis& basis() const { return basis_; }
  std::size_t special() const { return special_; }
  std::size_t q_rows() const { return basis_.size() - special_; }
  // A chunk of the basis, with its row counted within Q.
  Chunk in_q(const Chunk& chunk) const { return {chunk.row - special_, chunk.begin, chunk.size}; }
  // P times the row's factor.
  std::uint64_t lift(std::size_t row) const { return lifts_[row]; }
  std::size_t digits() const { return digits_.size(); }
  Key key(const Tensor&, const Automorphism*, const Rows& result) const;

  // Writes the raised digits of x, `[*batch, limb, N]`, to `out`, `[digit, *batch, limb, N]`.
  void apply(const Tensor& x, const Tensor& out) const;

 private:
  friend class Raised;

  Basis basis_;
  std::size_t special_, skipped_rows_;
  std::vector<Conversion> digits_;
  std::vector<std::size_t> owners_;         // the digit that each row is in, or none for a row of P
  std::vector<std::uint64_t> own_factors_;  // of each row, in the digit that it belongs to
  std::vector<std::uint64_t> lifts_;
};

// The raised digits of one batch item. A chunk's row counts within the whole basis.
class Raised {
 public:
  // `stored` has the digits that ModUp::apply wrote. They need no `finish`, and `multiply` loads
  // them into the last rows of the bench.
  Raised(const ModUp&, const Polynomial& x, std::vector<Rows> stored = {});

  std::size_t stored_digits() const { return stored_.size(); }

  // Does all but the stages of the NTTs that stay within blocks.
  void start(std::size_t item);
  // Does the rest for one chunk, as a sweep reaches it. It needs row 0 of the bench.
  void finish(const Chunk&, Bench&) const;
  void want_unfinished(const Chunk&, Lookahead&) const;
  void want_finished(const Chunk&, Lookahead&) const;

  // Returns the digits and the key's rows of a finished chunk. The bench holds their lists.
  KeyRows operands(const Key&, const Chunk&, Bench&, KeyRows rows = {}) const;
  // Completes `rows` with a finished chunk and the key's, and puts their product in `out`. Except
  // for plain work, that is the chunk that the key's automorphism moves it to.
  void multiply(const Key&, const Chunk&, KeyRows rows, Form, void* const* out, Bench&) const;

  Columns row(std::size_t digit, std::size_t row) const {
    return blocks_[digit * plan_.basis_.size() + row];
  }

  static constexpr std::size_t kOtherBenchRows = 2;

 private:
  const Work* load_stored(std::size_t digit, const Chunk&, Bench&) const;

  const ModUp& plan_;
  const Polynomial& x_;
  const std::vector<Rows> stored_;
  const Blocks blocks_;
  std::vector<Crossing> crossings_;
  std::size_t item_ = 0;
};

}  // namespace ringloom
