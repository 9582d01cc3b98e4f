// What one fit leaves: three action-value functions over the same points. It never changes.
#pragma once

#include "klrl/fitted_q/scaling.hpp"
#include "klrl/kernels/gram.hpp"

namespace klrl {

enum Head : Index {
  kExplorer,  // its prior is optimistic, so it seeks what it has not seen
  kCautious,  // its prior is pessimistic, so it keeps to what it knows
  kPolicy,    // a running average of the cautious head over the fits
  kHeadCount,
};

// What a fit learns about the data, and hands to the next.
struct Hyperparameters {
  Vector relevance;       // of each feature, (d)
  double noise = 0.1;     // the targets' variance over the prior's
  bool rewarded = false;  // whether any reward was not 0
};

// Q(x, a) = offsets[c] + k(scaling(x), points)·coefficients[c], with c = head·actions + a.
class QModel {
 public:
  // All values are zero.
  QModel(Kernel kernel, Index dimension, Index action_count);
  QModel(Kernel kernel, Scaling scaling, Matrix points, Matrix coefficients, Vector offsets,
         Hyperparameters hyperparameters);
  explicit QModel(const State& state);
  State state() const;

  Index size() const { return points_.rows(); }
  Index dimension() const { return points_.cols(); }
  Index action_count() const { return offsets_.size() / kHeadCount; }
  const Hyperparameters& hyperparameters() const { return hyperparameters_; }
  void require_sizes(Index dimension, Index action_count) const;

  // n × heads·actions.
  Matrix values(ConstMatrixRef observations) const;

  // One observation's values (actions). `scratch` has dimension() + padded(size()) entries.
  void values(const double* observation, Head head, double* scratch, double* out) const;

 private:
  Kernel kernel_;
  Scaling scaling_;
  Matrix points_;
  PackedPoints<double> packed_;
  Matrix coefficients_;  // heads·actions × m
  Vector offsets_;
  Hyperparameters hyperparameters_;
};

}  // namespace klrl
