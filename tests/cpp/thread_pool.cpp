// Exercises the pool under ThreadSanitizer: rival callers, nesting, failure and cancellation.
#include "klrl/support/thread_pool.hpp"

#include <iostream>
#include <thread>

#include "klrl/support/require.hpp"

namespace {

using klrl::Index;
constexpr double kLarge = klrl::kMinParallelWork;

void nested_tasks_each_run_once() {
  std::vector<int> runs(64 * 4);
  klrl::parallel_for(64, kLarge, [&](Index i) {
    klrl::parallel_for(4, kLarge, [&](Index j) { ++runs[4 * i + j]; });
  });
  klrl::require(runs == std::vector<int>(runs.size(), 1), "a task did not run exactly once");
}

void a_failure_reaches_the_caller() {
  try {
    klrl::parallel_for(64, kLarge, [](Index i) { klrl::require(i != 40, "expected"); });
  } catch (const std::invalid_argument&) {
    return;
  }
  klrl::refuse("a task's failure was lost");
}

struct Stop {};

void an_interrupt_ends_endless_tasks() {
  klrl::set_interrupt_hook([] { throw Stop{}; });
  try {
    const auto endless = [](Index) {
      for (;;) klrl::check_interrupt();
    };
    klrl::parallel_for(8, kLarge, endless, klrl::Interrupt::kPoll);
  } catch (const Stop&) {
    klrl::set_interrupt_hook(nullptr);
  }
}

}  // namespace

int main() {
  const auto caller = [] {
    for (int round = 0; round < 500; ++round) {
      klrl::set_num_threads(1 + round % 5);
      nested_tasks_each_run_once();
      a_failure_reaches_the_caller();
    }
  };
  std::thread rival(caller);
  caller();
  rival.join();
  for (int round = 0; round < 5; ++round) an_interrupt_ends_endless_tasks();
  std::cout << "The thread pool passed.\n";
}
