#include "klrl/dictionary/dictionary.hpp"

#include <algorithm>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Dictionary::Dictionary(Kernel kernel, Index dimension)
    : kernel_(std::move(kernel)), packed_(dimension) {
  kernel_.require_dimension(dimension);
  points_.resize(0, dimension);
}

Dictionary::Dictionary(const State& state)
    : Dictionary(Kernel(state.child("kernel")), state.matrix("points").cols()) {
  const Matrix& points = state.matrix("points");
  const Index m = points.rows();
  const Vector& factor = state.vector("factor", m * (m + 1) / 2);
  reserve(m);
  points_.topRows(m) = points;
  packed_ = PackedPoints<double>(points);
  for (Index i = 0; i < m; ++i) upper_.col(i).head(i + 1) = factor.segment(i * (i + 1) / 2, i + 1);
  require(points.allFinite() && factor.allFinite() && (upper().diagonal().array() > 0).all(),
          "the dictionary's factor is not a Cholesky factor");
  inverse_pivots_.head(m) = upper().diagonal().cwiseInverse();
}

State Dictionary::state() const {
  Vector factor(size() * (size() + 1) / 2);  // L's lower triangle, row by row
  for (Index i = 0; i < size(); ++i) {
    factor.segment(i * (i + 1) / 2, i + 1) = upper_.col(i).head(i + 1);
  }
  return State()
      .set_child("kernel", kernel_.state())
      .set("points", Matrix(points()))
      .set("factor", std::move(factor));
}

void Dictionary::reserve(Index count) {
  if (count <= upper_.rows()) return;
  // An odd number of cache lines a row keeps the rows out of each other's cache sets.
  const Index capacity = round_up(std::max(count, upper_.rows() * 3 / 2), 16) + 8;
  require_memory(8.0 * capacity * (capacity + dimension()), "the dictionary");
  points_.conservativeResize(capacity, dimension());
  inverse_pivots_.conservativeResize(capacity);
  upper_.conservativeResizeLike(Matrix::Zero(capacity, capacity));
}

void Dictionary::solve_lower(double* v) const {
  const Index m = size(), stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  Index i = 0;
  for (; i + 4 <= m; i += 4) {
    const double *u0 = &upper_(i, i), *u1 = u0 + stride, *u2 = u1 + stride, *u3 = u2 + stride;
    const double v0 = v[i] * inverse[i];
    const double v1 = (v[i + 1] - u0[1] * v0) * inverse[i + 1];
    const double v2 = (v[i + 2] - u0[2] * v0 - u1[2] * v1) * inverse[i + 2];
    const double v3 = (v[i + 3] - u0[3] * v0 - u1[3] * v1 - u2[3] * v2) * inverse[i + 3];
    v[i] = v0, v[i + 1] = v1, v[i + 2] = v2, v[i + 3] = v3;
    add_rows<4>({-v0, -v1, -v2, -v3}, {u0 + 4, u1 + 4, u2 + 4, u3 + 4}, v + i + 4, m - i - 4);
  }
  for (; i < m; ++i) {
    v[i] *= inverse[i];
    for (Index j = i + 1; j < m; ++j) v[j] -= upper_(i, j) * v[i];
  }
}

void Dictionary::solve_lower_transposed(double* v) const {
  const Index stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  Index i = size() - 4;
  for (; i >= 0; i -= 4) {
    const double *u0 = &upper_(i, i), *u1 = u0 + stride, *u2 = u1 + stride, *u3 = u2 + stride;
    const auto solved =
        dot_rows<4, double>({u0 + 4, u1 + 4, u2 + 4, u3 + 4}, v + i + 4, size() - i - 4);
    const double v3 = (v[i + 3] - solved[3]) * inverse[i + 3];
    const double v2 = (v[i + 2] - solved[2] - u2[3] * v3) * inverse[i + 2];
    const double v1 = (v[i + 1] - solved[1] - u1[3] * v3 - u1[2] * v2) * inverse[i + 1];
    const double v0 = (v[i] - solved[0] - u0[3] * v3 - u0[2] * v2 - u0[1] * v1) * inverse[i];
    v[i] = v0, v[i + 1] = v1, v[i + 2] = v2, v[i + 3] = v3;
  }
  for (i += 3; i >= 0; --i) {
    v[i] = (v[i] - dot(&upper_(i, i) + 1, v + i + 1, size() - i - 1)) * inverse[i];
  }
}

Novelty Dictionary::novelty(const double* x, const double* features) const {
  const double prior = kernel_.self(x, dimension());
  return {prior, std::max(prior - dot(features, features, size()), 0.0)};
}

Novelty Dictionary::project(const double* x, double* features) const {
  kernel_row(x, features);
  solve_lower(features);
  return novelty(x, features);
}

void Dictionary::admit(const double* x, const double* features, Novelty novelty) {
  require(std::isfinite(novelty.pivot()) && novelty.pivot() > 0,
          "a point with k(x, x) = ", novelty.prior, " cannot join a dictionary");
  const Index m = size();
  reserve(m + 1);
  std::copy_n(x, dimension(), &points_(m, 0));
  for (Index i = 0; i < m; ++i) upper_(i, m) = features[i];
  upper_(m, m) = novelty.pivot();
  inverse_pivots_[m] = 1 / upper_(m, m);
  packed_.push_back(x);
}

Indices Dictionary::admit_in_order(ConstMatrixRef x, double threshold, Index max_size) {
  require(x.cols() == dimension(), "the points have ", x.cols(), " columns, expected ",
          dimension());
  Indices admitted;
  Vector features(size() + x.rows());
  for (Index i = 0; i < x.rows() && size() < max_size; ++i) {
    const Novelty found = project(x.row(i).data(), features.data());
    if (!found.exceeds(threshold)) continue;
    admit(x.row(i).data(), features.data(), found);
    admitted.push_back(i);
  }
  return admitted;
}

const std::vector<Rotation>& Dictionary::remove(Index index) {
  require(index >= 0 && index < size(), "the dictionary has no point ", index);
  const Index last = size() - 1;
  // Dropping the point's column of Lᵀ leaves one entry under the diagonal in each later row.
  for (Index i = 0; i <= last; ++i) {
    double* const row = &upper_(i, 0);
    const Index from = std::max(i, index + 1);
    std::copy(row + from, row + last + 1, row + from - 1);
  }
  rotations_.clear();
  for (Index i = index; i < last; ++i) {
    double *const above = &upper_(i, i), *const below = &upper_(i + 1, i);
    const double pivot = std::sqrt(*above * *above + *below * *below);
    inverse_pivots_[i] = 1 / pivot;
    rotations_.push_back({*above * inverse_pivots_[i], *below * inverse_pivots_[i]});
    rotations_.back().apply(above + 1, below + 1, last - i - 1);
    *above = pivot;
    *below = 0;
  }
  double* const point = &points_(index, 0);
  std::copy_n(point + dimension(), (last - index) * dimension(), point);
  packed_.erase(index);
  return rotations_;
}

Matrix Dictionary::features(ConstMatrixRef x, Interrupt interrupt) const {
  require_memory(8.0 * x.rows() * size(), "the features");
  Matrix out(x.rows(), size());
  constexpr Index kRowsBetweenPolls = 2048;
  for (Index first = 0; first < x.rows(); first += kRowsBetweenPolls) {
    const Index rows = std::min(kRowsBetweenPolls, x.rows() - first);
    gram<double>(kernel_, x.middleRows(first, rows), packed_, out.middleRows(first, rows));
    solve_upper_right(upper(), out.middleRows(first, rows));
    if (interrupt == Interrupt::kPoll) check_interrupt();
  }
  return out;
}

Matrix Dictionary::evaluate(ConstMatrixRef x, ConstMatrixRef coefficients,
                            Interrupt interrupt) const {
  return gram_product<double>(kernel_, x, packed_, coefficients, interrupt);
}

Matrix Dictionary::coefficients(Matrix weights) const {
  solve_upper(upper(), weights);
  return weights;
}

Matrix Dictionary::project_expansion(ConstMatrixRef x, ConstMatrixRef coefficients,
                                     Interrupt interrupt) const {
  Matrix weights =
      gram_product<double>(kernel_, points(), PackedPoints<double>(x), coefficients, interrupt);
  solve_upper_transposed(upper(), weights);
  return weights;
}

Matrix Dictionary::change_of_basis(const Dictionary& old) const {
  Matrix change = old.features(points());  // K(new, old)·L_old⁻ᵀ
  solve_upper_transposed(upper(), change);
  return change;
}

Vector Dictionary::inverse_gram_diagonal() const {
  // Rows of L⁻ᵀ start at the diagonal, so each block needs only the trailing triangle.
  constexpr Index kBlock = 64;
  Vector diagonal(size());
  for (Index first = 0; first < size(); first += kBlock) {
    const Index rest = size() - first, count = std::min(kBlock, rest);
    Matrix rows = Matrix::Identity(count, rest);
    solve_upper_right(upper_.block(first, first, rest, rest), rows);
    for (Index i = 0; i < count; ++i) diagonal[first + i] = dot(&rows(i, 0), &rows(i, 0), rest);
  }
  return diagonal;
}

}  // namespace klrl
