// An online GP that threads take turns at. Python's own lock would cost a third of a small step.
#pragma once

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

  // body(model), once it is this thread's turn. Call it with the GIL.
  template <class Body>
  auto with(Body body) const {
    std::unique_lock lock(mutex_, std::try_to_lock);
    while (!lock) {
      const py::gil_scoped_release release;  // the holder may need it to finish
      if (!lock.try_lock_for(std::chrono::milliseconds(50))) check_interrupt();
    }
    return body(gp_);
  }

  State state() const { return with(std::mem_fn(&OnlineGP::state)); }

  // For a caller that has a lock of its own.
  OnlineGP& unguarded() { return gp_; }

 private:
  mutable OnlineGP gp_;
  mutable std::recursive_timed_mutex mutex_;  // a signal handler may save the model mid-update
};

}  // namespace klrl::bindings
