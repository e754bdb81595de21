// A guard for the floating-point rounding mode. Modular products in doubles are exact only when
// each operation rounds to nearest.
#pragma once

#include <cstdint>

namespace ringloom {

// Gives this thread the default floating-point controls while it lives: rounding to nearest, no
// flushing to zero and no traps. The thread gets its own controls back afterwards.
//
// A compiler may move arithmetic across a change of the controls, but not into or out of a call to
// another source file. Hold this object around such a call.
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
