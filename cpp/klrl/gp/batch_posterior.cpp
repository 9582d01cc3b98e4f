#include "klrl/gp/batch_posterior.hpp"

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/gp/metric_evidence.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr Index kPosteriorRows = 2048;  // whose features are held at once
constexpr Index kMaxLoneQueries = 4;

void require_table(const BatchPosterior::Table& t) {
  const Index n = t.u.rows();
  require(n > 0 && t.linear.rows() == n && t.y.size() == n && t.noises.size() == n,
          "u, linear, y and noises must have the same rows");
}

// Bayesian linear regression under the prior N(0, I), from the sums [F, y]ᵀ[F, y] of rows whose
// noise variance is 1. The weights' posterior is N(mean, root·rootᵀ).
struct WeightPosterior {
  WeightPosterior(const Matrix& sums, Interrupt interrupt) {
    const Index size = sums.rows() - 1;
    Matrix factor = sums.topLeftCorner(size, size);
    // Rounding in the sums must not outweigh the prior.
    factor.diagonal().array() += (1e-14 * factor.diagonal().array()).max(1);
    require(cholesky(factor, interrupt), "the targets or inputs are too large for this noise");
    mean = sums.col(size).head(size);
    cholesky_solve(factor, as_column(mean));
    root.setIdentity(size, size);
    solve_upper(factor, root);
  }
  Vector mean;
  Matrix root;
};

}  // namespace

BatchPosterior::BatchPosterior(Kernel kernel, const Table& table, Interrupt interrupt)
    : kernel_(std::move(kernel)), points_(table.u), packed_(table.u) {
  require_table(table);
  const Index n = points_.rows(), q = table.linear.cols();
  additions_ = table.noises + Dictionary::kJitter * gram_diagonal<double>(kernel_, points_);
  factorize(interrupt);
  Matrix whitened(n, q + 1);
  whitened.leftCols(q) = table.linear;
  whitened.col(q) = table.y;
  solve_upper_transposed(upper_, whitened);
  const WeightPosterior linear(product(whitened, whitened, Product::kAtB), interrupt);
  slopes_ = linear.mean;
  coefficients_ = whitened.col(q) - product(whitened.leftCols(q), as_column(slopes_));
  solve_upper(upper_, as_column(coefficients_));
  spread_.resize(n + q, q);
  spread_.topRows(n) = -product(whitened.leftCols(q), linear.root);
  spread_.bottomRows(q) = linear.root;
}

BatchPosterior::BatchPosterior(Kernel kernel, Matrix points, const Table& table,
                               Interrupt interrupt)
    : kernel_(std::move(kernel)), points_(std::move(points)), packed_(points_) {
  require_table(table);
  require_matching_points(kernel_, table.u.cols(), points_.cols());
  const Index n = table.u.rows(), m = points_.rows(), size = m + table.linear.cols();
  additions_ = kInducingJitter * gram_diagonal<double>(kernel_, points_);
  factorize(interrupt);
  Matrix sums = Matrix::Zero(size + 1, size + 1);
  for (Index first = 0; first < n; first += kPosteriorRows) {
    check_interrupt();
    const Index rows = std::min(kPosteriorRows, n - first);
    ScratchMatrix block(rows, size + 1);
    gram<double>(kernel_, table.u.middleRows(first, rows), packed_, block.leftCols(m));
    solve_upper_right(upper_, block.leftCols(m));
    block.middleCols(m, size - m) = table.linear.middleRows(first, rows);
    block.col(size) = table.y.segment(first, rows);
    for (Index i = 0; i < rows; ++i) block.row(i) *= 1 / std::sqrt(table.noises[first + i]);
    add_upper_gram(sums, 1, block);
  }
  WeightPosterior weights(sums, interrupt);
  coefficients_ = weights.mean.head(m);
  solve_upper(upper_, as_column(coefficients_));
  slopes_ = weights.mean.tail(size - m);
  spread_ = std::move(weights.root);
}

BatchPosterior::BatchPosterior(const State& state)
    : kernel_(state.child("kernel")),
      points_(state.matrix("points")),
      packed_(points_),
      additions_(state.vector("additions", points_.rows())),
      coefficients_(state.vector("coefficients", points_.rows())),
      slopes_(state.vector("slopes")),
      spread_(state.matrix("spread")) {
  require(spread_.rows() == points_.rows() + slopes_.size(), "spread has the wrong shape");
  factorize(Interrupt::kPoll);
}

State BatchPosterior::state() const {
  return State()
      .set_child("kernel", kernel_.state())
      .set("points", points_)
      .set("additions", additions_)
      .set("coefficients", coefficients_)
      .set("slopes", slopes_)
      .set("spread", spread_);
}

void BatchPosterior::factorize(Interrupt interrupt) {
  const Index m = points_.rows();
  kernel_.require_dimension(points_.cols());
  require_memory(24.0 * m * m, "the GP's covariance matrix");
  upper_.resize(m, m);
  gram<double>(kernel_, points_, packed_, upper_, interrupt, true);
  upper_.diagonal() += additions_;
  require(cholesky(upper_, interrupt),
          "the kernel is not positive semidefinite on X, or its values overflow");
}

void BatchPosterior::require_queries(ConstMatrixRef u, ConstMatrixRef linear) const {
  require(
      u.cols() == points_.cols() && linear.cols() == slopes_.size() && linear.rows() == u.rows(),
      "the queries do not have the shapes of the table");
}

Vector BatchPosterior::means(ConstMatrixRef u, ConstMatrixRef linear, Interrupt interrupt) const {
  require_queries(u, linear);
  const auto weights = as_column(coefficients_);
  Vector means = repays_bulk(u.rows(), points_.rows(), u.cols())
                     ? bulk_gram_product<double>(kernel_, u, points_, weights, interrupt)
                     : gram_product<double>(kernel_, u, packed_, weights, interrupt);
  for (Index i = 0; i < u.rows(); ++i) {
    means[i] += dot(linear.data() + i * linear.outerStride(), slopes_.data(), slopes_.size());
  }
  return means;
}

std::pair<Matrix, Matrix> BatchPosterior::factors(ConstMatrixRef u, ConstMatrixRef linear) const {
  require_queries(u, linear);
  const Index n = u.rows(), m = points_.rows();
  require_memory(16.0 * n * spread_.rows(), "the queries' features");
  Matrix features(n, m);
  if (repays_bulk(n, m, u.cols())) {
    bulk_gram<double>(kernel_, u, points_, features);
  } else {
    gram<double>(kernel_, u, packed_, features);
  }
  if (n <= kMaxLoneQueries) {  // which cannot repay packing the triangle
    for (Index i = 0; i < n; ++i)
      solve_upper_transposed(upper_, Eigen::Map<Matrix>(features.data() + i * m, m, 1));
  } else {
    solve_upper_right(upper_, features);
  }
  Matrix uncertain = product(features, spread_.topRows(m));
  add_product(uncertain, 1, linear, spread_.bottomRows(slopes_.size()));
  return {std::move(features), std::move(uncertain)};
}

Matrix BatchPosterior::variances(ConstMatrixRef u, ConstMatrixRef linear,
                                 Interrupt interrupt) const {
  require_queries(u, linear);
  Matrix variances(u.rows(), 2);
  variances.col(0) = gram_diagonal<double>(kernel_, u);
  for (Index first = 0; first < u.rows(); first += kPosteriorRows) {
    if (interrupt == Interrupt::kPoll) check_interrupt();
    const Index rows = std::min(kPosteriorRows, u.rows() - first);
    const auto [features, uncertain] =
        factors(u.middleRows(first, rows), linear.middleRows(first, rows));
    for (Index i = 0; i < rows; ++i) {
      const double explained = squared_norm(features.data() + i * features.cols(), features.cols());
      variances(first + i, 0) = std::max(variances(first + i, 0) - explained, 0.0);
      variances(first + i, 1) =
          squared_norm(uncertain.data() + i * uncertain.cols(), uncertain.cols());
    }
  }
  return variances;
}

Matrix BatchPosterior::covariance(ConstMatrixRef u, ConstMatrixRef linear, double allowance,
                                  Interrupt interrupt) const {
  const auto [features, uncertain] = factors(u, linear);
  require_memory(8.0 * u.rows() * u.rows(), "the covariance");
  Matrix out(u.rows(), u.rows());
  bulk_gram<double>(kernel_, u, u, out, interrupt);
  add_upper_gram(out, -1, features, Product::kABt, interrupt);
  if (allowance > 0) {
    const Vector shares = (1 - allowance / out.diagonal().array().max(allowance)).sqrt();
    out = shares.asDiagonal() * out * shares.asDiagonal();
  }
  add_gram(out, 1, uncertain, Product::kABt, interrupt);
  return out;
}

// Woodbury's identity brings in the linear term.
Matrix BatchPosterior::precision(Interrupt interrupt) const {
  const Index n = points_.rows();
  Matrix inverse(n, n), linear = spread_.topRows(n);
  upper_inverse_of_gram(upper_, inverse, interrupt);
  solve_upper(upper_, linear);
  add_gram(inverse, -1, linear, Product::kABt, interrupt);
  return inverse;
}

}  // namespace klrl
