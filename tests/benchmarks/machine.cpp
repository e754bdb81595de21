// Prints one core's best rate of double FMAs, and of bytes read from main memory, each per second.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

using Vec = double __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

template <class Work>
double best_rate(double amount, Work work) {
  std::chrono::duration<double> least{1e9};
  for (int round = 0; round < 20; ++round) {
    const auto start = std::chrono::steady_clock::now();
    const Vec result = work();
    asm volatile("" : : "m"(result) : "memory");
    least =
        std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
  }
  return amount / least.count();
}

int main(int count, char**) {
  constexpr int kChains = 12, kSteps = 1 << 22, kLanes = sizeof(Vec) / sizeof(double);
  const double fmas = best_rate(1.0 * kChains * kSteps * kLanes, [=] {
    Vec x[kChains], total{};
    for (int i = 0; i < kChains; ++i) x[i] = total + 1.0 * i;
    const Vec factor = total + 0.5 / count;
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vec& chain : x) chain = chain * factor + factor;
    }
    for (const Vec& chain : x) total += chain;
    return total;
  });

  constexpr std::size_t kBytes = 1 << 30, kStreams = 4, kLength = kBytes / kStreams / sizeof(Vec);
  auto* data = static_cast<Vec*>(std::aligned_alloc(2 << 20, kBytes));
  madvise(data, kBytes, MADV_HUGEPAGE);
  std::memset(data, 0x3f, kBytes);
  const double bytes = best_rate(kBytes, [=] {
    Vec sums[kStreams] = {};
    for (std::size_t i = 0; i < kLength; ++i) {
      for (std::size_t s = 0; s < kStreams; ++s) sums[s] += data[s * kLength + i];
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
  });
  std::printf("%g %g\n", fmas, bytes);
}
