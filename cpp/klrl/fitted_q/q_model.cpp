#include "klrl/fitted_q/q_model.hpp"

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

QModel::QModel(Kernel kernel, Index dimension, Index action_count)
    : QModel(std::move(kernel), {Vector::Zero(dimension), Vector::Zero(dimension)},
             Matrix(0, dimension), Matrix(kHeadCount * action_count, 0),
             Vector::Zero(kHeadCount * action_count), {Vector::Ones(dimension)}) {}

QModel::QModel(Kernel kernel, Scaling scaling, Matrix points, Matrix coefficients, Vector offsets,
               Hyperparameters hyperparameters)
    : kernel_(std::move(kernel)),
      scaling_(std::move(scaling)),
      points_(std::move(points)),
      packed_(points_),
      coefficients_(std::move(coefficients)),
      offsets_(std::move(offsets)),
      hyperparameters_(std::move(hyperparameters)) {
  kernel_.require_dimension(dimension());
  require(action_count() > 0 && offsets_.size() == kHeadCount * action_count() &&
              coefficients_.rows() == offsets_.size() && coefficients_.cols() == size(),
          "action values need a coefficient for each point, head and action");
  for (const Vector* each : {&scaling_.centre, &scaling_.factor, &hyperparameters_.relevance}) {
    require(each->size() == dimension() && each->allFinite(),
            "action values need a finite scale for each feature");
  }
  require(points_.allFinite() && coefficients_.allFinite() && offsets_.allFinite() &&
              hyperparameters_.noise > 0,
          "the action values are not finite; are the rewards too large?");
}

QModel::QModel(const State& state)
    : QModel(Kernel(state.child("kernel")), {state.vector("centre"), state.vector("factor")},
             state.matrix("points"), state.matrix("coefficients"), state.vector("offsets"),
             {state.vector("relevance"), state.real("noise"), state.flag("rewarded")}) {}

State QModel::state() const {
  return State()
      .set_child("kernel", kernel_.state())
      .set("centre", scaling_.centre)
      .set("factor", scaling_.factor)
      .set("points", points_)
      .set("coefficients", coefficients_)
      .set("offsets", offsets_)
      .set("relevance", hyperparameters_.relevance)
      .set("noise", hyperparameters_.noise)
      .set("rewarded", hyperparameters_.rewarded);
}

void QModel::require_sizes(Index dimension, Index action_count) const {
  require(dimension == this->dimension() && action_count == this->action_count(),
          "the model is for ", this->dimension(), " observed values and ", this->action_count(),
          " actions, not ", dimension, " and ", action_count);
}

Matrix QModel::values(ConstMatrixRef observations) const {
  require_sizes(observations.cols(), action_count());
  require_memory(8.0 * observations.rows() * (offsets_.size() + dimension()), "the action values");
  Matrix out = gram_product<double>(kernel_, scaling_.apply(observations), packed_,
                                    Matrix(coefficients_.transpose()), Interrupt::kPoll);
  out.rowwise() += offsets_.transpose();
  return out;
}

void QModel::values(const double* observation, Head head, double* scratch, double* out) const {
  double* const row = scratch + dimension();
  for (Index j = 0; j < dimension(); ++j) {
    scratch[j] = (observation[j] - scaling_.centre[j]) * scaling_.factor[j];
  }
  gram_row(kernel_, scratch, packed_, row);
  for (Index a = 0, c = head * action_count(); a < action_count(); ++a, ++c) {
    out[a] = offsets_[c] + dot(coefficients_.data() + c * size(), row, size());
  }
}

}  // namespace klrl
