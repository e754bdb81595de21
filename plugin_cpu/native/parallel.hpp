// Loops on torch's own threads, found at run time, so that the module links no libtorch.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "row_kernels.hpp"

namespace ringloom {

// `library` is the path of torch._C, which is already loaded. Until then, loops are serial.
void use_torch_threads(const std::string& library);

// Splits [0, count) among the threads. Each item works on about `elements` residues.
void parallel_for(std::size_t count, std::size_t elements, const std::function<void(Span)>& body);

}  // namespace ringloom
