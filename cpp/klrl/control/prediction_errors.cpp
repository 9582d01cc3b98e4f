#include "klrl/control/prediction_errors.hpp"

#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// The derivatives of the filter's state by the free parameters, carried from step to step.
class Sensitivities {
 public:
  Sensitivities(const klrl_narx& model, const Integers& free)
      : m_(model),
        free_(free),
        per_output_(m_.regressors + m_.points + m_.order + 3),
        outputs_(m_.order * m_.outputs, free.size()),
        disturbances_(m_.outputs, free.size()),
        predictions_(m_.outputs, free.size()),
        slopes_(m_.regressors),
        features_(m_.outputs, per_output_) {
    require(!free.size() || (free.minCoeff() >= 0 && free.maxCoeff() < features_.size()),
            "free names a parameter that the model lacks");
    reset();
  }

  void reset() {
    outputs_.setZero();
    disturbances_.setZero();
  }

  // Returns output j's change, and finds the derivatives of its prediction.
  double predict(int j, const double* state) {
    if (!free_.size()) return klrl_change(&m_, j, state, nullptr, nullptr);
    const int size = klrl_row_size(&m_);
    double* features = &features_(j, 0);
    const double change = klrl_change(&m_, j, state, slopes_.data(), features + m_.regressors + 1);
    predictions_.row(j) = outputs_.row(j) + disturbances_.row(j);
    for (int r = 0; r < m_.regressors; ++r) {
      const int cell = m_.cells[r], column = cell % size;
      features[r] = state[cell];
      if (column < m_.outputs && slopes_[r] != 0) {
        predictions_.row(j) += slopes_[r] * outputs_.row(cell / size * m_.outputs + column);
      }
    }
    features[m_.regressors] = 1;
    features[per_output_ - 1] = state[m_.depth * size + j];  // which the persistence multiplies
    const int first = j * per_output_, gains = first + m_.regressors + 1 + m_.points;
    for (Index k = 0; k < free_.size(); ++k) {
      if (free_[k] >= first && free_[k] < gains) predictions_(j, k) += features_.data()[free_[k]];
    }
    return change;
  }

  // Follows klrl_advance and klrl_correct. `used` has the errors after any clipping.
  void correct(const Vector& errors, const Vector& used) {
    const int p = m_.outputs, order = m_.order;
    for (int row = order * p - 1; row >= p; --row) outputs_.row(row) = outputs_.row(row - p);
    outputs_.topRows(p) = predictions_;
    for (int j = 0; j < p; ++j) {
      disturbances_.row(j) *= m_.persistence[j];
      for (int lag = 0; lag <= order && errors[j] == used[j]; ++lag) {
        corrected(j, lag) -= m_.gains[j * (order + 1) + lag] * predictions_.row(j);
      }
    }
    for (Index k = 0; k < free_.size(); ++k) {
      const int j = free_[k] / per_output_;
      const int lag = free_[k] - j * per_output_ - (m_.regressors + 1 + m_.points);
      if (lag >= 0) corrected(j, lag)[k] += lag <= order ? used[j] : features_.data()[free_[k]];
    }
  }

  const Matrix& predictions() const { return predictions_; }

 private:
  Matrix::RowXpr corrected(int j, int lag) {
    return lag < m_.order ? outputs_.row(lag * m_.outputs + j) : disturbances_.row(j);
  }

  const klrl_narx& m_;
  const Integers& free_;
  int per_output_;
  Matrix outputs_, disturbances_, predictions_;  // each has a column for each free parameter
  Vector slopes_;
  Matrix features_;  // outputs × parameters for each: what each one multiplies
};

}  // namespace

PredictionErrors::PredictionErrors(const Narx& model, ConstMatrixRef rows, const Integers& ages,
                                   int warm_up, const Integers& free, ConstMatrixRef weights,
                                   bool keeps_states) {
  constexpr Index kBlockRows = 256;  // of J, between updates of the Gram matrix
  const klrl_narx& m = *model.c();
  const Index n = rows.rows(), p = m.outputs, size = klrl_row_size(&m), count = free.size();
  require(rows.cols() == size && ages.size() == n && warm_up >= 1 && (!n || ages[0] == 0),
          "rows or ages do not fit the model");
  require(!count || (weights.rows() == n && weights.cols() == p), "weights do not fit the rows");
  errors = Matrix::Zero(n, p);
  states.resize(keeps_states ? n : 0, model.state_size());
  gram = Matrix::Zero(count, count);
  gradient = Vector::Zero(count);

  Sensitivities sensitivities(m, free);
  Vector state = Vector::Zero(model.state_size()), changes(p), error(p), used(p);
  Matrix block(kBlockRows + p, count);
  Index filled = 0;
  for (Index t = 0; t < n; ++t) {
    if (ages[t] == 0) {
      state << rows.row(t).transpose().replicate(m.depth, 1), Vector::Zero(p);
      sensitivities.reset();
    } else if (ages[t] < warm_up) {
      klrl_advance(&m, state.data(), changes.setZero().data());
      state.head(size) = rows.row(t);
    } else {
      for (int j = 0; j < p; ++j) changes[j] = sensitivities.predict(j, state.data());
      klrl_advance(&m, state.data(), changes.data());
      errors.row(t) = error = rows.row(t).head(p).transpose() - state.head(p);
      for (int j = 0; j < p; ++j) used[j] = klrl_correct(&m, j, error[j], state.data());
      state.segment(p, size - p) = rows.row(t).tail(size - p);
      for (Index j = 0; j < p && count; ++j) {
        if (weights(t, j) == 0) continue;
        block.row(filled++) = std::sqrt(weights(t, j)) * sensitivities.predictions().row(j);
        gradient += weights(t, j) * error[j] * sensitivities.predictions().row(j).transpose();
      }
      if (count) sensitivities.correct(error, used);
    }
    if (keeps_states) states.row(t) = state;
    if (filled >= kBlockRows || (filled && t + 1 == n)) {
      add_upper_gram(gram, 1, block.topRows(filled), Product::kAtB, Interrupt::kPoll);
      filled = 0;
    }
  }
  mirror_upper(gram);
}

}  // namespace klrl
