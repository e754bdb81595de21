// A guard for the floating-point rounding mode. Modular products in doubles are exact only when
// each operation rounds to nearest.
#pragma once

#include <cstdint>

namespace ringloom {

// While this object lives, its thread has the default floating-point controls: rounding to nearest,
// no flushing to zero and no traps. On processors other than x86-64 and 64-bit ARM, only the
// rounding is set. The destructor restores the thread's earlier controls.
//
// A compiler may move arithmetic across a change of the controls, but not into or out of a call to
// another source file. So keep the arithmetic in a function of another source file, and hold this
// object while calling that function.
class DefaultRounding {
 public:
  DefaultRounding();
  ~DefaultRounding();
  DefaultRounding(const DefaultRounding&) = delete;
  DefaultRounding& operator=(const DefaultRounding&) = delete;

 private:
  std::uint64_t saved_;
};

}  // namespace ringloom
