#include "klrl/envs/actor.hpp"
#include "klrl/envs/cart_pole_swing_up.hpp"
#include "klrl/envs/hovercraft.hpp"
#include "klrl/envs/pendulum.hpp"
#include "klrl/envs/spring_mass.hpp"
#include "klrl/support/require.hpp"
#include "python_environment.hpp"

namespace klrl::bindings {
namespace {

py::array_t<bool> mask_array(const ActionMask& legal) {
  return py::array_t<bool>(std::ssize(legal), reinterpret_cast<const bool*>(legal.data()));
}

py::tuple outcome_tuple(const Outcome& outcome) {
  return py::make_tuple(outcome.reward, outcome.terminated, outcome.truncated);
}

py::tuple step_continuous(Environment& environment, const Vector& action) {
  require(action.size() == environment.spaces().action_size(), "action has ", action.size(),
          " values, expected ", environment.spaces().action_size());
  return outcome_tuple(environment.step(action.data()));
}

py::tuple list_afterstates(const Environment& environment, const Vector& observation) {
  const Spaces& spaces = environment.spaces();
  require(observation.size() == spaces.observation_size, "observation has ", observation.size(),
          " values, expected ", spaces.observation_size);
  Matrix out = Matrix::Zero(spaces.action_count, spaces.observation_size);
  ActionMask legal(spaces.action_count);
  environment.afterstates(observation.data(), out, legal);
  return py::make_tuple(std::move(out), mask_array(legal));
}

}  // namespace

void bind_envs(py::module_& module) {
  py::register_local_exception<EnvError>(module, "EnvError", PyExc_RuntimeError)
      .attr("__module__") = "klrl";

  bind_class<Spaces>(module, "Spaces")
      .def(py::init<Index, Index, Vector, Vector, bool>(), "observation_size"_a, "action_count"_a,
           "action_low"_a, "action_high"_a, "has_afterstates"_a)
      .def_readonly("action_count", &Spaces::action_count)
      .def_readonly("action_low", &Spaces::action_low)
      .def_readonly("action_high", &Spaces::action_high);

  bind_class<EpisodeLog>(module, "EpisodeLog")
      .def_readonly("steps", &EpisodeLog::steps)
      .def_readonly("resets", &EpisodeLog::resets)
      .def_readonly("segments", &EpisodeLog::segments)
      .def_readonly("segment_ends", &EpisodeLog::segment_ends)
      .def_readonly("segment_returns", &EpisodeLog::segment_returns)
      .def_readonly("ends", &EpisodeLog::ends)
      .def_readonly("returns", &EpisodeLog::returns);

  bind_class<Environment>(module, "Environment")
      .def_property_readonly("spaces", &Environment::spaces)
      .def_property("time_limit", &Environment::time_limit, &Environment::set_time_limit)
      .def_property_readonly("runs_in_parallel", &Environment::runs_in_parallel)
      .def("observation", [](const Environment& e) { return Vector(e.observation()); })
      .def("legal_actions", [](const Environment& e) { return mask_array(e.legal_actions()); })
      .def_property_readonly("running", &Environment::running)
      .def_property_readonly("paused", &Environment::paused)
      .def_property_readonly("logged_steps", &Environment::logged_steps)
      .def("set_segment_limit", &Environment::set_segment_limit, "steps"_a)
      .def("abandon", &Environment::abandon)
      .def("reset", &Environment::reset, "seed"_a)
      .def("begin_segment", &Environment::begin_segment, "seed"_a)
      .def("step_continuous", &step_continuous, "action"_a)
      .def("step_discrete",
           [](Environment& e, Index action) { return outcome_tuple(e.step(action)); })
      .def("afterstates", &list_afterstates, "observation"_a)
      .def("clone", &Environment::clone)
      .def("take_log", &Environment::take_log);

  bind_class<PythonEnvironment, Environment>(module, "PythonEnvironment")
      .def(py::init<py::object, Spaces>(), "flat"_a, "spaces"_a);

  bind_class<Actor>(module, "Actor");
  module.def("run_episodes", &run_episodes, "actor"_a, "environment"_a, "seed"_a, "first"_a,
             "count"_a, ReleaseGil());

  bind_class<SpringMass, Environment>(module, "SpringMass")
      .def(py::init([](double mass, double stiffness, double damping, double start, double target,
                       double dt, double max_force) {
             return SpringMass({mass, stiffness, damping, start, target, dt, max_force});
           }),
           "mass"_a, "stiffness"_a, "damping"_a, "start"_a, "target"_a, "dt"_a, "max_force"_a);
  bind_class<Pendulum, Environment>(module, "Pendulum")
      .def(py::init(
               [](double mass, double length, double g, double torque_sign, double angle_offset) {
                 return Pendulum({mass, length, g, torque_sign, angle_offset});
               }),
           "mass"_a, "length"_a, "g"_a, "torque_sign"_a, "angle_offset"_a)
      .def("place", &Pendulum::place, "angle"_a, "speed"_a);
  bind_class<CartPoleSwingUp, Environment>(module, "CartPoleSwingUp")
      .def(py::init([](double cart_mass, double pole_mass, double length, double g) {
             return CartPoleSwingUp({cart_mass, pole_mass, length, g});
           }),
           "cart_mass"_a, "pole_mass"_a, "length"_a, "g"_a);
  bind_class<Hovercraft, Environment>(module, "Hovercraft")
      .def(py::init([](double mass, double drag, double swirl, double thrust_angle) {
             return Hovercraft({mass, drag, swirl, thrust_angle});
           }),
           "mass"_a, "drag"_a, "swirl"_a, "thrust_angle"_a);
}

}  // namespace klrl::bindings
