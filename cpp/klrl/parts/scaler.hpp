// Takes the units out of data: each column's scale, and a linear map of a kernel's inputs.
#pragma once

#include "klrl/support/state.hpp"

namespace klrl {

// An outlier is one of a rare few values, which an empty gap separates from all the others.
constexpr double kOutlierShare = 0.01;  // at most, on each side; with 20 rows or more, one may be
constexpr double kOutlierGap = 2;       // at least, in ranges of the other values

// What each column of x (n × d) is like without its outliers.
struct ColumnScales {
  explicit ColumnScales(ConstMatrixRef x);

  Vector centre, deviation;  // the deviation is 0 for a column that is constant to rounding
  Vector low, high;
  Eigen::Array<bool, Eigen::Dynamic, 1> two_valued;  // or constant
  // Whether it moves one way down the rows, as a clock does, so that its values will not recur.
  Eigen::Array<bool, Eigen::Dynamic, 1> drifting;
};

// The range of each column of a stream, without its outliers, in constant time and memory.
class RunningRange {
 public:
  explicit RunningRange(Index dimension);
  RunningRange(const State& state, Index dimension);
  State state() const;

  const Matrix& bounds() const { return bounds_; }  // 2 × d: the lowest values, and the highest
  void add(const Vector& x);

 private:
  Matrix bounds_;
  Vector outliers_;  // a count for each column
  Index seen_ = 0;
};

// z = (x − centre)·metric. A metric of one row holds a factor for each column; else it is d × d.
class Scaler {
 public:
  explicit Scaler(Index dimension);  // z = x
  Scaler(Vector centre, Matrix metric);
  explicit Scaler(const State& state);
  State state() const;

  Index dimension() const { return centre_.size(); }
  const Vector& centre() const { return centre_; }
  const Matrix& metric() const { return metric_; }

  Matrix apply(ConstMatrixRef x) const;
  void apply(const double* x, double* z) const;

  // Turns rows of gradients by z into gradients by x.
  Matrix pull_back(ConstMatrixRef gradients) const;

 private:
  bool is_diagonal() const { return metric_.rows() == 1; }

  Vector centre_;
  Matrix metric_;
};

}  // namespace klrl
