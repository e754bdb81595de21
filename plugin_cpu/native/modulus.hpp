// `Modulus`, which is one prime with its NTT tables and row kernels, and `Basis`, an RNS basis.
//
// row_kernels.hpp defines the three forms of a residue (word, value and constant) and the ranges of
// values. It also defines an NTT's top, the three stages that split a row into independent blocks.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "pool.hpp"
#include "row_kernels.hpp"

namespace ringloom {

inline constexpr std::size_t kMaxPrimes = 1024;     // The most primes in a `Basis`.
inline constexpr std::size_t kLargestChunk = 2048;  // The limit of `Modulus::chunk()`.

using Primes = std::vector<std::uint64_t>;

// The entries [begin, begin + size) of the row with index `row`. `size` is a power of two that
// divides `begin`.
struct Chunk {
  std::size_t row, begin, size;
};

// These return the names of the instruction sets that this build has, and of those among them that
// this machine can run. The fastest is first.
std::vector<std::string> built_instruction_sets();
std::vector<std::string> instruction_sets();

// Returns bitreverse(i), over log2(degree) bits, for each i below `degree`.
std::vector<std::uint32_t> bit_reversal(std::size_t degree);

// A prime q of a ring of degree N, with its tables of NTT roots and the row kernels that suit it.
class Modulus {
 public:
  // `root` must have order 2N modulo `prime`, and `word_bytes`, the size of a word, is 4 or 8.
  Modulus(std::uint64_t prime, std::uint64_t root, std::size_t degree, std::size_t word_bytes,
          const std::string& instruction_set);

  std::uint64_t value() const { return prime_.value; }
  std::size_t degree() const { return prime_.degree; }
  std::size_t word_bytes() const { return word_bytes_; }
  // Returns the size of a chunk: the number of entries that a loop handles at a time, so that they
  // stay in cache. It divides the size of a block.
  std::size_t chunk() const { return std::min(degree() / kBlocks, kLargestChunk); }
  const Value* roots() const { return prime_.roots; }
  const Value* fractions() const { return prime_.fractions; }
  const Value* inverse_roots() const { return prime_.inverse_roots; }

  // Returns the address `count` words after `words`, or null if `words` is null.
  void* advance(const void* words, std::size_t count) const {
    return words ? static_cast<char*>(const_cast<void*>(words)) + count * word_bytes_ : nullptr;
  }

  // Scalar arithmetic modulo q, for building tables. `constant` and `one_over_degree` return x
  // and 1/N as constants, and the others return ordinary integers.
  std::uint64_t multiply(std::uint64_t x, std::uint64_t y) const {
    return static_cast<std::uint64_t>(static_cast<unsigned __int128>(x) * y % value());
  }
  std::uint64_t product(const std::vector<std::uint64_t>& factors) const;
  std::uint64_t power(std::uint64_t x, std::uint64_t exponent) const;
  std::uint64_t invert(std::uint64_t x) const { return power(x, value() - 2); }
  Value constant(std::uint64_t x) const { return kernels_->constant(prime_, x % value()); }
  Value one_over_degree() const { return one_over_degree_; }

  // Runs one of this prime's kernels, as in `q(&RowKernels::centre, row, length)`.
  template <class Kernel, class... Arguments>
  void operator()(Kernel RowKernels::* kernel, const Arguments&... arguments) const {
    (kernels_->*kernel)(prime_, arguments...);
  }

  // Turns words into values of at most q.
  void load(const void* words, Value* out, std::size_t length) const {
    kernels_->load(prime_, words, nullptr, out, length);
  }
  // Turns words into centred values, multiplied by `factor`, which is an ordinary integer.
  void load_factor(const void* words, Value* out, std::size_t length, std::uint64_t factor) const {
    const Value scale = constant(factor);
    kernels_->load(prime_, words, &scale, out, length);
  }
  // Writes the first `length` entries of a `Sum` as words. Without `length`, it writes all N.
  void combine(const Sum& sum, void* out, std::size_t length) const {
    kernels_->combine(prime_, sum, out, {0, length});
  }
  void combine(const Sum& sum, void* out) const { combine(sum, out, degree()); }
  // out = x * y, entry by entry, on whole rows of words.
  void multiply_rows(const void* x, const void* y, void* out) const;

  // Does the forward NTT of a whole row of values, in place. It leaves lazy values.
  void forward(Value* row) const;
  // Does the inverse NTT of a whole row of words. `out` receives N times the coefficients, as
  // values of at most q.
  void load_inverse(const void* words, Value* out) const;
  // These do all the NTT stages but the top, in place, when they are called on each chunk of a row.
  // `values` points to a chunk of `chunk()` entries, which starts at position `begin` of its row.
  //
  // A block must be contiguous and its chunks must come in ascending order, because some stages
  // span the whole block. The forward NTT does those stages in the call for the block's first
  // chunk, and the inverse NTT in the call for its last.
  void forward_chunk(Value* values, std::size_t begin, Prefetch*) const;
  void inverse_chunk(Value* values, std::size_t begin, Prefetch*) const;

  // out = addend + factor * x, as values of at most q. x is a whole row of arbitrary int64 numbers,
  // and `addend` is a row of lazy values or null.
  void load_integers(const void* x, std::uint64_t factor, const Value* addend, Value* out) const;

 private:
  // Returns `RowKernels::piece`, or the size of a chunk if that is smaller.
  std::size_t piece() const { return std::min(chunk(), kernels_->piece); }

  Prime prime_;
  std::size_t word_bytes_;
  const RowKernels* kernels_;
  Value one_over_degree_;
  std::unique_ptr<Buffer> tables_;
};

// An RNS basis: one or more distinct primes with the same degree and word size. Prime i belongs to
// row i of a polynomial.
class Basis {
 public:
  explicit Basis(std::vector<std::shared_ptr<Modulus>> moduli);

  const Modulus& operator[](std::size_t row) const { return *moduli_[row]; }
  std::size_t size() const { return moduli_.size(); }
  std::size_t degree() const { return moduli_[0]->degree(); }
  std::size_t word_bytes() const { return moduli_[0]->word_bytes(); }

  // These return the basis of the rows in `span`, and that of all the other rows.
  Basis rows(Span span) const;
  Basis without(Span span) const;
  // Returns whether both bases have the same degree and word size. Their primes may differ.
  bool same_ring(const Basis& other) const;
  // Returns the product of this basis's primes, modulo `modulus`.
  std::uint64_t product_modulo(const Modulus& modulus) const;

 private:
  std::vector<std::shared_ptr<Modulus>> moduli_;
};

}  // namespace ringloom
