#include "klrl/parts/regression.hpp"

#include <limits>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

const Vector& checked_weights(const Vector& weights, Index rows) {
  require(weights.size() == rows && weights.allFinite() && (weights.array() >= 0).all(),
          "weights must hold a finite value for each of the ", rows, " rows, and none negative");
  return weights;
}

}  // namespace

Regression::Regression(Index size) : gram_(Matrix::Zero(size, size)) {}

Regression::Regression(const State& state)
    : gram_(state.matrix("gram")),
      weight_(state.real("weight")),
      instrumented_(state.flag("instrumented")) {
  require(gram_.rows() == gram_.cols() && gram_.allFinite(), "a Gram matrix is square and finite");
}

State Regression::state() const {
  return State().set("gram", gram_).set("weight", weight_).set("instrumented", instrumented_);
}

void Regression::prepare_to_add(Index features, double added_weight, double kept,
                                bool instrumented) {
  require(features >= size(), "the rows have ", features, " features, and earlier ones had ",
          size());
  require(weight_ == 0 || instrumented == instrumented_, "all rows need instruments, or none");
  require_memory(16.0 * features * features, "the regression");
  factor_.reset();
  if (features > size()) gram_.conservativeResizeLike(Matrix::Zero(features, features));
  if (kept != 1) gram_ *= kept;
  weight_ = kept * weight_ + added_weight;
  instrumented_ = instrumented;
}

void Regression::add_instrumented(ConstMatrixRef instruments, ConstMatrixRef features,
                                  double kept) {
  require(instruments.rows() == features.rows() && instruments.cols() == features.cols(),
          "there must be an instrument for each feature of each row");
  prepare_to_add(features.cols(), features.rows(), kept, true);
  add_product(gram_, 1, instruments, features, Product::kAtB);
}

void Regression::add(ConstMatrixRef features, const RowWeights& weights, double kept) {
  ScratchMatrix weighted(weights ? features.rows() : 0, features.cols());
  if (weights) {
    const Vector roots = checked_weights(*weights, features.rows()).cwiseSqrt();
    for (Index i = 0; i < features.rows(); ++i) weighted.row(i) = roots[i] * features.row(i);
  }
  prepare_to_add(features.cols(), weights ? weights->sum() : features.rows(), kept, false);
  add_upper_gram(gram_, 1, weights ? ConstMatrixRef(weighted) : features);
  gram_.triangularView<Eigen::StrictlyLower>().setZero();
}

void Regression::factorize(double ridge, const std::optional<Matrix>& penalty) {
  require(ridge >= 0, "ridge must not be negative");
  Matrix factor = gram_;
  if (penalty) {
    require(penalty->rows() == size() && penalty->cols() == size(), "penalty must be ", size(),
            " × ", size());
    factor += ridge * *penalty;
  }
  factor.diagonal().array() += (penalty ? 0 : ridge) + std::numeric_limits<double>::min();
  require(instrumented_ || cholesky(factor),
          "the regression is singular, or not finite; is the ridge too small?");
  factor_ = std::move(factor);
}

const Matrix& Regression::factor() const {
  require(factor_.has_value(), "factorize the regression after adding rows");
  return *factor_;
}

Matrix Regression::solve(Matrix b) const {
  if (instrumented_) return solve_general(factor(), b);
  cholesky_solve(factor(), b);
  return b;
}

Matrix Regression::fit(ConstMatrixRef features, ConstMatrixRef targets,
                       const RowWeights& weights) const {
  if (!weights) return solve(product(features, targets, Product::kAtB));
  return fit(features, Matrix(checked_weights(*weights, targets.rows()).asDiagonal() * targets));
}

// eᵢ/(1 − hᵢ), for the leverage hᵢ = Wᵢ·|U⁻ᵀψᵢ|².
Matrix Regression::leave_one_out_errors(ConstMatrixRef features, ConstMatrixRef targets,
                                        const RowWeights& weights) const {
  require(!instrumented_, "a regression with instruments has no leave-one-out error");
  Matrix errors = targets, solved = features;
  add_product(errors, -1, features, fit(features, targets, weights));
  solve_upper_right(factor(), solved);
  Vector leverage = solved.rowwise().squaredNorm();
  if (weights) leverage.array() *= weights->array();
  errors.array().colwise() /= (1 - leverage.array()).max(std::numeric_limits<double>::epsilon());
  return errors;
}

}  // namespace klrl
