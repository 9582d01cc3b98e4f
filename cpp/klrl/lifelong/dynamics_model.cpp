#include "klrl/lifelong/dynamics_model.hpp"

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr Index kModelPoints = 96;
constexpr double kModelNovelty = 1e-4;
// The linear part is left almost free, since it is what extrapolates to states not yet seen.
constexpr double kCurvedRidge = 1e-5, kLinearRidge = 1e-9;

Kernel model_kernel(Index inputs) { return Kernel::rbf(Vector::Constant(1, std::sqrt(inputs))); }

}  // namespace

DynamicsModel::DynamicsModel(const Transitions& sample) {
  const ConstMatrixRef inputs = sample.inputs();
  const Index n = inputs.rows(), p = inputs.cols();
  require(n > 0, "a model needs at least one transition");
  mean_ = inputs.colwise().mean();
  const Vector deviation =
      (inputs.rowwise() - mean_.transpose()).cwiseAbs2().colwise().mean().cwiseSqrt();
  const auto varies = deviation.array() > 1e-12 * mean_.array().abs();
  inverse_deviation_ = varies.select(deviation.cwiseInverse(), 0);

  const Matrix z = standardised(inputs);
  Dictionary dictionary(model_kernel(p), p);
  admit_pivots(dictionary, z, kModelNovelty, kModelPoints);
  const Index m = dictionary.size();
  Matrix design(n, m + p + 1);
  design << dictionary.features(z), z, Vector::Ones(n);

  Matrix normal = Matrix::Zero(design.cols(), design.cols());
  add_gram(normal, 1, design);
  normal.diagonal().head(m).array() += kCurvedRidge * n;
  normal.diagonal().tail(p + 1).array() += kLinearRidge * n;
  coefficients_ = solve_positive(normal, product(design, sample.outcomes(), Product::kAtB));
  coefficients_.topRows(m) = dictionary.coefficients(coefficients_.topRows(m));
  points_ = dictionary.points();
}

DynamicsModel::DynamicsModel(const State& state)
    : mean_(state.vector("mean")),
      inverse_deviation_(state.vector("inverse_deviation", mean_.size())),
      points_(state.matrix("points", State::kAnySize, mean_.size())),
      coefficients_(state.matrix("coefficients", points_.rows() + mean_.size() + 1)) {}

State DynamicsModel::state() const {
  return State()
      .set("mean", mean_)
      .set("inverse_deviation", inverse_deviation_)
      .set("points", points_)
      .set("coefficients", coefficients_);
}

Matrix DynamicsModel::standardised(ConstMatrixRef inputs) const {
  require(inputs.cols() == mean_.size(), "the model is of another environment");
  return (inputs.rowwise() - mean_.transpose()) * inverse_deviation_.asDiagonal();
}

Matrix DynamicsModel::predict(ConstMatrixRef inputs) const {
  const Matrix z = standardised(inputs);
  const Index m = points_.rows(), p = z.cols();
  Matrix outcomes = gram_product<double>(model_kernel(p), z, PackedPoints<double>(points_),
                                         coefficients_.topRows(m));
  add_product(outcomes, 1, z, coefficients_.middleRows(m, p));
  outcomes.rowwise() += coefficients_.row(m + p);
  return outcomes;
}

}  // namespace klrl
