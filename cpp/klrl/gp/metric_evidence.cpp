#include "klrl/gp/metric_evidence.hpp"

#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kEvidenceRows = 240;  // in a task, whose features then stay in L2

Kernel matern_kernel(double length, double nu, double variance) {
  return Kernel(State()
                    .set("kind", "matern")
                    .set("length_scale", Vector(Vector::Constant(1, length)))
                    .set("nu", nu)
                    .set("variance", variance));
}

// The kernel k, and s = −2·dk/d(r²), so that dk(u, v)/du = s(u, v)·(v − u). s is a Matérn 3/2.
struct KernelAndSlope {
  explicit KernelAndSlope(double variance)
      : kernel(matern_kernel(1, 2.5, variance)),
        slope(matern_kernel(std::sqrt(0.6), 1.5, variance * 5 / 3)) {}
  Kernel kernel, slope;
};

void require_consistent(const MetricProblem& p) {
  const Index n = p.u.rows();
  require(p.u.size() > 0 && p.linear.rows() == n && p.y.size() == n && p.weights.size() == n,
          "u, linear, y and weights must have the same rows");
}

// [v, 1]. A product with it gives Σⱼ wᵢⱼ·vⱼ and Σⱼ wᵢⱼ together.
Matrix with_ones(ConstMatrixRef v) {
  Matrix extended(v.rows(), v.cols() + 1);
  extended << v, Vector::Ones(v.rows());
  return extended;
}

// Row i is Σⱼ wᵢⱼ·(vⱼ − uᵢ), given sums = w·[v, 1].
Matrix pull_of(const Matrix& sums, ConstMatrixRef u) {
  return sums.leftCols(u.cols()) - sums.col(u.cols()).asDiagonal() * u;
}

// The derivative by u of Σᵢⱼ by_gram(i, j)·k(uᵢ, uⱼ), for a symmetric by_gram, which is spoiled.
Matrix through_gram(const Kernel& slope, ConstMatrixRef u, MatrixRef by_gram, MatrixRef scratch,
                    Interrupt interrupt) {
  bulk_gram<double>(slope, u, u, scratch, interrupt);
  by_gram.array() *= scratch.array();
  return 2 * pull_of(product(by_gram, with_ones(u)), u);
}

double sum_of_logs(const Vector& values) { return values.array().log().sum(); }

}  // namespace

// With A = K + linear·linearᵀ + diag(noises) and α = A⁻¹y, the derivative by A is (A⁻¹ − ααᵀ)/2.
std::optional<MetricLoss> exact_metric_loss(const MetricProblem& p, Interrupt interrupt) {
  require_consistent(p);
  const Index n = p.u.rows();
  require_memory(24.0 * n * n, "the exact likelihood");
  const KernelAndSlope kernels(p.variance);
  const Vector noises = p.noise / p.weights.array();
  ScratchMatrix upper(n, n), by_gram(n, n);
  bulk_gram<double>(kernels.kernel, p.u, p.u, upper, interrupt);
  add_upper_gram(upper, 1, p.linear, Product::kABt);
  upper.diagonal() += noises;
  if (!cholesky(upper, interrupt)) return {};

  Vector alpha = p.y;
  cholesky_solve(upper, as_column(alpha));
  const double misfit = dot(alpha.data(), p.y.data(), n);
  upper_inverse_of_gram(upper, by_gram, interrupt);
  mirror_upper(by_gram);
  for (Index i = 0; i < n; ++i)
    by_gram.row(i) = (by_gram.row(i) - alpha[i] * alpha.transpose()) / 2;

  MetricLoss loss;
  loss.value = misfit / 2 + sum_of_logs(upper.diagonal());
  loss.by_log_noise = Vector(by_gram.diagonal()).dot(noises);
  loss.by_log_linear = Matrix(product(by_gram, p.linear).cwiseProduct(p.linear)).colwise().sum();
  // Scaling all of A has the derivative (n − misfit)/2, and the kernel takes what is left of it.
  loss.by_log_variance = (n - misfit) / 2 - loss.by_log_noise - loss.by_log_linear.sum();
  loss.by_u = through_gram(kernels.slope, p.u, by_gram, upper, interrupt);
  return loss;
}

// With K(points, points) = UᵀU, the features are F = D·[K(u, points)·U⁻¹, linear], where D holds
// each row's inverse noise deviation. Their weights have the prior N(0, I) and the posterior
// N(μ, S), with S = (I + FᵀF)⁻¹. With r = Dy − Fμ, the derivative by F is F·(S − trace·I) − rμᵀ.
std::optional<MetricLoss> sparse_metric_loss(const MetricProblem& p, ConstMatrixRef points,
                                             double trace, Interrupt interrupt) {
  require_consistent(p);
  const Index n = p.u.rows(), d = p.u.cols(), m = points.rows(), size = m + p.linear.cols();
  require(m > 0 && points.cols() == d, "the points must be as wide as u");
  require_memory(8.0 * size * (n + 8 * size), "the sparse likelihood");
  const KernelAndSlope kernels(p.variance);
  Matrix upper(m, m);
  bulk_gram<double>(kernels.kernel, points, points, upper);
  upper.diagonal() *= 1 + kInducingJitter;
  if (!cholesky(upper, interrupt)) return {};

  // The targets are a last column beside the features, and the residuals later replace them.
  const Vector scales = (p.weights / p.noise).cwiseSqrt();
  ScratchMatrix features(n, size + 1);
  const Index tasks = ceil_div(n, kEvidenceRows);
  const auto each_block = [&](auto body) {
    const auto task = [&](Index t) {
      body(t, t * kEvidenceRows, std::min(kEvidenceRows, n - t * kEvidenceRows));
    };
    parallel_for(tasks, 0.5 * n * size * size, task, interrupt);
  };
  each_block([&](Index, Index first, Index rows) {
    auto block = features.middleRows(first, rows);
    bulk_gram<double>(kernels.kernel, p.u.middleRows(first, rows), points, block.leftCols(m));
    solve_upper_right(upper, block.leftCols(m));
    block.middleCols(m, size - m) = p.linear.middleRows(first, rows);
    block.col(size) = p.y.segment(first, rows);
    for (Index i = 0; i < rows; ++i) block.row(i) *= scales[first + i];
  });
  Matrix sums = Matrix::Zero(size + 1, size + 1);
  add_gram(sums, 1, features, Product::kAtB, interrupt);
  Matrix factor = sums.topLeftCorner(size, size) + Matrix::Identity(size, size);
  if (!cholesky(factor, interrupt)) return {};
  Vector mean = sums.col(size).head(size);
  cholesky_solve(factor, as_column(mean));
  Matrix covariance(size, size);
  upper_inverse_of_gram(factor, covariance, interrupt);
  mirror_upper(covariance);

  // [F, r] times `pull`ᵀ is the derivative by D·K(u, points).
  Matrix pull(m, size + 1);
  pull << covariance.topRows(m), -mean.head(m);
  pull.diagonal().array() -= trace;
  solve_upper(upper, pull);
  const Matrix to_kernel = pull.transpose(), extended_points = with_ones(points);

  MetricLoss loss;
  loss.by_u.resize(n, d);
  Matrix point_sums(tasks * m, d + 1);
  each_block([&](Index task, Index first, Index rows) {
    auto block = features.middleRows(first, rows);
    for (Index i = 0; i < rows; ++i) block(i, size) -= dot(block.row(i).data(), mean.data(), size);
    const auto u = p.u.middleRows(first, rows);
    ScratchMatrix by_kernel(rows, m), slopes(rows, m);
    by_kernel.setZero();
    add_product(by_kernel, 1, block, to_kernel);
    bulk_gram<double>(kernels.slope, u, points, slopes);
    for (Index i = 0; i < rows; ++i) {
      by_kernel.row(i).array() *= scales[first + i] * slopes.row(i).array();
    }
    loss.by_u.middleRows(first, rows) = pull_of(product(by_kernel, extended_points), u);
    point_sums.middleRows(task * m, m) = product(by_kernel, with_ones(u), Product::kAtB);
  });
  for (Index task = 1; task < tasks; ++task) {
    point_sums.topRows(m) += point_sums.middleRows(task * m, m);
  }

  // The derivative by K(points, points) is U⁻¹(S − I + μμᵀ + trace·FᵀF)U⁻ᵀ/2.
  Matrix by_gram = covariance.topLeftCorner(m, m) + trace * sums.topLeftCorner(m, m);
  by_gram.diagonal().array() -= 1;
  add_gram(by_gram, 1, as_column(mean).topRows(m), Product::kABt);
  solve_upper(upper, by_gram);
  by_gram.transposeInPlace();
  solve_upper(upper, by_gram);
  Matrix scratch(m, m);
  loss.by_points = pull_of(point_sums.topRows(m), points) +
                   through_gram(kernels.slope, points, by_gram, scratch, interrupt) / 2;

  const double misfit = Vector(features.col(size)).squaredNorm();
  const double left = trace * (p.variance * scales.squaredNorm() - sums.diagonal().head(m).sum());
  const Vector by_log_prior = (1 - covariance.diagonal().array() - mean.array().square()) / 2;
  loss.value = sum_of_logs(factor.diagonal()) - sum_of_logs(scales) +
               (misfit + mean.squaredNorm() + left) / 2;
  loss.by_log_variance = by_log_prior.head(m).sum() + left / 2;
  loss.by_log_linear = by_log_prior.tail(size - m);
  loss.by_log_noise = (n - size + covariance.trace() - misfit - left) / 2;
  return loss;
}

}  // namespace klrl
