#include "bindings.hpp"
#include "klrl/policy/kernel_policy.hpp"

namespace klrl::bindings {

void bind_policy(py::module_& module) {
  bind_stateful<KernelPolicy>(module, "KernelPolicy")
      .def(py::init<Dictionary, Matrix, Vector>(), "dictionary"_a, "weights"_a, "centre"_a)
      .def_property_readonly("dictionary", [](const KernelPolicy& p) { return p.dictionary(); })
      .def_property_readonly("weights", &KernelPolicy::weights)
      .def_property_readonly("centre", &KernelPolicy::centre)
      .def("mean", py::overload_cast<ConstMatrixRef>(&KernelPolicy::mean, py::const_),
           "observations"_a, ReleaseGil());
  bind_class<KernelPolicyActor, Actor>(module, "KernelPolicyActor")
      .def(py::init<KernelPolicy>(), "policy"_a);
}

}  // namespace klrl::bindings
