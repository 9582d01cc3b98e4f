#include "bindings.hpp"
#include "fast_calls.hpp"
#include "klrl/dyna/look_ahead.hpp"
#include "klrl/dyna/shooting.hpp"

namespace klrl::bindings {
namespace {

using MaybeStack = std::optional<KernelStack>;

RewardFunction as_reward_function(const py::object& reward) {
  if (reward.is_none()) return {};
  return [function = shared_without_gil(reward.ptr())](const Matrix& states, const Matrix& actions,
                                                       const Matrix& next) {
    const WithGil held;
    return py::handle(function.get())(Matrix(states), Matrix(actions), Matrix(next)).cast<Vector>();
  };
}

void bind_model(py::module_& module) {
  bind_class<KernelStack>(module, "KernelStack")
      .def(py::init<std::vector<KernelFunction>, Matrix>(), "parts"_a, "mixing"_a = Matrix())
      .def("pull_back", &KernelStack::pull_back, "x"_a, "cotangents"_a, ReleaseGil())
      .def("__call__", &KernelStack::values, "x"_a, ReleaseGil());

  bind_class<WorldModel>(module, "WorldModel")
      .def(py::init([](KernelStack change, KernelStack reward, MaybeStack ending,
                       KernelStack ending_reward, MaybeStack legal, Matrix state_range,
                       Matrix action_range, Matrix reward_range, std::optional<Vector> periods) {
             WorldModel model{
                 change,        reward,       ending,
                 ending_reward, legal,        state_range,
                 action_range,  reward_range, periods.value_or(Vector::Zero(state_range.cols()))};
             model.require_consistent();
             return model;
           }),
           "change"_a, "reward"_a, "ending"_a, "ending_reward"_a, "legal"_a, "state_range"_a,
           "action_range"_a, "reward_range"_a, "periods"_a = py::none())
      .def(
          "predict",
          [](const WorldModel& model, ConstMatrixRef states, ConstMatrixRef actions) {
            Matrix next = model.next_states(states, actions);
            model.wrap(next);
            Payoffs payoffs = model.payoffs(states, actions, next);
            model.clip(payoffs);
            return std::tuple(std::move(next), payoffs.expected(), payoffs.ending);
          },
          "states"_a, "actions"_a, ReleaseGil());

  bind_class<Simulator>(module, "Simulator")
      .def(py::init([](const WorldModel& model, Matrix states, Matrix actions, Matrix next_states,
                       Vector rewards, Vector terminated, ConstVectorRef continues, Matrix legal,
                       Vector units, double reach, bool discrete, const py::object& reward) {
             RewardFunction given = as_reward_function(reward);
             const WithoutGil released;
             Indices following(continues.size());
             for (Index t = 0; t < continues.size(); ++t) {
               following[t] = continues[t] ? t + 1 : kNoAnchor;
             }
             return Simulator(model,
                              {std::move(states), std::move(actions), std::move(next_states),
                               rewards, terminated, following, std::move(legal)},
                              units, reach, discrete, std::move(given));
           }),
           "model"_a, "states"_a, "actions"_a, "next_states"_a, "rewards"_a, "terminated"_a,
           "continues"_a, "legal"_a, "units"_a, "reach"_a, "discrete"_a, "reward"_a = py::none())
      .def(py::init([](const WorldModel& model, bool discrete, const py::object& reward) {
             return Simulator(model, {}, Vector::Zero(model.state_size()), 1, discrete,
                              as_reward_function(reward));
           }),
           "model"_a, "discrete"_a, "reward"_a = py::none());

  bind_class<Bonus>(module, "Bonus")
      .def(py::init<KernelFunction, double>(), "visits"_a, "weight"_a)
      .def_readonly("weight", &Bonus::weight);
}

void bind_roll_out(py::module_& module) {
  bind_class<RollOut>(module, "RollOut")
      .def_readonly("states", &RollOut::states)
      .def_readonly("outputs", &RollOut::outputs)
      .def_readonly("actions", &RollOut::actions)
      .def_readonly("legal", &RollOut::legal)
      .def_readonly("nearness", &RollOut::nearness)
      .def_readonly("continues", &RollOut::continues)
      .def_readonly("rejoins", &RollOut::rejoins)
      .def_property_readonly("anchors", [](const RollOut& r) { return to_array(r.anchors); })
      .def_property_readonly("next_states", [](const RollOut& r) { return r.steps.next_states; })
      .def_property_readonly("rewards", [](const RollOut& r) { return r.steps.rewards; })
      .def_property_readonly("endings", [](const RollOut& r) { return r.steps.payoffs.ending; });
  module.def(
      "roll_out",
      [](const Simulator& simulator, const KernelFunction& policy, Matrix starts, Indices anchors,
         Index paths, Index length, Vector noise, double tolerance, double restart_chance,
         std::uint64_t seed, const Bonus* bonus, const RollOut* earlier) {
        return roll_out(simulator, policy, {std::move(starts), std::move(anchors)},
                        {paths, length, noise, tolerance, restart_chance, seed}, bonus, earlier);
      },
      "simulator"_a, "policy"_a, "starts"_a, "anchors"_a, "paths"_a, "length"_a, "noise"_a,
      "tolerance"_a, "restart_chance"_a, "seed"_a, "bonus"_a = py::none(), "earlier"_a = py::none(),
      ReleaseGil());
  module.def("imagined_returns", &imagined_returns, "simulator"_a, "policy"_a, "starts"_a,
             "length"_a, "edge_cost"_a = 0.0, ReleaseGil());
  module.def("action_values", &action_values, "simulator"_a, "roll_out"_a, "actions"_a, "value"_a,
             "corrections"_a, "gamma"_a, "bonus"_a = py::none(), ReleaseGil());
  module.def(
      "value_gradients",
      [](const Simulator& simulator, const RollOut& paths, const KernelFunction& policy,
         const KernelFunction& value, ConstVectorRef decays, double gamma, double limit) {
        auto [by_action, corrections] =
            value_gradients(simulator, paths, policy, value, decays, gamma, limit);
        return std::pair(std::move(by_action), std::move(corrections));
      },
      "simulator"_a, "roll_out"_a, "policy"_a, "value"_a, "decays"_a, "gamma"_a, "limit"_a,
      ReleaseGil());
}

void bind_shooting(py::module_& module) {
  module.def(
      "shoot",
      [](const Simulator& simulator, const KernelFunction& policy, const KernelFunction& value,
         ConstMatrixRef states, ConstMatrixRef guess, ConstMatrixRef legal, Index sequences,
         Index horizon, Index knots, Vector noise, double span, double gamma, std::uint64_t seed,
         const Bonus* bonus) {
        return shoot(simulator, policy, value, states, guess, legal,
                     {sequences, horizon, knots, noise, span, gamma, seed}, bonus);
      },
      "simulator"_a, "policy"_a, "value"_a, "states"_a, "guess"_a, "legal"_a, py::kw_only(),
      "sequences"_a, "horizon"_a, "knots"_a, "noise"_a, "span"_a, "gamma"_a, "seed"_a,
      "bonus"_a = py::none(), ReleaseGil());
}

}  // namespace

void bind_dyna(py::module_& module) {
  bind_model(module);
  bind_roll_out(module);
  bind_shooting(module);
}

}  // namespace klrl::bindings
