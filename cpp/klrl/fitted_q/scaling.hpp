// Takes observations' units away, so that one kernel suits every problem.
#pragma once

#include "klrl/support/types.hpp"

namespace klrl {

// z = (x − centre)·factor. Continuous features get a total variance of 1, shared out by their
// relevance. Two-valued ones are scaled by their gap, since a rare one has a tiny variance, and
// constant ones vanish.
struct Scaling {
  Vector centre, factor;

  Matrix apply(ConstMatrixRef observations) const {
    return (observations.rowwise() - centre.transpose()).array().rowwise() *
           factor.transpose().array();
  }
};

// The columns that take more than two values.
Indices continuous_columns(ConstMatrixRef observations);

// For observations (n × d), their continuous columns, and a relevance (d) of mean square 1.
Scaling fit_scaling(ConstMatrixRef observations, const Indices& continuous,
                    const Vector& relevance);

}  // namespace klrl
