#include "block.hpp"

#include <cuda_runtime.h>
#include <ucontext.h>

#include <memory>

dim3 threadIdx, blockIdx, blockDim;

namespace {

constexpr std::size_t kStackBytes = 64 << 10;

// ucontext only starts a fiber, as its switch makes a system call. The builtins switch after that.
struct Fiber {
  void* resume[5];
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  int barriers = 0;
  bool waiting = false;
};

void* scheduler[5];
Fiber* running;
const std::function<void()>* body;
int skipped_barrier;

[[gnu::noinline, gnu::no_sanitize_address]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa, gnu::no_sanitize_address]] void transfer(void** from, void** to) {
  if (!__builtin_setjmp(from)) jump(to);
}

void serve() {
  for (;;) {
    transfer(running->resume, scheduler);
    (*body)();
  }
}

[[gnu::noipa, gnu::no_sanitize_address]] void start(Fiber* fiber) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber->stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, serve, 0);
  running = fiber;
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Thread i has fiber i, which is made on first use and then serves every block.
Fiber& fiber_of(unsigned thread) {
  static std::vector<std::unique_ptr<Fiber>> fibers(1024);
  if (!fibers[thread]) start((fibers[thread] = std::make_unique<Fiber>()).get());
  return *fibers[thread];
}

}  // namespace

void __syncthreads() {
  if (running->barriers++ == skipped_barrier) return;
  running->waiting = true;
  transfer(running->resume, scheduler);
}

bool run_block(const std::function<void()>& thread, unsigned threads, const Order& order,
               int skipped) {
  body = &thread;
  skipped_barrier = skipped;
  bool converged = true;
  for (unsigned waiting = threads, phase = 0; waiting; ++phase) {
    waiting = 0;
    for (unsigned index : order(threads)) {
      Fiber& fiber = fiber_of(index);
      if (phase && !fiber.waiting) continue;
      if (!phase) fiber.barriers = 0;
      fiber.waiting = false;
      running = &fiber;
      threadIdx = dim3(index, 0, 0);
      transfer(scheduler, fiber.resume);
      waiting += fiber.waiting;
    }
    converged &= waiting == 0 || waiting == threads;
  }
  return converged;
}
