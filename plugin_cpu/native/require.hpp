// Validation of the arguments that arrive from Python.
#pragma once

#include <stdexcept>

namespace ringloom {

// Throws unless `condition` holds. Python sees a ValueError whose message is `expectation`.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

}  // namespace ringloom
