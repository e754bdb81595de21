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
  // Time counts kTicks for each vector instruction.
  static constexpr std::ptrdiff_t kTicks = 16, kNever = std::ptrdiff_t{1} << 56;

  // Inlined, so that no instruction set's copy is shared.
  [[gnu::always_inline]] void spend(std::size_t instructions) {
    wait -= kTicks * static_cast<std::ptrdiff_t>(instructions);
    while (__builtin_expect(wait < 0, 0)) {
      if (current.begin >= current.end) {
        if (next == last) {
          wait += kNever, due += kNever;
          return;
        }
        current = *next++;
      }
      // Locality 1 stops at L2. Fetching into L1 has a third of the bandwidth on Zen 4.
      for (std::size_t i = 0; i < kUnit; i += 64) __builtin_prefetch(current.begin + i, 0, 1);
      current.begin += kUnit;
      wait += interval, due += interval;
    }
  }
  std::ptrdiff_t elapsed() const { return due - wait; }

  std::ptrdiff_t wait = 0;  // until the next fetch
  Region current{};
  std::ptrdiff_t due = 0;  // when that is
  const Region *next = nullptr, *last = nullptr;
  std::ptrdiff_t interval = 0;
};

}  // namespace ringloom
