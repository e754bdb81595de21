// Parallel loops with work stealing, on torch's thread pool. The pool is looked up at run time, so
// that the module does not link against libtorch. A loop consists of numbered, independent tasks.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "row_kernels.hpp"

namespace ringloom {

// Finds torch's thread pool through `library`, the file of the already loaded `torch._C`. Loops are
// serial until this is called.
void use_torch_threads(const std::string& library);

// One thread's source of task numbers in a parallel loop. torch gives each thread a range of the
// tasks, called its share, and this object hands that range out in ascending order. When the share
// is used up, the object steals half of the largest share that another thread has left.
class Tasks {
 public:
  struct Loop;
  Tasks(Loop* loop, Span* share, Span taken) : loop_(loop), share_(share), taken_(taken) {}

  // Sets `task` to the next task, or returns false if none is left.
  bool take(std::size_t& task) {
    if (taken_.begin == taken_.end && !(loop_ && refill())) return false;
    task = taken_.begin++;
    return true;
  }

 private:
  // Moves the next few tasks from `share_` to `taken_`, after stealing if the share is empty.
  // Returns false if no thread's share has a task left.
  bool refill();

  // `taken_` holds the tasks that this thread will run next. Other threads may steal from `share_`,
  // but not from `taken_`. In a serial loop `taken_` has all the tasks, and the pointers are null.
  Loop* loop_;
  Span *share_, taken_;
};

// Runs the tasks [0, count). Each thread that takes part calls `body` once, and `body` must call
// `Tasks::take` until no task is left. `elements` is roughly the number of residues in one task. A
// loop with up to about 2^14 residues in total, or with one task, runs on the calling thread alone.
void parallel_for(std::size_t count, std::size_t elements, const std::function<void(Tasks&)>& body);

}  // namespace ringloom
