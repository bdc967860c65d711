// Parallel loops.
#pragma once

#include <functional>

#include "kernels.hpp"

namespace formcast::cpu {

// Runs `task` for each number below `count`, on up to `threads` threads.
void parallel_for(Size count, int threads, const std::function<void(Size)>& task);

// The same for rows of a pass, which are quick, and so are handed out several at a time.
void for_each_row(Size rows, int threads, const std::function<void(Size)>& task);

// Runs `body` on this thread, while the others stay awake for its parallel loops. Waking a thread
// takes about as long as one of a small layer's products.
void with_team(int threads, const std::function<void()>& body);

}  // namespace formcast::cpu
