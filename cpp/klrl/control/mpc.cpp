#include "klrl/control/mpc.hpp"

#include "klrl/support/interrupt.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Mpc::Mpc(std::shared_ptr<const Narx> model, int rounds, MpcArrays arrays)
    : model_(std::move(model)), arrays_(std::move(arrays)) {
  const MpcArrays& x = arrays_;
  const int p = model_->c()->outputs, a = model_->c()->inputs;
  const int horizon = x.margins.size() / p, knots = x.times.size(), tracked = x.setpoints.size();
  require(rounds > 0 && knots > 0 && x.times[0] == 0 && x.times[knots - 1] < horizon &&
              (x.times.tail(knots - 1).array() > x.times.head(knots - 1).array()).all(),
          "a plan's knots must rise from 0 to below its horizon");
  require(tracked > 0 && tracked <= p && x.setpoints.minCoeff() >= 0 &&
              x.error_weights.size() == tracked && x.move_weights.size() == a &&
              x.bounds.size() == 2 * a && x.max_moves.size() == a && x.limits.size() == 2 * p &&
              x.limit_weights.size() == p,
          "a controller's arrays do not fit its model");
  c_ = {horizon,
        knots,
        rounds,
        tracked,
        x.times.data(),
        x.setpoints.data(),
        x.error_weights.data(),
        x.move_weights.data(),
        x.bounds.data(),
        x.max_moves.data(),
        x.limits.data(),
        x.margins.data(),
        x.limit_weights.data()};
}

Matrix Mpc::plan(ConstMatrixRef states, ConstMatrixRef forecast, Vector& work) const {
  const klrl_narx* m = model_->c();
  const Index observed = states.cols() - 1 - model_->state_size();
  require(observed > arrays_.setpoints.maxCoeff(), "states do not fit the controller");
  model_->require_observations(states.leftCols(observed));
  require(!forecast.size() || forecast.cols() == c_.tracked + m->measured,
          "the forecast does not fit the controller");
  const Matrix ahead = forecast.topRows(forecast.size() ? forecast.rows() : 0);
  Matrix actions(states.rows(), m->inputs);
  work.resize(work_size());
  for (Index i = 0; i < states.rows(); ++i) {
    if (i) check_interrupt();
    const double* row = states.row(i).data();
    const klrl_outlook outlook{row, ahead.data(), static_cast<int>(ahead.rows())};
    klrl_plan(m, &c_, &outlook, row + observed + 1, row[observed] != 0, &actions(i, 0),
              work.data());
  }
  return actions;
}

Matrix Mpc::actions(ConstMatrixRef states, ConstMatrixRef forecast) const {
  Vector work;
  return plan(states, forecast, work);
}

Matrix Mpc::path(ConstMatrixRef state, ConstMatrixRef forecast) const {
  require(state.rows() == 1, "a path starts from one state");
  Vector work;
  plan(state, forecast, work);
  const Eigen::Map<Matrix> newest_first(work.data(), c_.horizon + 1, klrl_row_size(model_->c()));
  return newest_first.colwise().reverse();
}

}  // namespace klrl
