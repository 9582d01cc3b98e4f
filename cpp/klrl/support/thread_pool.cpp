#include "klrl/support/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "klrl/support/control_group.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

int allowed_cpus() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

int default_thread_count() {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const int asked = setting ? std::atoi(setting) : 0;
  return std::clamp(asked > 0 ? asked : usable_cpus(), 1, kMaxThreads);
}

// Waking a thread takes about as long as this, so a thread that waits first stays awake this long.
// The stages of one call then follow each other without a sleep.
constexpr std::chrono::microseconds kSpinTime{100};

template <class Condition>
void spin_until(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

class Job {
 public:
  Job(Index count, const std::function<void(Index)>& task, Interrupt interrupt)
      : count_(count), task_(task), interrupt_(interrupt) {}

  void run_tasks() {
    guarded([&] {
      for (Index i = next_++; i < count_ && !cancelled_; i = next_++) {
        poll();
        task_(i);
      }
    });
  }
  void poll_while_waiting() {
    guarded([&] { poll(); });
  }
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }
  const std::atomic<bool>* cancelled() const { return &cancelled_; }

 private:
  void poll() const {
    if (interrupt_ == Interrupt::kPoll && !cancelled_) check_interrupt();
  }
  template <class Body>
  void guarded(Body body) {
    try {
      body();
    } catch (...) {
      if (!cancelled_.exchange(true)) failure_ = std::current_exception();
    }
  }

  const Index count_;
  const std::function<void(Index)>& task_;
  const Interrupt interrupt_;
  std::atomic<Index> next_{0};
  std::atomic<bool> cancelled_{false};
  std::exception_ptr failure_;
};

// Never destroyed: its threads are detached, and a forked child has lost them.
class Pool {
 public:
  // The caller works too, beside up to `helpers` threads.
  void run(Job& job, int helpers) {
    if (helpers < 1 || busy_.exchange(true)) return job.run_tasks();
    {
      const std::lock_guard lock(mutex_);
      start_threads(helpers);
      job_ = &job;
      vacancies_ = helpers;
    }
    wake_.notify_all();
    job.run_tasks();
    spin_until([&] { return working_ == 0; });

    std::unique_lock lock(mutex_);
    vacancies_ = 0;
    while (!done_.wait_for(lock, std::chrono::milliseconds(50), [&] { return working_ == 0; })) {
      lock.unlock();
      job.poll_while_waiting();
      lock.lock();
    }
    busy_ = false;
  }

 private:
  void start_threads(int count) {
    try {
      for (; started_ < count; ++started_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The process is at its limit of threads; those it has give the same result.
    }
  }

  void serve() {
    for (;;) {
      spin_until([&] { return vacancies_ > 0; });
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return vacancies_ > 0; });
      --vacancies_;
      ++working_;
      Job& job = *job_;
      lock.unlock();
      watch_cancellation(job.cancelled());
      job.run_tasks();
      lock.lock();
      if (--working_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  std::mutex mutex_;
  std::condition_variable wake_, done_;
  Job* job_ = nullptr;
  int started_ = 0;
  std::atomic<int> vacancies_{0}, working_{0};  // changed under the mutex
};

std::atomic<int> thread_count{default_thread_count()};
Pool* shared_pool = [] {
  pthread_atfork(nullptr, nullptr, [] { shared_pool = new Pool; });
  return new Pool;
}();

}  // namespace

int usable_cpus(const std::string& root) {
  const double cpus = std::min<double>(allowed_cpus(), std::ceil(control_group_limits(root).cpus));
  return std::max(static_cast<int>(cpus), 1);
}

int num_threads() { return thread_count; }

void set_num_threads(int count) {
  require(count >= 1 && count <= kMaxThreads, "the number of threads must be between 1 and ",
          kMaxThreads, ", got ", count);
  thread_count = count;
}

void detail::run_on_pool(Index count, const std::function<void(Index)>& task, Interrupt interrupt) {
  Job job(count, task, interrupt);
  shared_pool->run(job, static_cast<int>(std::min<Index>(count, num_threads())) - 1);
  job.rethrow();
}

}  // namespace klrl
