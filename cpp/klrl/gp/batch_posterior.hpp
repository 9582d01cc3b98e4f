// The posterior of y = f(u) + linear·β + noise for a whole table, with β ~ N(0, I).
//
// With UᵀU = K(points, points) + diag(additions), a query has the features ψ = k(u, points)·U⁻¹.
// Its variance is k(u, u) − |ψ|², plus |[ψ, linear]·spread|² for the uncertainty of the weights.
// In the exact GP the points are the rows, and the additions are their noise variances.
#pragma once

#include "klrl/kernels/gram.hpp"

namespace klrl {

class BatchPosterior {
 public:
  struct Table {
    ConstMatrixRef u;       // n × d
    ConstMatrixRef linear;  // n × q
    ConstVectorRef y;
    ConstVectorRef noises;  // variances
  };

  // The exact GP, by one Cholesky factorisation.
  BatchPosterior(Kernel kernel, const Table& table, Interrupt interrupt);
  // The sparse GP on inducing points (m × d). It reads the table in blocks, in O(nm²) time.
  BatchPosterior(Kernel kernel, Matrix points, const Table& table, Interrupt interrupt);
  explicit BatchPosterior(const State& state);
  State state() const;

  const Matrix& points() const { return points_; }
  // The mean is k(u, points)·coefficients + linear·slopes.
  const Vector& coefficients() const { return coefficients_; }
  const Vector& slopes() const { return slopes_; }

  Vector means(ConstMatrixRef u, ConstMatrixRef linear, Interrupt interrupt) const;

  // n × 2: k(u, u) − |ψ|², and the variance that is due to the weights.
  Matrix variances(ConstMatrixRef u, ConstMatrixRef linear, Interrupt interrupt) const;

  // n × n. What ψ leaves unexplained is shrunk so that each of its variances loses `allowance`.
  Matrix covariance(ConstMatrixRef u, ConstMatrixRef linear, double allowance,
                    Interrupt interrupt) const;

  // For the exact GP: the inverse of the targets' covariance, which gives leave-one-out errors.
  Matrix precision(Interrupt interrupt) const;

 private:
  // ψ and [ψ, linear]·spread.
  std::pair<Matrix, Matrix> factors(ConstMatrixRef u, ConstMatrixRef linear) const;
  void factorize(Interrupt interrupt);
  void require_queries(ConstMatrixRef u, ConstMatrixRef linear) const;

  Kernel kernel_;
  Matrix points_;
  PackedPoints<double> packed_;
  Vector additions_, coefficients_, slopes_;
  Matrix upper_, spread_;
};

}  // namespace klrl
