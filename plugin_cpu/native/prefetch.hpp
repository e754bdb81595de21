// Software prefetching, which brings the next step's operands from main memory into L2 while the
// current step computes. A step is a loop's work on one chunk of a row.
//
// Without prefetching, a key switch alternates between computing with an idle memory bus and
// waiting for the bus. The prefetches are spread evenly over the step, with a count of the kernels'
// vector instructions as the clock. `Lookahead` in sweep.hpp lists the regions and sets the pace.
#pragma once

#include <cstddef>

namespace ringloom {

// A queue of memory regions to prefetch, with the clock that paces the prefetches. A
// default-constructed `Prefetch` fetches nothing.
struct Prefetch {
  struct Region {
    const char *begin, *end;
  };
  static constexpr std::size_t kUnit = 256;  // The bytes that are prefetched at once.
  // The clock advances by kTicks for each vector instruction. Once nothing is left to prefetch,
  // kNever is added to `wait`, so that no further prefetch falls due.
  static constexpr std::ptrdiff_t kTicks = 16, kNever = std::ptrdiff_t{1} << 56;

  // Advances the clock by this many vector instructions, and issues the prefetches that are due.
  // This function is always inlined. Otherwise the C++ linker would keep one copy for all
  // instruction sets, and the AVX2 kernels might call one that was compiled for AVX-512.
  [[gnu::always_inline]] void report_work(std::size_t instructions) {
    wait -= kTicks * static_cast<std::ptrdiff_t>(instructions);
    while (__builtin_expect(wait < 0, 0)) {
      if (current.begin >= current.end) {
        if (next == last) {
          wait += kNever, due += kNever;
          return;
        }
        current = *next++;
      }
      // Locality 1 stops at L2. On Zen 4, fetching into L1 gets only a third of that bandwidth.
      for (std::size_t i = 0; i < kUnit; i += 64) __builtin_prefetch(current.begin + i, 0, 1);
      current.begin += kUnit;
      wait += interval, due += interval;
    }
  }
  // Returns the ticks that have passed since this object was made.
  std::ptrdiff_t elapsed() const { return due - wait; }

  std::ptrdiff_t wait = 0;  // The ticks until the next prefetch.
  Region current{};         // What is left of the region that is being prefetched.
  std::ptrdiff_t due = 0;   // The time of the next prefetch.
  const Region *next = nullptr, *last = nullptr;  // [next, last) come after `current`.
  std::ptrdiff_t interval = 0;                    // The ticks between two prefetches.
};

}  // namespace ringloom
