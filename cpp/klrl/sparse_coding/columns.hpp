// Weights, an intercept and a fold of cross-validation all turn X into S(X − 1mᵀ), where m holds
// the columns' weighted means and S the roots of the weights. The solver sees only that matrix, in
// float64, without its rows of weight 0. It is never formed whole.
#pragma once

#include <memory>

#include "klrl/sparse_coding/design.hpp"
#include "klrl/sparse_coding/quantized_columns.hpp"
#include "klrl/sparse_coding/working_set.hpp"

namespace klrl {

class WeightedRows {
 public:
  // `weights` has one value for each of n rows, or none for all ones.
  WeightedRows(Index n, ConstVectorRef weights);

  Index size() const { return size_; }
  double weight() const { return weight_; }  // of them all
  bool is_plain() const { return rows_.empty(); }
  Index row(Index i) const { return is_plain() ? i : rows_[i]; }
  double root(Index i) const { return is_plain() ? 1 : roots_[i]; }

 private:
  Indices rows_;
  std::vector<double> roots_;
  Index size_;
  double weight_;
};

class DesignColumns {
 public:
  virtual ~DesignColumns() = default;

  Index features() const { return means_.size(); }
  const Vector& means() const { return means_; }  // zeros without an intercept

  // out (p) = Xᵀr: the pass over all of X. With an intercept, r must be centred.
  virtual void correlate(const Vector& residual, Vector& out) const = 0;

  // The 16-bit copy, made when first asked for. Null where it would not speed up a pass.
  virtual const QuantizedColumns* quantized() const { return nullptr; }

  // An empty one, which must not outlive these columns.
  virtual std::unique_ptr<WorkingSet> working_set() const = 0;

 protected:
  Vector means_;
};

// `x` and `rows` must outlive the result.
template <class T>
std::unique_ptr<DesignColumns> design_columns(const DenseDesign<T>& x, const WeightedRows& rows,
                                              bool centre, Interrupt interrupt);
std::unique_ptr<DesignColumns> design_columns(const SparseDesign& x, const WeightedRows& rows,
                                              bool centre, Interrupt interrupt);

// A NaN or infinity in X shows in its products, which saves checking X in a pass of its own.
void require_finite_products(const double* products, Index count);

// X and the targets, centred and weighted alike.
struct CentredData {
  // `y` is targets × n.
  CentredData(const AnyDesign& x, ConstMatrixRef y, ConstVectorRef weights,
              const LassoOptions& options);
  CentredData(const CentredData&) = delete;

  WeightedRows rows;
  std::unique_ptr<DesignColumns> columns;
  Matrix targets;  // a row each
  Vector target_means;
};

}  // namespace klrl
