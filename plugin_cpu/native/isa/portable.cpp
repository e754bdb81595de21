// The row kernels for any processor. They use scalar integer arithmetic for every prime, because
// exact products in doubles are slower than that unless the processor has a fused multiply-add.
#include "isa/rows.hpp"

namespace ringloom {

const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes) {
  return kernels_of<IntegerField>(word_bytes);
}

}  // namespace ringloom
