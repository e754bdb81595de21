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
  // The clock counts ticks, and a vector instruction takes kTicks of them. Once nothing is left to
  // prefetch, the next prefetch is put off by kNever ticks, so that it never falls due.
  static constexpr std::ptrdiff_t kTicks = 16, kNever = std::ptrdiff_t{1} << 56;

  // A kernel calls this as it goes, with roughly the number of vector instructions that it has run
  // since its last call. It advances the clock, and issues the prefetches that are due.
  //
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
      // Fetch each 64-byte cache line. The last argument, 1, brings it into L2 but not L1.
      // On Zen 4, prefetching into L1 has only a third of the bandwidth.
      for (std::size_t i = 0; i < kUnit; i += 64) __builtin_prefetch(current.begin + i, 0, 1);
      current.begin += kUnit;
      wait += interval, due += interval;
    }
  }
  // Returns the ticks that have passed since this object was made.
  std::ptrdiff_t elapsed() const { return due - wait; }

  std::ptrdiff_t wait = 0;  // The ticks until the next prefetch.
  Region current{};         // What is left of the region that is being prefetched.
  std::ptrdiff_t due = 0;   // The clock's reading at the next prefetch.
  const Region *next = nullptr, *last = nullptr;  // The regions after `current`: [next, last).
  std::ptrdiff_t interval = 0;                    // The ticks between two prefetches.
};

}  // namespace ringloom
