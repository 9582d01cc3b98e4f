#include "bindings.hpp"
#include "klrl/control/mpc.hpp"
#include "klrl/control/prediction_errors.hpp"

namespace klrl::bindings {

void bind_control(py::module_& module) {
  bind_class<Narx>(module, "Narx")
      .def(py::init([](int inputs, int gp_inputs, Integers columns, Integers cells, Vector centre,
                       Vector unit, Vector seen, Vector constants, Vector weights, Vector metrics,
                       Vector locations, Vector coefficients, Vector trends, Vector gains,
                       Vector persistence, Vector noise) {
        return std::make_unique<Narx>(
            inputs, gp_inputs,
            NarxArrays{columns, cells, centre, unit, seen, constants, weights, metrics, locations,
                       coefficients, trends, gains, persistence, noise});
      }))
      .def("filter", &Narx::filter)
      .def("filter_along", &Narx::filter_along, ReleaseGil())
      .def("run", &Narx::run, ReleaseGil());

  bind_class<PredictionErrors>(module, "PredictionErrors")
      .def_readonly("errors", &PredictionErrors::errors)
      .def_readonly("states", &PredictionErrors::states)
      .def_readonly("gram", &PredictionErrors::gram)
      .def_readonly("gradient", &PredictionErrors::gradient);
  module.def(
      "prediction_errors",
      [](const Narx& model, ConstMatrixRef rows, const Integers& ages, int warm_up,
         const Integers& free, ConstMatrixRef weights, bool keeps_states) {
        return PredictionErrors(model, rows, ages, warm_up, free, weights, keeps_states);
      },
      ReleaseGil());

  bind_class<Mpc>(module, "Mpc")
      .def(py::init([](std::shared_ptr<const Narx> model, int rounds, Integers times,
                       Integers setpoints, Vector error_weights, Vector move_weights, Vector bounds,
                       Vector max_moves, Vector limits, Vector margins, Vector limit_weights) {
        return std::make_unique<Mpc>(std::move(model), rounds,
                                     MpcArrays{times, setpoints, error_weights, move_weights,
                                               bounds, max_moves, limits, margins, limit_weights});
      }))
      .def_property_readonly("work_size", &Mpc::work_size)
      .def("actions", &Mpc::actions, ReleaseGil())
      // One step is too short to be worth waiting for the GIL afterwards.
      .def("action", &Mpc::actions)
      .def("path", &Mpc::path);
}

}  // namespace klrl::bindings
