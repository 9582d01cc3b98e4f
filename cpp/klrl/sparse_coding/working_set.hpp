// The columns of a design that the LASSO is working on, with their Gram matrix.
#pragma once

#include "klrl/linalg/scratch.hpp"
#include "klrl/sparse_coding/objective.hpp"

namespace klrl {

// An odd number of cache lines a row keeps a column's entries out of each other's cache sets.
constexpr Index gram_stride(Index columns) { return round_up(columns + 8, 16) - 8; }

class WorkingSet {
 public:
  explicit WorkingSet(Index features) : features_(features) {}
  virtual ~WorkingSet() = default;

  Index size() const { return std::ssize(members_); }
  const Indices& members() const { return members_; }

  // Becomes the `wanted` columns, in an order of its own. Only new ones cost anything,
  // and they come last, as they were given. Returns the new slot of each old one, or −1.
  Indices assign(const Indices& wanted);

  // The Gram matrix is computed when it is asked for, and kept for the columns that stay.
  ConstMatrixRef gram();
  Index missing_gram_entries() const { return (size() * size() - gram_size_ * gram_size_) / 2; }

  // Coordinate descent, once over the columns. Each correlation is left from before its update.
  virtual void sweep(LassoPenalty penalty, LassoIterate& part, Vector& residual) const = 0;

  // For residuals (k × n): out (k × size) = residuals·X, and residuals −= coefs (k × size)·Xᵀ.
  virtual void correlate(ConstMatrixRef residuals, MatrixRef out) = 0;
  virtual void subtract(ConstMatrixRef coefs, MatrixRef residuals) = 0;

  // Times, in multiply-adds of a large matrix product.
  virtual double sweep_cost() const = 0;
  virtual double gram_entry_cost() const = 0;

 protected:
  virtual void load(Index first_slot) = 0;  // the members from this slot on are new
  virtual void move_column(Index from, Index to) = 0;
  virtual void add_gram_rows() = 0;  // and columns, from gram_size_ on

  const Index features_;
  Indices members_;
  ScratchMatrix gram_;   // with spare capacity
  Index gram_size_ = 0;  // the first slots, which gram_ covers
};

// A vector seen as a matrix of one row.
inline Eigen::Map<Matrix> as_one_row(Vector& v) { return {v.data(), 1, v.size()}; }

}  // namespace klrl
