// The columns whose coefficients are free to move, their signs, and the Cholesky factor of their
// block of G + l2·diag(f). Along a path few columns come and go, so the factor is kept and updated.
#pragma once

#include "klrl/linalg/cholesky_factor.hpp"
#include "klrl/sparse_coding/objective.hpp"

namespace klrl {

class ActiveSet {
 public:
  Index size() const { return std::ssize(members_); }

  // Whether a few updates would bring the factor to this iterate's support.
  bool is_near(const LassoIterate& iterate, const LassoPenalty& penalty) const;

  // Becomes the iterate's support. False if G is far from positive semidefinite.
  bool match_support(ConstMatrixRef gram, const LassoIterate& iterate, const LassoPenalty& penalty,
                     Interrupt interrupt);

  // Adds the worst of the columns that violate the KKT conditions. minimize() drops those that its
  // first step would move the wrong way, which is never all of them.
  void add_violators(ConstMatrixRef gram, const LassoIterate& iterate, LassoPenalty penalty);

  // Newton steps with the signs held, to the minimum. A step that would change a sign stops at
  // zero, and that column leaves. Only the iterate's coefficients are updated.
  void minimize(LassoIterate& iterate, const LassoPenalty& penalty, Interrupt interrupt);

  // Column j of G is column moved[j] from now on, or is gone if that is −1.
  void renumber(const Indices& moved);

 private:
  bool factorize(ConstMatrixRef gram, const LassoPenalty& penalty, Interrupt interrupt);
  void append(ConstMatrixRef gram, Index column, double sign, double l2);
  const std::vector<Rotation>& remove(Index position);
  void reset_workspace();

  // The ridge, relative to G's diagonal, that lets a singular support be factorised. A step along a
  // null direction is then so long that it ends where a coefficient reaches zero.
  static constexpr double kLeastRidge = 1e-13;

  Indices members_;
  std::vector<double> signs_;
  CholeskyFactor factor_;
  double l2_ = 0, ridge_ = kLeastRidge;  // in the factor
  Vector whitened_, step_;               // padded workspace
  std::vector<std::pair<double, Index>> violators_;
};

}  // namespace klrl
