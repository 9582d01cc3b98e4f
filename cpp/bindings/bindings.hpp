// What the binding files share.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "gil.hpp"
#include "klrl/support/state.hpp"

namespace klrl::bindings {

namespace py = pybind11;
using namespace py::literals;

using ReleaseGil = py::call_guard<WithoutGil>;

py::dict to_dict(const State& state);
State to_state(py::handle dict, int depth = 0);

inline py::array_t<Index> to_array(const Indices& indices) {
  return py::array_t<Index>(std::ssize(indices), indices.data());
}

// A class that lives in klrl._core whichever module defines it, so that pickles move between CPUs.
template <class T, class... Bases>
py::classh<T, Bases...> bind_class(py::module_& module, const char* name) {
  py::classh<T, Bases...> bound(module, name, py::module_local());
  bound.attr("__module__") = "klrl._core";
  return bound;
}

// One with `State state() const` and a constructor from a State: it saves, pickles and copies.
template <class T, class... Bases>
py::classh<T, Bases...> bind_stateful(py::module_& module, const char* name) {
  auto bound = bind_class<T, Bases...>(module, name);
  const auto save = [](const T& object) { return to_dict(object.state()); };
  const auto restore = [](const py::dict& state) { return T(to_state(state)); };
  bound.def("state", save).def_static("from_state", restore).def(py::pickle(+save, +restore));
  return bound;
}

void bind_support(py::module_& module);
void bind_kernels(py::module_& module);
void bind_dictionary(py::module_& module);
void bind_pruning(py::module_& module);
void bind_sparse_coding(py::module_& module);
void bind_gp(py::module_& module);
void bind_batch_gp(py::module_& module);
void bind_envs(py::module_& module);
void bind_domains(py::module_& module);
void bind_parts(py::module_& module);
void bind_policy(py::module_& module);
void bind_gptd(py::module_& module);
void bind_fitted_q(py::module_& module);
void bind_dyna(py::module_& module);
void bind_control(py::module_& module);
void bind_lifelong(py::module_& module);
void bind_capi(py::module_& module);

}  // namespace klrl::bindings
