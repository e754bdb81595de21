#include "rounding.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace ringloom {
namespace {

// x86-64 and 64-bit ARM use their control registers, MXCSR and FPCR, directly. `fegetround` would
// not do on x86, where it shows the mode of the x87 unit and not that of vector instructions.
// `kDefault` is the setting that rounds to nearest, with no flushing to zero and no traps.
#if defined(__x86_64__)
constexpr std::uint64_t kDefault = 0x1f80;
constexpr std::uint64_t kStatusFlags = 0x3f;  // These record past exceptions, and control nothing.

std::uint64_t read_controls() { return _mm_getcsr() & ~kStatusFlags; }
void write_controls(std::uint64_t controls) {
  _mm_setcsr(static_cast<unsigned>((_mm_getcsr() & kStatusFlags) | controls));
}
#elif defined(__aarch64__)
constexpr std::uint64_t kDefault = 0;

std::uint64_t read_controls() {
  std::uint64_t controls;
  asm volatile("mrs %0, fpcr" : "=r"(controls));
  return controls;
}
void write_controls(std::uint64_t controls) { asm volatile("msr fpcr, %0" : : "r"(controls)); }
#else
constexpr std::uint64_t kDefault = FE_TONEAREST;

std::uint64_t read_controls() { return static_cast<std::uint64_t>(std::fegetround()); }
void write_controls(std::uint64_t controls) { std::fesetround(static_cast<int>(controls)); }
#endif

}  // namespace

DefaultRounding::DefaultRounding() : saved_(read_controls()) {
  if (saved_ != kDefault) write_controls(kDefault);
}

DefaultRounding::~DefaultRounding() {
  if (saved_ != kDefault) write_controls(saved_);
}

}  // namespace ringloom
