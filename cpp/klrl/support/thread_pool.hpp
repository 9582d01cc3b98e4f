// A pool that sleeps when idle and starts afresh in a forked child.
#pragma once

#include <functional>
#include <string>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

constexpr int kMaxThreads = 1024;

// The CPUs that this process may run on, or its control group's quota, rounded up, if that is less.
int usable_cpus(const std::string& root = "");

// Defaults to OMP_NUM_THREADS, or else to usable_cpus().
int num_threads();
void set_num_threads(int count);

// Below this many multiply-adds (about 0.1 ms), waking a thread costs more than it saves.
constexpr double kMinParallelWork = 1e6;

// Moving a value within a large array takes about as long as this many.
constexpr double kWorkPerMove = 8;

namespace detail {
void run_on_pool(Index count, const std::function<void(Index)>& task, Interrupt interrupt);
}

// Calls task(0) … task(count − 1), together about `work` multiply-adds, and rethrows the first
// failure. Choose tasks by the problem's size alone, so that results do not depend on the number
// of threads. A nested call, or one made while the pool is busy, runs serially.
template <class Task>
void parallel_for(Index count, double work, Task&& task, Interrupt interrupt = Interrupt::kDefer) {
  if (work < kMinParallelWork) {
    for (Index i = 0; i < count; ++i) task(i);
  } else {
    detail::run_on_pool(count, std::ref(task), interrupt);
  }
}

}  // namespace klrl
