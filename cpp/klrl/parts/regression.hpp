// Ridge regression on a dictionary's features Ψ (n × m), with row weights W:
//   w = (ΨᵀWΨ + ridge·I)⁻¹ΨᵀWy
// The features are whitened, so the ridge is on the function's norm, and is a GP's noise variance.
// Rows may come with instruments Z, and then w = (ZᵀΨ + ridge·I)⁻¹Zᵀy.
#pragma once

#include <optional>

#include "klrl/support/state.hpp"

namespace klrl {

using RowWeights = std::optional<Vector>;  // none for all ones

class Regression {
 public:
  explicit Regression(Index size = 0);
  explicit Regression(const State& state);  // it must be factorised again
  State state() const;

  Index size() const { return gram_.rows(); }
  double weight() const { return weight_; }  // of all the rows
  double trace() const { return gram_.trace(); }

  // Adds rows, after multiplying the weights of the earlier ones by `kept`. There may be more
  // features than before: those of new points are nearly 0 on the earlier rows.
  void add(ConstMatrixRef features, const RowWeights& weights = {}, double kept = 1);
  // Likewise, for a regression all of whose rows have instruments. Those then stand for the
  // features in fit(), and there is no leave-one-out error.
  void add_instrumented(ConstMatrixRef instruments, ConstMatrixRef features, double kept = 1);

  // All that follows uses this one factorisation, until more rows are added.
  // Features that are plain kernel values need their points' Gram matrix as the `penalty`, which
  // then stands for I.
  void factorize(double ridge, const std::optional<Matrix>& penalty = {});

  // (ΨᵀWΨ + ridge·I)⁻¹B, for B (m × p).
  Matrix solve(Matrix b) const;

  // w (m × p), for targets (n × p) on these rows, and 0 on any others that were added.
  Matrix fit(ConstMatrixRef features, ConstMatrixRef targets, const RowWeights& weights = {}) const;

  // Each row's error (n × p) under the fit to all the other rows.
  Matrix leave_one_out_errors(ConstMatrixRef features, ConstMatrixRef targets,
                              const RowWeights& weights = {}) const;

 private:
  void prepare_to_add(Index features, double added_weight, double kept, bool instrumented);
  const Matrix& factor() const;

  Matrix gram_;  // ΨᵀWΨ with zeros under the diagonal, or ZᵀΨ
  double weight_ = 0;
  bool instrumented_ = false;
  std::optional<Matrix> factor_;  // U of UᵀU = ΨᵀWΨ + ridge·I; with instruments, the sum itself
};

}  // namespace klrl
