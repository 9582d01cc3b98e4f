// A nearest-neighbour GP: each query gets the exact GP of the rows nearest to it.
#pragma once

#include <optional>

#include "klrl/gp/kd_tree.hpp"
#include "klrl/kernels/gram.hpp"

namespace klrl {

class LocalGP {
 public:
  // For points (n × d), and their targets and noise variances. With no kernel the function is 0.
  // Neighbours are sought with each column multiplied by its entry of `search_scales`.
  LocalGP(std::optional<Kernel> kernel, Matrix points, Vector targets, Vector noises,
          Vector search_scales);
  explicit LocalGP(const State& state);
  State state() const;

  const Matrix& points() const { return points_; }
  const Vector& noises() const { return noises_; }

  // n × count: the rows nearest to each query, nearest first.
  MatrixOf<Index> neighbours(ConstMatrixRef x, Index count, Interrupt interrupt) const;

  // What the rows `near` (n × count) say of each query. With A = K(near, near) + their noises:
  struct Predictions {
    Vector means, variances;  // of the function
    // Each neighbour's squared error given the farther ones, over its variance: χ²(1) if the
    // model holds there.
    Matrix innovations;
    // On request: A⁻¹k(near, x), which weighs the targets, and A⁻¹·targets, which weighs k.
    Matrix target_weights, coefficients;
  };
  Predictions predict(ConstMatrixRef x, ConstMatrixRefOf<Index> near, bool with_weights,
                      Interrupt interrupt) const;

 private:
  void predict_one(const double* x, const Index* near, Index count, Index row,
                   Predictions& out) const;

  std::optional<Kernel> kernel_;
  Matrix points_;
  Vector targets_, noises_, search_scales_;
  KdTree tree_;
};

}  // namespace klrl
