// Releasing and taking the GIL. Before 3.14, Python ends a daemon thread that wants the GIL during
// shutdown by unwinding its stack, which aborts the process if C++ frames are on it. Such a thread
// sleeps here for good instead.
#pragma once

#include <Python.h>
#include <unistd.h>

namespace klrl::bindings {

// call(), for a function of Python's C interface that may wait for the GIL.
template <class Call>
void call_or_sleep(Call call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) pause();
    }
  } guard;
  call();
  guard.returned = true;
}

bool on_main_thread();

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    call_or_sleep([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() {
    while (!Py_IsInitialized() && !on_main_thread()) pause();
    call_or_sleep([&] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace klrl::bindings
