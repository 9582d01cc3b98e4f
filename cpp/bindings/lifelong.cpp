#include "bindings.hpp"
#include "klrl/lifelong/residual.hpp"
#include "klrl/support/require.hpp"

namespace klrl::bindings {
namespace {

const Tasks& without_none(const Tasks& tasks) {
  require(std::ranges::count(tasks, nullptr) == 0, "a task is None");
  return tasks;
}

}  // namespace

void bind_lifelong(py::module_& module) {
  bind_stateful<TaskSummary>(module, "TaskSummary")
      .def(py::init<Dictionary, Matrix, ConstMatrixRef, ConstVectorRef, Index>(), "dictionary"_a,
           "policy_weights"_a, "states"_a, "weights"_a, "max_states"_a)
      .def_property_readonly("dictionary", &TaskSummary::dictionary)
      .def_property_readonly("coefficients", &TaskSummary::coefficients)
      .def_property_readonly("states", &TaskSummary::states)
      .def_property_readonly("weights", &TaskSummary::weights)
      .def_property_readonly("actions", &TaskSummary::actions);

  bind_stateful<SkillLibrary>(module, "SkillLibrary")
      .def(py::init([](Kernel kernel, Index dimension, Vector scale, Index atoms, double sparsity,
                       double regularization, double ridge) {
             return SkillLibrary(kernel, dimension, scale,
                                 {atoms, sparsity, regularization, ridge});
           }),
           "kernel"_a, "dimension"_a, "scale"_a, "atoms"_a, "sparsity"_a, "regularization"_a,
           "ridge"_a)
      .def("copy", [](const SkillLibrary& library) { return library; })
      .def_property_readonly("size", [](const SkillLibrary& l) { return l.pool().size(); })
      .def_property_readonly("points",
                             [](const SkillLibrary& l) { return Matrix(l.pool().points()); })
      .def_property_readonly("kernel", [](const SkillLibrary& l) { return l.pool().kernel(); })
      .def("atom_coefficients", &SkillLibrary::atom_coefficients)
      .def("grow", &SkillLibrary::grow, "task"_a, "novelty"_a, "max_size"_a, ReleaseGil())
      .def("seed_atom", &SkillLibrary::seed_atom, "task"_a)
      .def("randomise", &SkillLibrary::randomise, "first"_a, "seed"_a)
      .def("code", &SkillLibrary::code, "task"_a)
      .def(
          "objective",
          [](const SkillLibrary& l, const Tasks& tasks) {
            return l.objective(without_none(tasks));
          },
          "tasks"_a, ReleaseGil())
      .def("sgd_step", &SkillLibrary::sgd_step, "task"_a, "step"_a)
      .def(
          "refit",
          [](SkillLibrary& l, const Tasks& tasks, Index rounds, Index iterations) {
            l.refit(without_none(tasks), rounds, iterations);
          },
          "tasks"_a, "rounds"_a, "iterations"_a, ReleaseGil())
      .def("prune", &SkillLibrary::prune, "tolerance"_a, "max_size"_a, ReleaseGil());

  bind_class<Skill>(module, "Skill")
      .def_readonly("code", &Skill::code)
      .def_readonly("points", &Skill::points)
      .def_readonly("coefficients", &Skill::coefficients);
  module.def("fit_skill", &fit_skill, "library"_a, "task"_a, "ridge"_a, "tolerance"_a,
             ReleaseGil());
  module.def("prune_policy", &prune_policy, "task"_a, "ridge"_a, "tolerance"_a);
  module.def(
      "project_expansion",
      [](const Dictionary& onto, ConstMatrixRef points, ConstMatrixRef coefficients) {
        return onto.project_expansion(points, coefficients);
      },
      "onto"_a, "points"_a, "coefficients"_a);
}

}  // namespace klrl::bindings
