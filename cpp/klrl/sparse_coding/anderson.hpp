// Anderson extrapolation of coordinate descent: the affine combination
// of the last few iterates whose steps most nearly cancel.
#pragma once

#include <optional>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"

namespace klrl {

class AndersonExtrapolation {
 public:
  // Takes the iterate before each sweep, and after every few of them gives a guess at the limit.
  std::optional<Vector> add(const Vector& iterate) {
    iterates_.resize(kSteps + 1, iterate.size());
    iterates_.row(count_++) = iterate;
    if (count_ <= kSteps) return {};
    count_ = 0;
    const Matrix steps = iterates_.bottomRows(kSteps) - iterates_.topRows(kSteps);
    Matrix products(kSteps, kSteps);
    for (Index k = 0; k < kSteps; ++k) {
      dot_each_row(steps, steps.row(k).data(), products.row(k).data());
    }
    products /= products.trace();
    products.diagonal().array() += kRidge;
    if (!cholesky(products)) return {};
    Vector shares = Vector::Ones(kSteps), guess = Vector::Zero(iterate.size());
    cholesky_solve(products, as_column(shares));
    add_combination(1 / shares.sum(), shares.data(), iterates_.bottomRows(kSteps), guess.data());
    return guess;
  }

 private:
  static constexpr Index kSteps = 5;
  static constexpr double kRidge = 1e-12;

  Matrix iterates_;
  Index count_ = 0;
};

}  // namespace klrl
