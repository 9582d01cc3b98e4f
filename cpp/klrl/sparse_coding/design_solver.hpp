// The LASSO on X itself, by working sets:
//
//   minimise  |y − Xw|²/2 + Σ fⱼ·(l1·|wⱼ| + l2·wⱼ²/2)
//
// A violator is a column with wⱼ = 0 and |xⱼ·r| > l1·fⱼ, for the residual r. Each round
//   1. fits the columns with fⱼ = 0, correlates r with every column, and stops if the duality gap
//      is small enough;
//   2. takes the support and the worst violators as the working set;
//   3. solves on that set, by coordinate descent with Anderson extrapolation, or from the set's
//      Gram matrix (gram_solver.hpp) once that is estimated to be cheaper.
#pragma once

#include "klrl/sparse_coding/columns.hpp"

namespace klrl {

// For one of the data's targets. `data` must outlive the solver.
std::unique_ptr<LassoSolver> design_solver(const CentredData& data, Index target,
                                           ConstVectorRef start, const LassoOptions& options);

}  // namespace klrl
