#include <pthread.h>

#include "bindings.hpp"
#include "klrl/support/control_group.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl::bindings {
namespace {

unsigned long main_thread;

// Only Python's main thread receives signals, so the others need not take the GIL to look.
void raise_pending_signal() {
  if (!on_main_thread()) return;
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

void bind_support(py::module_& module) {
  main_thread =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  set_interrupt_hook(raise_pending_signal);

  module.attr("isa") = PYBIND11_TOSTRING(KLRL_ISA);
  module.attr("eigen_version") = EIGEN_VERSION_STRING;
  module.attr("max_threads") = kMaxThreads;
  module.def("num_threads", &num_threads);
  module.def("set_num_threads", &set_num_threads, "count"_a);
  module.def("usable_cpus", &usable_cpus, "root"_a = "");
  module.def("control_group_limits", [](const std::string& root) {
    const GroupLimits limits = control_group_limits(root);
    return py::make_tuple(limits.memory, limits.cpus);
  });
  module.def("require_memory", &require_memory, "bytes"_a, "what"_a);
  module.def("derive_seed", [](std::uint64_t seed, const py::args& streams) {
    for (const py::handle stream : streams) seed = derive_seed(seed, stream.cast<std::uint64_t>());
    return seed;
  });
  module.def(
      "episode_seed",
      [](std::uint64_t seed, Index episode) { return EpisodeSeed(seed, episode).reset; }, "seed"_a,
      "episode"_a);
}

}  // namespace klrl::bindings
