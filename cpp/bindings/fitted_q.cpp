#include "bindings.hpp"
#include "klrl/fitted_q/action_regression.hpp"
#include "klrl/fitted_q/backup.hpp"

namespace klrl::bindings {

void bind_fitted_q(py::module_& module) {
  bind_class<ActionRegression>(module, "ActionRegression")
      .def(py::init([](const Buffer& buffer, const Dictionary& dictionary, ConstMatrixRef inputs,
                       double noise, double action_variance) {
             const WithoutGil released;
             return ActionRegression(buffer, dictionary, inputs, noise, action_variance);
           }),
           "buffer"_a, "dictionary"_a, "inputs"_a, "noise"_a, "action_variance"_a)
      .def("fit", &ActionRegression::fit, "targets"_a, ReleaseGil())
      .def("values", py::overload_cast<const Matrix&>(&ActionRegression::values, py::const_),
           "weights"_a, ReleaseGil())
      .def("values_of",
           py::overload_cast<const KernelFunction&>(&ActionRegression::values, py::const_),
           "function"_a, ReleaseGil())
      .def("degrees_of_freedom", &ActionRegression::degrees_of_freedom);
  module.def("bellman_targets", &bellman_targets, "buffer"_a, "rewards"_a, "values"_a, "taken"_a,
             "gamma"_a, "trace_decay"_a, "gap_widening"_a, "low"_a, "high"_a);
}

}  // namespace klrl::bindings
