#include "parallel.hpp"

#include <dlfcn.h>

#include <atomic>
#include <exception>
#include <stdexcept>

namespace ringloom {
namespace {

constexpr std::size_t kLeastElements = 1 << 14;  // less work does not pay for waking a thread

using Callback = void (*)(std::int64_t begin, std::int64_t end, void* context);
using ParallelFor = std::int32_t (*)(std::int64_t, std::int64_t, std::int64_t, Callback, void*);

std::atomic<ParallelFor> torch_parallel_for = nullptr;

struct Loop {
  const std::function<void(Span)>& body;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
};

void run_part(std::int64_t begin, std::int64_t end, void* context) {
  Loop& loop = *static_cast<Loop*>(context);
  try {
    loop.body({static_cast<std::size_t>(begin), static_cast<std::size_t>(end)});
  } catch (...) {
    if (!loop.failed.exchange(true)) loop.error = std::current_exception();
  }
}

}  // namespace

void use_torch_threads(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = handle ? dlsym(handle, "torch_parallel_for") : nullptr;
  if (!symbol) throw std::runtime_error("torch_parallel_for is missing; it needs torch 2.10");
  torch_parallel_for = reinterpret_cast<ParallelFor>(symbol);
}

void parallel_for(std::size_t count, std::size_t elements, const std::function<void(Span)>& body) {
  const std::size_t grain = (kLeastElements + elements - 1) / elements;
  const ParallelFor split = torch_parallel_for;
  if (count <= grain || !split) return body({0, count});
  Loop loop{body};
  const auto status =
      split(0, static_cast<std::int64_t>(count), static_cast<std::int64_t>(grain), run_part, &loop);
  if (loop.error) std::rethrow_exception(loop.error);
  if (status) throw std::runtime_error("torch_parallel_for failed");
}

}  // namespace ringloom
