#include "klrl/control/narx.hpp"

#include "klrl/support/interrupt.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Narx::Narx(int inputs, int gp_inputs, NarxArrays arrays) : arrays_(std::move(arrays)) {
  const NarxArrays& x = arrays_;
  const int p = x.constants.size(), size = x.centre.size(), regressors = x.cells.size();
  require(p > 0 && inputs > 0 && size >= p + inputs && regressors > 0 && x.cells.minCoeff() >= 0,
          "a model needs outputs, inputs and regressors");
  const int order = x.gains.size() / p - 1, points = x.coefficients.size() / p;
  const int depth = std::max(x.cells.maxCoeff() / size + 1, order);
  require(order > 0 && gp_inputs >= 0 && gp_inputs <= std::min<int>(KLRL_MAX_GP_INPUTS, regressors),
          "a model's order or GP inputs are out of range");
  require(x.columns.size() == size - inputs && x.columns.minCoeff() >= 0 && x.unit.size() == size &&
              x.seen.size() == 2 * size && x.weights.size() == p * regressors &&
              x.metrics.size() == p * gp_inputs * gp_inputs &&
              x.locations.size() == p * points * gp_inputs && x.trends.size() == p * gp_inputs &&
              x.persistence.size() == p && x.noise.size() == p,
          "a model's arrays do not fit each other");
  for (const int cell : x.cells) {
    require(cell % size >= p || cell / size < order, "an output's lag is beyond the model's order");
  }
  c_ = {p,
        inputs,
        size - p - inputs,
        depth,
        order,
        regressors,
        gp_inputs,
        points,
        x.columns.data(),
        x.cells.data(),
        x.centre.data(),
        x.unit.data(),
        x.seen.data(),
        x.constants.data(),
        x.weights.data(),
        x.metrics.data(),
        x.locations.data(),
        x.coefficients.data(),
        x.trends.data(),
        x.gains.data(),
        x.persistence.data(),
        x.noise.data()};
}

void Narx::require_observations(ConstMatrixRef observations) const {
  require(observations.cols() > arrays_.columns.maxCoeff(), "observations have too few columns");
}

void Narx::filter_one(const double* observation, double* state, Vector& work) const {
  if (state[0] == 2) {
    klrl_filter(&c_, observation, state + 1, work.data());
  } else {
    klrl_start(&c_, observation, state[0] == 1, state + 1, work.data());
  }
  state[0] = state[0] == 0;
}

Matrix Narx::filter(ConstMatrixRef observations, Matrix states) const {
  require_observations(observations);
  require(states.rows() == observations.rows() && states.cols() == 1 + state_size(),
          "states do not fit the model");
  Vector work(klrl_filter_work(&c_));
  for (Index i = 0; i < states.rows(); ++i) {
    filter_one(observations.row(i).data(), &states(i, 0), work);
  }
  return states;
}

Matrix Narx::filter_along(ConstMatrixRef observations, ConstMatrixRef actions,
                          const Integers& follows) const {
  const Index n = observations.rows();
  require_observations(observations);
  require(actions.rows() == n && actions.cols() == c_.inputs && follows.size() == n,
          "actions do not fit the observations");
  Matrix states = Matrix::Zero(n, 1 + state_size());
  Vector work(klrl_filter_work(&c_));
  for (Index t = 0; t < n; ++t) {
    if (t > 0 && follows[t]) {
      states.row(t) = states.row(t - 1);
      states(t, 0) = 2;
      klrl_set_inputs(&c_, actions.row(t - 1).data(), &states(t, 1));
    }
    filter_one(observations.row(t).data(), &states(t, 0), work);
  }
  return states;
}

Matrix Narx::run(ConstMatrixRef states, ConstMatrixRef drivers) const {
  const Index p = c_.outputs, driven = c_.inputs + c_.measured, steps = drivers.cols() / driven;
  require(states.cols() == state_size() && drivers.rows() == states.rows() &&
              drivers.cols() == steps * driven,
          "states or drivers do not fit the model");
  Matrix outputs(states.rows(), steps * p);
  Vector state, changes(p);
  for (Index i = 0; i < states.rows(); ++i) {
    check_interrupt();
    state = states.row(i);
    for (Index t = 0; t < steps; ++t) {
      state.segment(p, driven) = drivers.row(i).segment(t * driven, driven);
      for (int j = 0; j < p; ++j) changes[j] = klrl_change(&c_, j, state.data(), nullptr, nullptr);
      klrl_advance(&c_, state.data(), changes.data());
      // An unstable model stops far away, and never overflows.
      state.head(p) = state.head(p).cwiseMax(-1e12).cwiseMin(1e12);
      outputs.row(i).segment(t * p, p) = state.head(p);
    }
  }
  return outputs;
}

}  // namespace klrl
