// Brings the next step's operands from main memory to L2 while this step computes.
//
// Without it a key switch alternates between arithmetic with an idle bus and waiting for the bus.
#pragma once

#include <cstddef>

namespace ringloom {

// The side that kernels see. They report their arithmetic, and each report fetches its share.
struct Prefetch {
  struct Region {
    const char *begin, *end;
  };
  static constexpr std::size_t kUnit = 256;  // bytes fetched at once
  static constexpr std::size_t kOne = 1 << 16;

  // `operations` counts vector instructions. Inlined, so that no instruction set's copy is shared.
  [[gnu::always_inline]] void spend(std::size_t operations) {
    spent += operations;
    for (credit += operations * rate; credit >= kOne; credit -= kOne) {
      if (current.begin >= current.end) {
        if (next == last) {
          rate = credit = 0;
          return;
        }
        current = *next++;
      }
      // Locality 1 stops at L2. Fetching into L1 has a third of the bandwidth on Zen 4.
      for (std::size_t i = 0; i < kUnit; i += 64) __builtin_prefetch(current.begin + i, 0, 1);
      current.begin += kUnit;
    }
  }

  Region current{};
  const Region *next = nullptr, *last = nullptr;
  std::size_t spent = 0, credit = 0, rate = 0;  // `rate` is units for each operation, times kOne
};

}  // namespace ringloom
