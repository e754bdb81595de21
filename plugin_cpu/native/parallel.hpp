// Loops on torch's own threads, found at run time, so that the module links no libtorch.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "row_kernels.hpp"

namespace ringloom {

// `library` is the path of torch._C, which is already loaded. Until then, loops are serial.
void use_torch_threads(const std::string& library);

// One thread's source of tasks. It gives them in ascending runs, and when the thread's own share is
// done, takes half of what the slowest thread has left.
class Tasks {
 public:
  struct Loop;
  Tasks(Loop* loop, Span* share, Span taken) : loop_(loop), share_(share), taken_(taken) {}

  bool take(std::size_t& task) {
    if (taken_.begin == taken_.end && !(loop_ && refill())) return false;
    task = taken_.begin++;
    return true;
  }

 private:
  bool refill();

  Loop* loop_;
  Span *share_, taken_;
};

// Calls `body` on each thread, to do the tasks [0, count) of about `elements` residues each.
void parallel_for(std::size_t count, std::size_t elements, const std::function<void(Tasks&)>& body);

}  // namespace ringloom
