#include "bindings.hpp"
#include "klrl/gptd/gp_sarsa.hpp"

namespace klrl::bindings {

void bind_gptd(py::module_& module) {
  bind_class<ActionValues, Actor>(module, "ActionValues");
  bind_class<GpSarsa::Settings>(module, "GpSarsaSettings")
      .def(py::init<double, double, double, double, Index, bool, bool>(), "gamma"_a, "epsilon"_a,
           "noise"_a, "novelty"_a, "max_size"_a, "samples_posterior"_a, "fits_scale"_a);
  bind_stateful<GpSarsa>(module, "GpSarsa")
      .def(py::init<Dictionary, Matrix, GpSarsa::Settings>(), "dictionary"_a, "action_features"_a,
           "settings"_a)
      .def("child", &GpSarsa::child, "kernel"_a, "settings"_a)
      .def("learn", &GpSarsa::learn, "environment"_a, "seed"_a, "first"_a, "steps"_a, "segments"_a,
           ReleaseGil())
      .def("greedy", &GpSarsa::greedy)
      .def("predict", &GpSarsa::predict, "states"_a, "rules"_a, "with_std"_a, ReleaseGil())
      .def_property_readonly("size", [](const GpSarsa& g) { return g.dictionary().size(); })
      .def_property_readonly("bounds", [](const GpSarsa& g) { return g.bounds(); })
      .def_property_readonly("standardised_error", &GpSarsa::standardised_error)
      .def_property_readonly("log_likelihood", &GpSarsa::log_likelihood);
}

}  // namespace klrl::bindings
