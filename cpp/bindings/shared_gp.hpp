// An online GP behind a lock. Python's own lock would cost a third of a small step.
#pragma once

#include <pthread.h>

#include <chrono>
#include <functional>
#include <mutex>

#include "bindings.hpp"
#include "klrl/gp/online_gp.hpp"

namespace klrl::bindings {

class SharedGP {
 public:
  explicit SharedGP(OnlineGP gp) : gp_(std::move(gp)) {}
  explicit SharedGP(const State& state) : gp_(state) {}
  SharedGP(SharedGP&& other) : gp_(std::move(other.gp_)) {}

  // body(model), under the lock. Call it with the GIL.
  template <class Body>
  auto reading(Body body) const {
    std::unique_lock lock(mutex_, std::try_to_lock);
    while (!lock) {
      if (forks_when_locked_ != forks) {
        throw std::runtime_error("another thread was using this OnlineGP when the process forked");
      }
      const WithoutGil release;  // the holder may need it to finish
      if (!lock.try_lock_for(std::chrono::milliseconds(50))) check_interrupt();
    }
    forks_when_locked_ = forks;
    const std::unique_ptr<int, Leave> call(&++open_calls_);
    return body(gp_);
  }

  // The same for a body that changes the model.
  template <class Body>
  auto writing(Body body) {
    return reading([&](OnlineGP& gp) {
      if (open_calls_ > 1) throw std::runtime_error("the model cannot learn inside its own call");
      return body(gp);
    });
  }

  State state() const { return reading(std::mem_fn(&OnlineGP::state)); }

  // For a caller that has a lock of its own.
  OnlineGP& unguarded() { return gp_; }

 private:
  // Decrements open_calls_ when a call returns or throws.
  struct Leave {
    void operator()(int* calls) const { --*calls; }
  };

  mutable OnlineGP gp_;
  mutable std::recursive_timed_mutex mutex_;  // a signal handler may save the model mid-update
  mutable int open_calls_ = 0;

  // A forked child has lost the thread that held the mutex in its parent.
  static inline int forks = 0;
  static void count_fork() { ++forks; }
  static inline const int fork_hook = pthread_atfork(nullptr, nullptr, count_fork);
  mutable int forks_when_locked_ = forks;  // read and written with the GIL
};

}  // namespace klrl::bindings
