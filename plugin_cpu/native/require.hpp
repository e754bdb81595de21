#pragma once

#include <stdexcept>

namespace ringloom {

// Becomes a ValueError in Python.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

}  // namespace ringloom
