#include "klrl/gp/local_gp.hpp"

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr double kLocalJitter = 1e-11;  // of k(x, x). Neighbours can be very close, or the same

Matrix scaled_columns(ConstMatrixRef x, const Vector& scales) {
  require(x.cols() == scales.size(), "the points have ", x.cols(), " columns, expected ",
          scales.size());
  return x * scales.asDiagonal();
}

}  // namespace

LocalGP::LocalGP(std::optional<Kernel> kernel, Matrix points, Vector targets, Vector noises,
                 Vector search_scales)
    : kernel_(std::move(kernel)),
      points_(std::move(points)),
      targets_(std::move(targets)),
      noises_(std::move(noises)),
      search_scales_(std::move(search_scales)),
      tree_(scaled_columns(points_, search_scales_)) {
  require(targets_.size() == points_.rows() && noises_.size() == points_.rows(),
          "points, targets and noises must have the same rows");
  if (kernel_) kernel_->require_dimension(points_.cols());
}

LocalGP::LocalGP(const State& state)
    : LocalGP(state.has("kernel") ? std::optional(Kernel(state.child("kernel"))) : std::nullopt,
              state.matrix("points"), state.vector("targets"), state.vector("noises"),
              state.vector("search_scales")) {}

State LocalGP::state() const {
  State state;
  if (kernel_) state.set_child("kernel", kernel_->state());
  state.set("points", points_).set("targets", targets_).set("noises", noises_);
  state.set("search_scales", search_scales_);
  return state;
}

MatrixOf<Index> LocalGP::neighbours(ConstMatrixRef x, Index count, Interrupt interrupt) const {
  return tree_.nearest(scaled_columns(x, search_scales_), count, interrupt);
}

LocalGP::Predictions LocalGP::predict(ConstMatrixRef x, ConstMatrixRefOf<Index> near,
                                      bool with_weights, Interrupt interrupt) const {
  const Index n = x.rows(), count = near.cols();
  require(x.cols() == points_.cols() && near.rows() == n && count > 0 &&
              (near.array() >= 0 && near.array() < points_.rows()).all(),
          "each query needs the model's columns, and some of its rows as neighbours");
  require_memory(24.0 * n * count, "the neighbours' weights");
  Predictions out{Vector::Zero(n), Vector::Zero(n), Matrix(n, count),
                  Matrix::Zero(n * with_weights, count), Matrix::Zero(n * with_weights, count)};
  parallel_for(
      n, n * count * count * (count / 6.0 + x.cols() + 20),
      [&](Index i) { predict_one(x.row(i).data(), near.row(i).data(), count, i, out); }, interrupt);
  return out;
}

// One factorisation serves the neighbours, farthest first, and then the query. The last column of
// its factor is U⁻ᵀk(near, x).
void LocalGP::predict_one(const double* x, const Index* near, Index count, Index row,
                          Predictions& out) const {
  const auto farthest_first = Eigen::Map<const VectorOf<Index>>(near, count).reverse();
  Vector whitened = targets_(farthest_first);
  if (!kernel_) {
    out.innovations.row(row) =
        (whitened.array().square() / noises_(farthest_first).array()).reverse();
    return;
  }
  Matrix points(count + 1, points_.cols());
  points.topRows(count) = points_(farthest_first, Eigen::placeholders::all);
  points.row(count) = Eigen::Map<const Vector>(x, points.cols());
  ScratchMatrix joint(count + 1, count + 1);
  gram<double>(*kernel_, points, PackedPoints<double>(points), joint, Interrupt::kDefer, true);
  const double prior = joint(count, count);
  joint.diagonal() *= 1 + kLocalJitter;
  joint.diagonal().head(count) += noises_(farthest_first);
  joint(count, count) = 2 * prior + 1;  // any value that keeps the last pivot positive
  require(cholesky(joint), "the kernel is not positive semidefinite on X, or its values overflow");

  const auto upper = joint.topLeftCorner(count, count);
  Vector features = joint.col(count).head(count);
  solve_upper_transposed(upper, as_column(whitened));
  out.means[row] = dot(features.data(), whitened.data(), count);
  out.variances[row] = std::max(prior - squared_norm(features.data(), count), 0.0);
  out.innovations.row(row) = whitened.array().square().reverse();
  if (out.coefficients.rows() == 0) return;
  solve_upper(upper, as_column(features));
  solve_upper(upper, as_column(whitened));
  out.target_weights.row(row) = features.reverse();
  out.coefficients.row(row) = whitened.reverse();
}

}  // namespace klrl
