#include "bindings.hpp"
#include "klrl/fitted_q/play.hpp"
#include "klrl/fitted_q/refit.hpp"

namespace klrl::bindings {

void bind_fitted_q(py::module_& module) {
  bind_stateful<Replay>(module, "Replay")
      .def(py::init<Index, Index, Index>(), "dimension"_a, "action_count"_a, "capacity"_a)
      .def_property_readonly("size", &Replay::size)
      .def_property_readonly("added", &Replay::added)
      .def_property_readonly("state_count", &Replay::state_count)
      .def("has_flat_rewards", &has_flat_rewards);

  bind_stateful<QModel>(module, "QModel")
      .def(py::init<Kernel, Index, Index>(), "kernel"_a, "dimension"_a, "action_count"_a)
      .def_property_readonly("size", &QModel::size)
      .def_property_readonly("rewarded",
                             [](const QModel& model) { return model.hyperparameters().rewarded; })
      .def(
          "values",
          [](const QModel& model, ConstMatrixRef observations) -> Matrix {
            const Index actions = model.action_count();
            return model.values(observations).middleCols(kPolicy * actions, actions);
          },
          "observations"_a, ReleaseGil())
      .def(
          "refit",
          [](const QModel& previous, const Replay& replay, const Kernel& kernel, double gamma,
             Index max_size, bool learns_relevance, std::uint64_t seed) {
            return refit(replay, previous, {kernel, gamma, max_size, learns_relevance}, seed);
          },
          "replay"_a, "kernel"_a, "gamma"_a, "max_size"_a, "learns_relevance"_a, "seed"_a,
          ReleaseGil())
      .def("exploit", &exploit, "environment"_a, "replay"_a, "steps"_a, ReleaseGil())
      .def("explore", &explore, "environment"_a, "replay"_a, "steps"_a, "epsilon"_a, "seed"_a,
           ReleaseGil());

  bind_class<Stint>(module, "Stint")
      .def_readonly("steps", &Stint::steps)
      .def_readonly("reward", &Stint::reward)
      .def_readonly("done", &Stint::done);
  bind_class<QActor, Actor>(module, "QActor")
      .def(py::init<const QModel&>(), "model"_a, py::keep_alive<1, 2>());
}

}  // namespace klrl::bindings
