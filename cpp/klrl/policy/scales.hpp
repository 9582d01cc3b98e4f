// Scales that come from the data: of the observations, and from those the default kernels.
#pragma once

#include "klrl/dictionary/dictionary.hpp"

namespace klrl {

// Each column's standard deviation, for x (n × d) with n > 0.
Vector column_deviations(ConstMatrixRef x);
double standard_deviation(const Vector& values);

// The same, but at least a sixth of the column's range, so that a rare value stays within reach.
// It is 0 for a column that is constant to rounding.
Vector column_spreads(ConstMatrixRef states);

// Both are Matérn 5/2 kernels that ignore constant columns. The policy's adds a wide RBF kernel,
// which carries its trend to states that it has not seen.
Kernel critic_kernel(const Vector& spreads);
Kernel policy_kernel(const Vector& spreads);

// A dictionary of at most `max_size` points that covers an even sample of `states`.
Dictionary covering_dictionary(const Kernel& kernel, ConstMatrixRef states, double novelty,
                               Index max_size);

// Says when a dictionary no longer suits the states that are being visited.
class Refresh {
 public:
  explicit Refresh(Index dimension) : spreads_(Vector::Zero(dimension)) {}
  Refresh(const State& state, Index dimension);
  State state() const;

  // At the first update; when one spread has grown by half, or all have shrunk by `shrinkage` on
  // average; and at ever longer intervals while the dictionary is full.
  bool due(Index update, const Vector& spreads, double shrinkage, bool full) const;

  const Vector& spreads() const { return spreads_; }  // at the last refresh
  void done(Index update, const Vector& spreads);
  void postpone(Index update);

 private:
  Vector spreads_;
  Index last_ = -1, earliest_ = 0;  // updates
};

}  // namespace klrl
