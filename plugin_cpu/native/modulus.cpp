#include "modulus.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "require.hpp"

namespace ringloom {
namespace {

struct InstructionSet {
  std::string name;
  const RowKernels& (*kernels)(const Prime&, std::size_t);
  bool runs_here;
};

std::vector<InstructionSet> built() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 =
      avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
  sets.push_back({"avx512", avx512_kernels, avx512});
  sets.push_back({"avx2", avx2_kernels, avx2});
#elif defined(__aarch64__)
  sets.push_back({"neon", neon_kernels, true});
#endif
  sets.push_back({"portable", portable_kernels, true});
  return sets;
}

std::vector<InstructionSet> supported() {
  auto sets = built();
  std::erase_if(sets, [](const InstructionSet& set) { return !set.runs_here; });
  return sets;
}

std::vector<std::string> names_of(const std::vector<InstructionSet>& sets) {
  std::vector<std::string> names;
  for (const auto& set : sets) names.push_back(set.name);
  return names;
}

// Stores the real number 1 + root/prime as the sum of two doubles, for `Prime::fractions`. out[0]
// is the double nearest to that number, and out[1] is the number minus out[0].
void store_fraction(std::uint64_t root, std::uint64_t prime, Value* out) {
  const __int128 scaled = static_cast<__int128>(root) << 52, nearest = (scaled + prime / 2) / prime;
  const double remainder = static_cast<double>(scaled - nearest * prime);
  out[0] = std::bit_cast<Value>(1 + static_cast<double>(nearest) * 0x1p-52);
  out[1] = std::bit_cast<Value>(remainder / static_cast<double>(prime) * 0x1p-52);
}

}  // namespace

std::vector<std::string> built_instruction_sets() { return names_of(built()); }
std::vector<std::string> instruction_sets() { return names_of(supported()); }

std::vector<std::uint32_t> bit_reversal(std::size_t degree) {
  require(std::has_single_bit(degree) && degree >= 16 && degree <= 1 << 17,
          "the degree must be a power of two from 2^4 to 2^17");
  std::vector<std::uint32_t> reversed(degree);
  for (std::size_t i = 1; i < degree; ++i) {
    reversed[i] = static_cast<std::uint32_t>(reversed[i / 2] / 2 + i % 2 * degree / 2);
  }
  return reversed;
}

Modulus::Modulus(std::uint64_t prime, std::uint64_t root, std::size_t degree,
                 std::size_t word_bytes, const std::string& instruction_set)
    : prime_{prime, prime, 0, degree, nullptr, nullptr, 0, 0, 0}, word_bytes_(word_bytes) {
  const auto reversed = bit_reversal(degree);
  require(word_bytes == 4 || word_bytes == 8, "a word must have 4 or 8 bytes");
  require(prime > 1 && prime >> (word_bytes == 4 ? 31 : 61) == 0 && prime % (2 * degree) == 1,
          "a prime must be 1 modulo 2N, and below 2^31 for 4-byte words or 2^61 for 8-byte words");
  require(power(root, degree) == prime - 1, "the root must have order 2N modulo its prime");
  // Find 1/q mod 2^64 by Newton's method. It starts from q, as an odd number is its own inverse
  // modulo 8. Each step doubles the number of correct bits, so five steps take 3 bits to over 64.
  for (int i = 0; i < 5; ++i) prime_.inverse *= 2 - prime * prime_.inverse;
  prime_.r_squared = power(2, 128);
  prime_.reciprocal = 1.0 / static_cast<double>(prime);
  prime_.bias = 0x1.8p52 * static_cast<double>(std::bit_ceil(prime));
  // This keeps max_terms * (q/2 + 1) below 2^51 - 16, as `Accumulator` in double_field.hpp needs.
  prime_.max_terms = ((std::uint64_t{1} << 52) - 64) / (prime + 4);

  const auto sets = supported();
  const auto set = std::ranges::find(sets, instruction_set, &InstructionSet::name);
  require(set != sets.end(),
          "the instruction set must be one of those that instruction_sets() returns");
  kernels_ = &set->kernels(prime_, word_bytes);
  one_over_degree_ = constant(invert(degree));

  const std::size_t fraction_count = kernels_->uses_fractions ? degree / 4 : 0;
  tables_ =
      std::make_unique<Buffer>(2 * (degree + fraction_count) * sizeof(Value), Contents::kPublic);
  Value *roots = static_cast<Value*>(tables_->data()), *inverse_roots = roots + degree;
  Value* const fractions = inverse_roots + degree;
  std::uint64_t value = 1;
  for (std::size_t i = 0; i < degree; ++i, value = multiply(value, root)) {
    roots[reversed[i]] = kernels_->constant(prime_, value);
    if (reversed[i] < fraction_count) store_fraction(value, prime, fractions + 2 * reversed[i]);
    // As root^N = -1, the inverse of root^(N - i) is -root^i. For i = 0 this puts -1 in entry 0,
    // which is harmless because no stage reads entry 0 of either table.
    inverse_roots[reversed[(degree - i) % degree]] = kernels_->constant(prime_, prime - value);
  }
  prime_.roots = roots;
  prime_.inverse_roots = inverse_roots;
  if (fraction_count) {
    prime_.fractions = fractions;
    prime_.offset = static_cast<double>(((std::uint64_t{3} << 51) + prime / 2) / prime * prime);
  }
}

std::uint64_t Modulus::product(const std::vector<std::uint64_t>& factors) const {
  std::uint64_t result = 1;
  for (const std::uint64_t factor : factors) result = multiply(result, factor);
  return result;
}

std::uint64_t Modulus::power(std::uint64_t x, std::uint64_t exponent) const {
  std::uint64_t result = 1;
  for (; exponent; exponent /= 2, x = multiply(x, x)) {
    if (exponent % 2) result = multiply(result, x);
  }
  return result;
}

void Modulus::multiply_rows(const void* x, const void* y, void* out) const {
  Prefetch none;
  kernels_->sum_products(prime_, {&x, &y, 1, degree()}, out, &none);
}

void Modulus::forward(Value* row) const {
  Prefetch none;
  const Columns all{row, degree() / kBlocks, degree() / kBlocks};
  kernels_->forward_top(prime_, all, all, &none);
  for (std::size_t at = 0; at < degree(); at += chunk()) forward_chunk(row + at, at, &none);
}

void Modulus::load_inverse(const void* words, Value* out) const {
  Prefetch none;
  for (std::size_t at = 0; at < degree(); at += chunk()) {
    load(advance(words, at), out + at, chunk());
    inverse_chunk(out + at, at, &none);
  }
  const Columns all{out, degree() / kBlocks, degree() / kBlocks};
  kernels_->inverse_top(prime_, all, all, &none);
}

void Modulus::forward_chunk(Value* values, std::size_t begin, Prefetch* prefetch) const {
  // `Stages` numbers the parts of a row as the nodes of a binary tree. With `at` = N + `begin`, the
  // part of s entries that contains position `begin` is node `at / s`.
  const std::size_t block = degree() / kBlocks, at = degree() + begin;
  if (at % block == 0)
    kernels_->forward(prime_, values, {at / block, block, block, piece()}, prefetch);
  kernels_->forward(prime_, values, {at / chunk(), chunk(), piece(), 1}, prefetch);
}

void Modulus::inverse_chunk(Value* values, std::size_t begin, Prefetch* prefetch) const {
  const std::size_t block = degree() / kBlocks, at = degree() + begin;
  kernels_->inverse(prime_, values, {at / chunk(), chunk(), piece(), 1}, prefetch);
  if ((at + chunk()) % block) return;
  kernels_->inverse(prime_, values + chunk() - block, {at / block, block, block, piece()},
                    prefetch);
}

void Modulus::load_integers(const void* x, std::uint64_t factor, const Value* addend,
                            Value* out) const {
  const Value factors[] = {constant(factor), constant(multiply(factor, std::uint64_t{1} << 32))};
  kernels_->load_integers(prime_, static_cast<const std::int64_t*>(x), factors, addend, out);
}

Basis::Basis(std::vector<std::shared_ptr<Modulus>> moduli) : moduli_(std::move(moduli)) {
  require(!moduli_.empty() && size() <= kMaxPrimes, "a basis must have 1 to 1024 primes");
  std::set<std::uint64_t> seen;
  for (const auto& modulus : moduli_) {
    require(modulus && modulus->degree() == degree() && modulus->word_bytes() == word_bytes() &&
                seen.insert(modulus->value()).second,
            "the primes of a basis must be distinct, and have the same degree and word size");
  }
}

Basis Basis::rows(Span span) const {
  require(span.begin < span.end && span.end <= size(),
          "a span of rows must be non-empty and lie within the basis");
  return Basis({moduli_.begin() + span.begin, moduli_.begin() + span.end});
}

Basis Basis::without(Span span) const {
  require(span.begin < span.end && span.end <= size(),
          "a span of rows must be non-empty and lie within the basis");
  auto others = moduli_;
  others.erase(others.begin() + span.begin, others.begin() + span.end);
  return Basis(std::move(others));
}

bool Basis::same_ring(const Basis& other) const {
  return degree() == other.degree() && word_bytes() == other.word_bytes();
}

std::uint64_t Basis::product_modulo(const Modulus& modulus) const {
  std::uint64_t product = 1;
  for (const auto& factor : moduli_) product = modulus.multiply(product, factor->value());
  return product;
}

}  // namespace ringloom
