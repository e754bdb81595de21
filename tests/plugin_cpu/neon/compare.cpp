// Checks that the NEON kernels give the bits of the portable ones.
#include <cfenv>
#include <cstdio>
#include <span>

#include "calls.hpp"
#include "rounding.hpp"

namespace ringloom {
namespace {

struct Primes {
  const char* name;
  std::vector<int> bits;
  std::size_t word_bytes;
};

const Primes kPrimes[] = {
    {"50-bit", {50, 50, 50, 50, 50}, 8}, {"46-bit", {46, 46, 46, 46, 46}, 8},
    {"40-bit", {50, 50, 40, 40, 40}, 8}, {"31-bit", {31, 31, 31, 31, 31}, 4},
    {"mixed", {61, 50, 40, 61, 46}, 8},
};
constexpr std::pair<const char*, Pattern> kPatterns[] = {{"random", Pattern::kRandom},
                                                         {"largest", Pattern::kLargest},
                                                         {"middle", Pattern::kMiddle},
                                                         {"edge", Pattern::kEdges}};

std::uint64_t power(unsigned __int128 x, std::uint64_t exponent, std::uint64_t q) {
  std::uint64_t result = 1;
  for (; exponent; exponent /= 2, x = x * x % q) {
    if (exponent % 2) result = result * x % q;
  }
  return result;
}

// Returns a root of order 2N, or 0 if Euler's criterion shows that q is no prime.
std::uint64_t root_modulo(std::uint64_t q, std::size_t degree) {
  std::uint64_t root = 0;
  for (std::uint64_t base = 2; base < 64; ++base) {
    const std::uint64_t sign = power(base, q / 2, q);
    if (sign == q - 1) root = power(base, q / 2 / degree, q);
    if (sign != q - 1 && sign != 1) return 0;
  }
  return root;
}

// Returns a basis of the largest primes of these sizes, which leave lazy reduction the least slack.
Basis make_basis(const Primes& primes, std::size_t degree, const std::string& instruction_set) {
  std::vector<std::shared_ptr<Modulus>> moduli;
  for (int bits : primes.bits) {
    std::uint64_t q = (std::uint64_t{1} << bits) + 1 - 2 * degree;
    while (std::ranges::count(moduli, q, &Modulus::value) || !root_modulo(q, degree)) {
      q -= 2 * degree;
    }
    moduli.push_back(std::make_shared<Modulus>(q, root_modulo(q, degree), degree, primes.word_bytes,
                                               instruction_set));
  }
  return Basis(moduli);
}

struct Tally {
  int passed = 0, failed = 0;
};

void compare(const Primes& primes, int log_n, std::span<const calls::Call> calls, Tally& tally) {
  const Basis neon = make_basis(primes, 1 << log_n, "neon");
  const Basis portable = make_basis(primes, 1 << log_n, "portable");
  for (const auto& call : calls) {
    for (const auto& [pattern_name, pattern] : kPatterns) {
      Trial found(neon, pattern), expected(portable, pattern);
      call.run(found);
      call.run(expected);
      const bool same = found.same_results(expected);
      ++(same ? tally.passed : tally.failed);
      if (same) continue;
      std::printf("FAILED %s: N = 2^%d, %s primes, %s residues\n", call.name, log_n, primes.name,
                  pattern_name);
    }
  }
}

// The portable kernels compute in integers, so they are right in any mode.
void compare_after_rounding(int mode, Tally& tally) {
  std::fesetround(mode);
  {
    const DefaultRounding rounding;
    compare(kPrimes[0], 5, calls::kOthers, tally);
  }
  const bool restored = std::fegetround() == mode;
  ++(restored ? tally.passed : tally.failed);
  if (!restored) std::puts("FAILED: the thread did not get its rounding mode back");
  std::fesetround(FE_TONEAREST);
}

Tally compare_all() {
  Tally tally;
  if (!std::ranges::count(instruction_sets(), "neon")) {
    std::puts("FAILED: this build has no NEON kernels");
    return {0, 1};
  }
  for (const Primes& primes : kPrimes) {
    for (int log_n : {4, 5, 9}) compare(primes, log_n, calls::kOthers, tally);
    for (int log_n = 4; log_n <= 12; ++log_n) compare(primes, log_n, calls::kTransforms, tally);
  }
  for (int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) compare_after_rounding(mode, tally);
  // Emulation is slow, so rings that take several blocks or spans run on few primes.
  compare({"mixed", {50, 61, 50, 46, 40}, 8}, 12, calls::kOthers, tally);
  for (int log_n = 13; log_n <= 17; ++log_n) {
    compare({"50- and 46-bit", {50, 46}, 8}, log_n, calls::kTransforms, tally);
  }
  return tally;
}

}  // namespace
}  // namespace ringloom

int main() {
  const auto [passed, failed] = ringloom::compare_all();
  std::printf("%d passed, %d failed\n", passed, failed);
  return failed != 0;
}
