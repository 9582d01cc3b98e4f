// The columns of a design that the LASSO is working on, with their Gram matrix.
#pragma once

#include "klrl/linalg/scratch.hpp"
#include "klrl/sparse_coding/lasso.hpp"

namespace klrl {

class WorkingSet {
 public:
  WorkingSet(const Design& x, Interrupt interrupt) : x_(x), interrupt_(interrupt) {}

  Index size() const { return std::ssize(members_); }
  const Indices& members() const { return members_; }
  const double* column(Index slot) const {
    return x_.transposed ? x_.values.row(members_[slot]).data() : copies_.row(slot).data();
  }
  const Vector& squared_norms() const { return squared_norms_; }

  // Holds the `wanted` columns from now on, in an order of its own. Only new ones cost anything.
  void hold(const Indices& wanted);

  // The Gram matrix is computed when it is asked for, and kept for the columns that stay.
  ConstMatrixRef gram();
  Index missing_gram_entries() const { return (size() * size() - known_ * known_) / 2; }

 private:
  void add_gram_row_by_dots();
  void add_gram_rows();
  void drop(Index slot);
  void move(Index from, Index to, bool with_copy);
  void copy_columns(Index first_slot);

  const Design& x_;
  const Interrupt interrupt_;
  Indices members_;
  Vector squared_norms_;
  // A column-major design is swept in place, and copied only for the Gram matrix.
  ScratchMatrix copies_, gram_;  // with spare capacity
  Index known_ = 0;              // the first slots, which gram_ covers
};

}  // namespace klrl
