// Runs the threads of one block in turn, each up to its next barrier.
#pragma once

#include <functional>
#include <vector>

// Returns the order of `count` threads or blocks. It is asked again after each barrier.
using Order = std::function<std::vector<unsigned>(unsigned count)>;

// Each thread passes straight through its barrier number `skipped`, if that is not negative.
// Returns false if some threads ended while others waited at a barrier.
bool run_block(const std::function<void()>& thread, unsigned threads, const Order&, int skipped);
