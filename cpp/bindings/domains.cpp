#include "bindings.hpp"
#include "klrl/envs/capture_go.hpp"
#include "klrl/envs/mountain_car.hpp"
#include "klrl/envs/sailboat.hpp"

namespace klrl::bindings {

void bind_domains(py::module_& module) {
  bind_class<MountainCar, Environment>(module, "MountainCar")
      .def(py::init<double, double>(), "force"_a, "gravity"_a);
  bind_class<Sailboat, Environment>(module, "Sailboat")
      .def(py::init([](double no_go_angle, double gust, double thrust_cost) {
             return Sailboat({no_go_angle, gust, thrust_cost});
           }),
           "no_go_angle"_a, "gust"_a, "thrust_cost"_a);
  bind_class<CaptureGo, Environment>(module, "CaptureGo").def(py::init<bool>(), "tactical"_a);
}

}  // namespace klrl::bindings
