#include "klrl/gp/posterior.hpp"

#include <algorithm>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Posterior::Posterior(Index outputs, Index size)
    : means_(outputs, 0), delayed_(kBlock, 0), precisions_(kBlock) {
  off_diagonal_.grow(size);
  reserve(size);
  diagonal_.head(size).setOnes();
}

Posterior::Posterior(ConstMatrixRef means, ConstMatrixRef covariance)
    : Posterior(means.cols(), means.rows()) {
  means_.leftCols(size()) = means.transpose();
  diagonal_.head(size()) = covariance.diagonal();
  for (Index j = 0; j < size(); ++j) {
    for (Index i = j + 1; i < size(); ++i) off_diagonal_(i, j) = covariance(j, i);
  }
}

Posterior::Posterior(const State& state) : Posterior(state.matrix("means").rows()) {
  const Matrix& means = state.matrix("means");
  const Index m = means.cols();
  const Vector& diagonal = state.vector("diagonal", m);
  const Vector& triangle = state.vector("off_diagonal", m * (m - 1) / 2);
  const Vector& precisions = state.vector("delayed_precisions");
  const Matrix& delayed = state.matrix("delayed_updates", precisions.size(), m);
  scale_ = state.real("off_diagonal_scale");
  delayed_count_ = precisions.size();
  require(outputs() > 0 && delayed_count_ < kMaxDelayed && means.allFinite() &&
              diagonal.allFinite() && triangle.allFinite() && precisions.allFinite() &&
              delayed.allFinite() && scale_ >= 0 && scale_ <= 1,
          "the posterior is not a Gaussian");
  off_diagonal_.grow(m);
  reserve(m);
  means_.leftCols(m) = means;
  diagonal_.head(m) = diagonal;
  delayed_.topLeftCorner(delayed_count_, m) = delayed;
  precisions_.head(delayed_count_) = precisions;
  for (Index i = 0, next = 0; i < m; ++i) {
    for (Index j = 0; j < i; ++j) off_diagonal_(i, j) = triangle[next++];
  }
}

State Posterior::state() const {
  const Index m = size();
  Vector triangle(m * (m - 1) / 2);  // row by row
  for (Index i = 0, next = 0; i < m; ++i) {
    for (Index j = 0; j < i; ++j) triangle[next++] = off_diagonal_(i, j);
  }
  return State()
      .set("means", Matrix(means_.leftCols(m)))
      .set("diagonal", Vector(diagonal_.head(m)))
      .set("off_diagonal", std::move(triangle))
      .set("off_diagonal_scale", scale_)
      .set("delayed_updates", Matrix(delayed_.topLeftCorner(delayed_count_, m)))
      .set("delayed_precisions", Vector(precisions_.head(delayed_count_)));
}

void Posterior::reserve(Index count) {
  if (count <= diagonal_.size()) return;
  // An odd number of cache lines a row, as in CholeskyFactor::reserve().
  const Index capacity = round_up(std::max(count, diagonal_.size() * 3 / 2), 16) + 8;
  require_memory(8.0 * capacity * outputs(), "the posterior's means");
  means_.conservativeResizeLike(Matrix::Zero(outputs(), capacity));
  delayed_.conservativeResizeLike(Matrix::Zero(delayed_.rows(), capacity));
  diagonal_.conservativeResizeLike(Vector::Zero(capacity));
}

void Posterior::grow() {
  reserve(size() + 1);
  off_diagonal_.grow(1);
  diagonal_[size() - 1] = 1;
}

Matrix Posterior::covariance() const {
  Posterior flushed = *this;
  flushed.flush();
  Matrix out(size(), size());
  for (Index i = 0; i < size(); ++i) {
    for (Index j = 0; j < i; ++j) out(i, j) = out(j, i) = flushed.off_diagonal_(i, j);
    out(i, i) = flushed.diagonal_[i];
  }
  return out;
}

void Posterior::covariance_times(const double* v, double* out) const {
  off_diagonal_.times(v, out);
  finish_product(v, out);
}

void Posterior::begin_updates(ConstMatrixRef v, MatrixRef out) {
  if (delayed_count_ + v.rows() > kBlock) flush();
  begin_products(v, out);
  updates_due_ = v.rows();
}

void Posterior::finish_product(const double* v, double* out) const {
  const Index m = whole_packets(size()), stride = delayed_.cols();
  const double scale = scale_, *const diagonal = diagonal_.data();
  for (Index i = 0; i < m; i += simd::kLanes<double>) {
    simd::store(out + i,
                scale * simd::load(out + i) + simd::load(diagonal + i) * simd::load(v + i));
  }
  static_assert(kBlock % 4 == 0);
  for (Index k = 0; k < delayed_count_; k += 4) {
    const double* const h = delayed_.data() + k * stride;
    const std::array rows{h, h + stride, h + 2 * stride, h + 3 * stride};
    auto shares = dot_rows<4>(rows, v, m);
    for (Index r = 0; r < 4; ++r) {
      shares[r] = k + r < delayed_count_ ? -precisions_[k + r] * shares[r] : 0;
    }
    add_rows<4>(shares, rows, out, m);
  }
}

void Posterior::variances(ConstMatrixRef v, double* out) const {
  off_diagonal_.quadratic_forms(v, out);
  const Matrix shares = product(v, delayed_.topLeftCorner(delayed_count_, size()), Product::kABt);
  Vector squares(size());
  for (Index i = 0; i < v.rows(); ++i) {
    squares = v.row(i).cwiseAbs2();
    out[i] = scale_ * out[i] + dot(squares.data(), diagonal_.data(), size());
    for (Index k = 0; k < delayed_count_; ++k)
      out[i] -= precisions_[k] * shares(i, k) * shares(i, k);
  }
}

void Posterior::update(const double* h, const double* innovations, double variance) {
  const Index m = whole_packets(size());
  const double precision = 1 / variance;
  for (Index i = 0; i < outputs(); ++i) axpy(innovations[i] * precision, h, mean(i), m);
  std::copy_n(h, m, delayed_.data() + delayed_count_ * delayed_.cols());
  precisions_[delayed_count_++] = precision;
  if (updates_due_ > 0) --updates_due_;
  if (updates_due_ == 0 && delayed_count_ >= kMaxDelayed) flush();
}

void Posterior::flush() {
  off_diagonal_.downdate(scale_, delayed_.topRows(delayed_count_), precisions_.data());
  for (Index i = 0; i < size(); i += simd::kLanes<double>) {
    auto diagonal = simd::load(&diagonal_[i]);
    for (Index k = 0; k < delayed_count_; ++k) {
      const auto h = simd::load(&delayed_(k, i));
      diagonal -= precisions_[k] * h * h;
    }
    simd::store(&diagonal_[i], diagonal);
  }
  scale_ = 1;
  delayed_count_ = 0;
}

void Posterior::forget(double lambda) {
  means_.leftCols(size()) *= std::sqrt(lambda);
  for (Index i = 0; i < size(); ++i) diagonal_[i] = lambda * diagonal_[i] + (1 - lambda);
  precisions_.head(delayed_count_) *= lambda;
  scale_ *= lambda;
}

void Posterior::remove(Index index, const std::vector<Rotation>& rotations) {
  const Index last = size() - 1;
  // The delayed updates are rotated with the weights, and so need no flush.
  if (scale_ != 1) flush();
  off_diagonal_.rotate_and_shrink(index, rotations.data(), diagonal_.data());
  for (Index i = index; i < last; ++i) {
    const Rotation rotation = rotations[i - index];
    for (Index k = 0; k < outputs(); ++k) rotation.apply(means_(k, i), means_(k, i + 1));
    for (Index k = 0; k < delayed_count_; ++k) rotation.apply(delayed_(k, i), delayed_(k, i + 1));
  }
  diagonal_[last] = 0;
  means_.col(last).setZero();
  delayed_.col(last).setZero();
}

Vector Posterior::sample(Random& random, Index output) const {
  const Matrix exact = covariance();
  require(exact.allFinite(), "the posterior's covariance is not finite");
  // Rounding can leave P just short of positive definite.
  Matrix upper;
  double jitter = 1e-14;
  do {
    upper = exact;
    upper.diagonal().array() += jitter;
    jitter *= 100;
  } while (!cholesky(upper));
  const Index m = size();
  Vector draw = means_.row(output).head(m).transpose();
  for (Index i = 0; i < m; ++i) axpy(random.normal(), &upper(i, i), &draw[i], m - i);
  return draw;
}

}  // namespace klrl
