// One prime with its tables and kernels, and a basis of such primes.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "pool.hpp"
#include "row_kernels.hpp"

namespace ringloom {

inline constexpr std::size_t kMostPrimes = 1024;
inline constexpr std::size_t kLargestChunk = 2048;

using Primes = std::vector<std::uint64_t>;

// An aligned run of positions in a row.
struct Chunk {
  std::size_t row, begin, size;
};

// Those in this build, and those of them that this machine can run. The fastest is first.
std::vector<std::string> built_instruction_sets();
std::vector<std::string> instruction_sets();

// The reversal of each index below `degree`.
std::vector<std::uint32_t> bit_reversal(std::size_t degree);

class Modulus {
 public:
  Modulus(std::uint64_t prime, std::uint64_t root, std::size_t degree, std::size_t word_bytes,
          const std::string& instruction_set);

  std::uint64_t value() const { return prime_.value; }
  std::size_t degree() const { return prime_.degree; }
  std::size_t word_bytes() const { return word_bytes_; }
  std::size_t chunk() const { return std::min(degree() / kBlocks, kLargestChunk); }
  const Work* roots() const { return prime_.roots; }
  const Work* fractions() const { return prime_.fractions; }
  const Work* inverse_roots() const { return prime_.inverse_roots; }

  // A row of words from `count` on. A null row stays null.
  void* advance(const void* words, std::size_t count) const {
    return words ? static_cast<char*>(const_cast<void*>(words)) + count * word_bytes_ : nullptr;
  }

  std::uint64_t multiply(std::uint64_t x, std::uint64_t y) const {
    return static_cast<std::uint64_t>(static_cast<unsigned __int128>(x) * y % value());
  }
  std::uint64_t product(const std::vector<std::uint64_t>& factors) const;
  std::uint64_t power(std::uint64_t x, std::uint64_t exponent) const;
  std::uint64_t invert(std::uint64_t x) const { return power(x, value() - 2); }
  Work constant(std::uint64_t x) const { return kernels_->constant(prime_, x % value()); }
  Work one_over_degree() const { return one_over_degree_; }

  // Runs one of this prime's kernels: modulus(&RowKernels::forward, row).
  template <class Kernel, class... Arguments>
  void operator()(Kernel RowKernels::* kernel, const Arguments&... arguments) const {
    (kernels_->*kernel)(prime_, arguments...);
  }

  void load(const void* words, Work* out, std::size_t length) const {
    kernels_->load(prime_, words, nullptr, out, length);
  }
  void load_factor(const void* words, Work* out, std::size_t length, std::uint64_t factor) const {
    const Work scale = constant(factor);
    kernels_->load(prime_, words, &scale, out, length);
  }
  void combine(const Sum& sum, void* out, std::size_t length) const {
    kernels_->combine(prime_, sum, out, {0, length});
  }
  void combine(const Sum& sum, void* out) const { combine(sum, out, degree()); }
  void multiply_rows(const void* x, const void* y, void* out) const;

  // The NTT of a whole row, and N times the coefficients of a row of words.
  void forward(Work* row) const;
  void load_inverse(const void* words, Work* out) const;
  // The stages below the top, for the chunk at `work`, which starts at position `begin`. The chunks
  // of a block come in order: going forward the first one starts on all of it, and going back the
  // last one finishes it.
  void forward_chunk(Work* work, std::size_t begin, Prefetch*) const;
  void inverse_chunk(Work* work, std::size_t begin, Prefetch*) const;

  // out = addend + factor x, for a row of int64 values. `addend` may be null.
  void lift(const void* x, std::uint64_t factor, const Work* addend, Work* out) const;

 private:
  std::size_t piece() const { return std::min(chunk(), kernels_->piece); }

  Prime prime_;
  std::size_t word_bytes_;
  const RowKernels* kernels_;
  Work one_over_degree_;
  std::unique_ptr<Block> tables_;
};

// One or more distinct primes of one ring and word size.
class Basis {
 public:
  explicit Basis(std::vector<std::shared_ptr<Modulus>> moduli);

  const Modulus& operator[](std::size_t row) const { return *moduli_[row]; }
  std::size_t size() const { return moduli_.size(); }
  std::size_t degree() const { return moduli_[0]->degree(); }
  std::size_t word_bytes() const { return moduli_[0]->word_bytes(); }

  Basis rows(Span span) const;
  Basis without(Span span) const;
  bool same_ring(const Basis& other) const;
  std::uint64_t product_modulo(const Modulus& modulus) const;

 private:
  std::vector<std::shared_ptr<Modulus>> moduli_;
};

}  // namespace ringloom
