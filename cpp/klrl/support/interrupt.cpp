#include "klrl/support/interrupt.hpp"

#include <chrono>

namespace klrl {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{50};

void (*interrupt_hook)() = nullptr;
thread_local const std::atomic<bool>* job_cancelled = nullptr;
thread_local std::chrono::steady_clock::time_point next_poll;

}  // namespace

void set_interrupt_hook(void (*hook)()) { interrupt_hook = hook; }

void watch_cancellation(const std::atomic<bool>* cancelled) { job_cancelled = cancelled; }

void check_interrupt() {
  if (job_cancelled) {
    if (job_cancelled->load(std::memory_order_relaxed)) throw Cancelled{};
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  if (!interrupt_hook || now < next_poll) return;
  next_poll = now + kPollPeriod;
  interrupt_hook();
}

}  // namespace klrl
