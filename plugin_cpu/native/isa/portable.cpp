// The row kernels for any processor. They use integers for every prime, because integers are
// faster than doubles on a processor without a fused multiply-add.
#include "isa/rows.hpp"

namespace ringloom {

const RowKernels& portable_kernels(const Prime&, std::size_t word_bytes) {
  return kernels_of<IntegerField>(word_bytes);
}

}  // namespace ringloom
