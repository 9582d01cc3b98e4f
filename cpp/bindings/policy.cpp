#include "bindings.hpp"
#include "klrl/policy/actor_critic.hpp"

namespace klrl::bindings {
namespace {

void bind_experience(py::module_& module) {
  bind_stateful<Experience>(module, "Experience").def("steps", [](const Experience& experience) {
    const Batch batch = experience.batch(0, experience.rows());
    return std::tuple(Matrix(batch.states(batch.steps, Eigen::placeholders::all)),
                      Vector(batch.returns(batch.steps)));
  });
  module.def("roll_out", &roll_out, "policy"_a, "sigma"_a, "environment"_a, "seed"_a, "episode"_a,
             ReleaseGil());
}

void bind_actor_critic(py::module_& module) {
  module.def(
      "action_centre", [](Vector low, Vector high) { return ActionRange(low, high).centre; },
      "low"_a, "high"_a);
  bind_stateful<ActorCritic>(module, "ActorCritic")
      .def(py::init([](KernelPolicy start, Vector low, Vector high, std::optional<Vector> sigma,
                       bool adapts_kernel, bool narrows_kernel, double step_size, double discount,
                       Index max_size) {
             return ActorCritic(std::move(start), {low, high}, sigma,
                                {adapts_kernel, narrows_kernel, step_size, discount, max_size});
           }),
           "start"_a, "low"_a, "high"_a, "sigma"_a, "adapts_kernel"_a, "narrows_kernel"_a,
           "step_size"_a, "discount"_a, "max_size"_a)
      .def_property_readonly("policy", [](const ActorCritic& a) { return a.policy(); })
      .def_property_readonly("sigma", [](const ActorCritic& a) { return a.sigma(); })
      .def_property_readonly("recent", [](const ActorCritic& a) { return a.recent(); })
      .def_property_readonly("discount", &ActorCritic::discount)
      .def(
          "mean", [](const ActorCritic& a, ConstMatrixRef x) { return a.policy().mean(x); },
          "observations"_a, ReleaseGil())
      .def("learn", &ActorCritic::learn, "environment"_a, "seed"_a, "episode"_a, "steps"_a,
           ReleaseGil())
      .def("reuse", &ActorCritic::reuse, "episodes"_a)
      .def("restarted", &ActorCritic::restarted, "start"_a, "sigma"_a = py::none(),
           "step_size"_a = py::none());
}

}  // namespace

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
  bind_experience(module);
  bind_actor_critic(module);
}

}  // namespace klrl::bindings
