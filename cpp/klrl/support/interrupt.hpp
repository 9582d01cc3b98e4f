// Ctrl-C polling. Long loops call check_interrupt() wherever their model is valid.
#pragma once

#include <atomic>

namespace klrl {

// Whether a routine may be interrupted. Those called half-way through an update must defer.
enum class Interrupt { kDefer, kPoll };

// The host's check, which throws if the user has asked to stop.
void set_interrupt_hook(void (*hook)());

// Runs the hook at most every 50 ms. Between those it costs one reading of the clock.
void check_interrupt();

// Thrown in a worker thread, which the hook cannot serve, once its job has failed elsewhere.
struct Cancelled {};

// Makes check_interrupt() on this thread watch `cancelled` in place of the hook.
void watch_cancellation(const std::atomic<bool>* cancelled);

}  // namespace klrl
