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
  require_memory(16.0 * m * m, "the dictionary");
  Matrix columns(m, m);
  for (Index i = 0; i < m; ++i) columns.col(i).head(i + 1) = factor.segment(i * (i + 1) / 2, i + 1);
  require(points.allFinite() && factor.allFinite() && (columns.diagonal().array() > 0).all(),
          "the dictionary's factor is not a Cholesky factor");
  extend(points, columns);
}

State Dictionary::state() const {
  Vector factor(size() * (size() + 1) / 2);  // L's lower triangle, row by row
  for (Index i = 0; i < size(); ++i) {
    factor.segment(i * (i + 1) / 2, i + 1) = upper().col(i).head(i + 1);
  }
  return State()
      .set_child("kernel", kernel_.state())
      .set("points", Matrix(points()))
      .set("factor", std::move(factor));
}

void Dictionary::reserve(Index count) {
  factor_.reserve(count);
  if (count > points_.rows()) points_.conservativeResize(count + count / 2, dimension());
}

Novelty Dictionary::novelty(const double* x, double squared_features) const {
  const double prior = kernel_.self(x, dimension());
  return {prior, std::max(prior - squared_features, 0.0)};
}

Novelty Dictionary::project(const double* x, double* features) const {
  kernel_row(x, features);
  factor_.solve_lower(features);
  return novelty(x, squared_norm(features, whole_packets(size())));
}

void Dictionary::admit(const double* x, const double* features, Novelty novelty) {
  require(std::isfinite(novelty.pivot()) && novelty.pivot() > 0,
          "a point with k(x, x) = ", novelty.prior, " cannot join a dictionary");
  const Index m = size();
  reserve(m + 1);
  std::copy_n(x, dimension(), &points_(m, 0));
  packed_.push_back(x);
  factor_.append(features, novelty.pivot());
}

void Dictionary::extend(ConstMatrixRef x, ConstMatrixRef columns) {
  reserve(size() + x.rows());
  points_.middleRows(size(), x.rows()) = x;
  for (Index i = 0; i < x.rows(); ++i) packed_.push_back(x.row(i).data());
  factor_.extend(columns);
}

Indices Dictionary::admit_in_order(ConstMatrixRef x, double threshold, Index max_size,
                                   Interrupt interrupt) {
  require(x.cols() == dimension(), "the points have ", x.cols(), " columns, expected ",
          dimension());
  Indices admitted;
  Vector features(padded(size() + x.rows()));
  for (Index i = 0; i < x.rows() && size() < max_size; ++i) {
    if (interrupt == Interrupt::kPoll) check_interrupt();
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
  double* const point = &points_(index, 0);
  std::copy_n(point + dimension(), (last - index) * dimension(), point);
  packed_.erase(index);
  return factor_.remove(index);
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

Vector Dictionary::inverse_gram_diagonal(Interrupt interrupt) const {
  // Rows of L⁻ᵀ start at the diagonal, so each block needs only the trailing triangle.
  constexpr Index kBlock = 64;
  Vector diagonal(size());
  for (Index first = 0; first < size(); first += kBlock) {
    const Index rest = size() - first, count = std::min(kBlock, rest);
    Matrix rows = Matrix::Identity(count, rest);
    solve_upper_right(upper().block(first, first, rest, rest), rows);
    for (Index i = 0; i < count; ++i) diagonal[first + i] = squared_norm(&rows(i, 0), rest);
    if (interrupt == Interrupt::kPoll) check_interrupt();
  }
  return diagonal;
}

}  // namespace klrl
