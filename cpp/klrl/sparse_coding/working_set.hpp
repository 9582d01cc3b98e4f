// The columns of a design that the LASSO is working on, copied out, with their Gram matrix.
#pragma once

#include "klrl/sparse_coding/lasso.hpp"

namespace klrl {

class WorkingSet {
 public:
  WorkingSet(const Design& x, Interrupt interrupt) : x_(x), interrupt_(interrupt) {}

  Index size() const { return std::ssize(members_); }
  const Indices& members() const { return members_; }
  ConstMatrixRef columns() const { return columns_.topRows(size()); }  // size × n
  ConstMatrixRef gram() const { return gram_.topLeftCorner(size(), size()); }

  // Holds the `wanted` columns from now on, in an order of its own. Only new ones cost anything.
  void hold(const Indices& wanted);

 private:
  void drop(Index slot);
  void reserve(Index count);
  void copy_columns(Index first_slot);

  const Design& x_;
  const Interrupt interrupt_;
  Indices members_;
  Matrix columns_, gram_;  // with spare capacity
};

}  // namespace klrl
