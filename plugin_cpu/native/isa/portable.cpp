// Without a hardware FMA, integers are faster than doubles for every prime.
#include "isa/rows.hpp"

namespace ringloom {

const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes) {
  return kernels_of<IntegerField>(word_bytes);
}

}  // namespace ringloom
