#include "parallel.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <mutex>
#include <stdexcept>

#include "rounding.hpp"

namespace ringloom {
namespace {

// Work on fewer residues than this is not worth waking a thread for.
constexpr std::size_t kMinElements = 1 << 14;

// The C interface of `torch_parallel_for(begin, end, grain, callback, context)`. It divides the
// range among threads, unless it has at most `grain` tasks, and returns 0 on success.
using Callback = void (*)(std::int64_t begin, std::int64_t end, void* context);
using ParallelFor = std::int32_t (*)(std::int64_t, std::int64_t, std::int64_t, Callback, void*);

std::atomic<ParallelFor> torch_parallel_for = nullptr;

}  // namespace

// The state that the threads of one parallel loop share. `mutex` guards `shares` and `error`.
struct Tasks::Loop {
  const std::function<void(Tasks&)>& body;
  std::size_t batch;  // How many tasks a thread takes from its share at once.
  std::mutex mutex{};
  std::deque<Span> shares{};  // For each thread, the tasks of its share that it has not yet taken.
  std::exception_ptr error = nullptr;

  // torch calls this on each thread, with that thread's initial share of the tasks.
  static void run_part(std::int64_t begin, std::int64_t end, void* context) {
    Loop& loop = *static_cast<Loop*>(context);
    // A worker inherits the rounding mode of the thread that started it, which may be any mode.
    const DefaultRounding rounding;
    try {
      Tasks tasks(&loop,
                  loop.join({static_cast<std::size_t>(begin), static_cast<std::size_t>(end)}), {});
      loop.body(tasks);
    } catch (...) {
      const std::lock_guard lock(loop.mutex);
      loop.error = std::current_exception();
    }
  }

  // Registers a thread's share, so that other threads can steal from it.
  Span* join(Span share) {
    const std::lock_guard lock(mutex);
    return &shares.emplace_back(share);
  }
};

bool Tasks::refill() {
  const std::lock_guard lock(loop_->mutex);
  const auto left = [](const Span& span) { return span.end - span.begin; };
  if (!left(*share_)) {
    Span& largest = *std::ranges::max_element(loop_->shares, {}, left);
    const Span half{largest.begin + left(largest) / 2, largest.end};
    largest.end = half.begin;
    *share_ = half;
  }
  taken_ = {share_->begin, share_->begin + std::min(left(*share_), loop_->batch)};
  share_->begin = taken_.end;
  return left(taken_);
}

void use_torch_threads(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = handle ? dlsym(handle, "torch_parallel_for") : nullptr;
  if (!symbol)
    throw std::runtime_error(
        "the loaded torch has no torch_parallel_for; the CPU engine needs torch 2.10 or later");
  torch_parallel_for = reinterpret_cast<ParallelFor>(symbol);
}

void parallel_for(std::size_t count, std::size_t elements,
                  const std::function<void(Tasks&)>& body) {
  const std::size_t grain = (kMinElements + elements - 1) / elements;
  const ParallelFor split = torch_parallel_for;
  if (count <= grain || !split) {
    Tasks all(nullptr, nullptr, {0, count});
    return body(all);
  }
  Tasks::Loop loop{body, grain};
  const auto status = split(0, static_cast<std::int64_t>(count), static_cast<std::int64_t>(grain),
                            Tasks::Loop::run_part, &loop);
  if (loop.error) std::rethrow_exception(loop.error);
  if (status)
    throw std::runtime_error("torch's thread pool failed to run a loop (torch_parallel_for)");
}

}  // namespace ringloom
