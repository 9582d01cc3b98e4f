// A Gaussian N(μ, P) over the whitened weights of a dictionary, with prior N(0, I). Several outputs
// have a mean each and share P. Vectors are padded, of size() values, and none is checked.
//
// P is held as scale·S + diag(diagonal) − Σ hₖhₖᵀ/sₖ. Updates and forgetting therefore cost O(m);
// S is only read by a step, and is rewritten once for several of them. No step allocates.
#pragma once

#include "klrl/gp/tiled_triangle.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/state.hpp"

namespace klrl {

class Posterior {
 public:
  // The prior, over `size` weights.
  explicit Posterior(Index outputs = 1, Index size = 0);
  // From μ (m × outputs) and the upper triangle of P.
  Posterior(ConstMatrixRef means, ConstMatrixRef covariance);
  explicit Posterior(const State& state);
  State state() const;

  Index size() const { return off_diagonal_.size(); }
  Index outputs() const { return means_.rows(); }
  const double* mean(Index output = 0) const { return means_.data() + output * means_.cols(); }
  double* mean(Index output = 0) { return means_.data() + output * means_.cols(); }
  Matrix means() const { return means_.leftCols(size()).transpose(); }  // m × outputs
  Matrix covariance() const;                                            // m × m

  // Appends an independent weight N(0, 1). Pointers from mean() do not survive it.
  void grow();

  // out = P·v. They must not overlap.
  void covariance_times(const double* v, double* out) const;

  // The same in two parts, so that many vectors share a matrix product: begin for all the rows of
  // v, then finish each, with no change to the posterior between.
  void begin_products(ConstMatrixRef v, MatrixRef out) const { off_diagonal_.times(v, out); }
  void finish_product(const double* v, double* out) const;

  // out[i] = vᵢᵀ·P·vᵢ for each row of v.
  void variances(ConstMatrixRef v, double* out) const;

  // begin_products() for at most kBlock rows, where exactly one update() follows each finish.
  // forget() may come between too.
  void begin_updates(ConstMatrixRef v, MatrixRef out);
  static constexpr Index kBlock = 24;

  // μ += h·innovation/variance for each output's innovation, and P −= hhᵀ/variance.
  void update(const double* h, const double* innovations, double variance);
  void update(const double* h, double innovation, double variance) {
    update(h, &innovation, variance);
  }

  // μ ← √λ·μ and P ← λP + (1 − λ)I.
  void forget(double lambda);

  // Follows Dictionary::remove(index): rotates the weights and marginalises the last.
  void remove(Index index, const std::vector<Rotation>& rotations);

  // One draw of an output's weights. It factors P, so it costs m³/6.
  Vector sample(Random& random, Index output = 0) const;

 private:
  // Each delayed update adds 2m to a product, and spares a rewrite of m²/2.
  static constexpr Index kMaxDelayed = 8;

  void reserve(Index count);
  void flush();

  TiledTriangle off_diagonal_;  // S
  double scale_ = 1;
  // These have spare capacity, which holds zeros.
  Vector diagonal_;
  Matrix means_, delayed_;  // a row for each output; a row for each hₖ
  Vector precisions_;       // 1/sₖ
  Index delayed_count_ = 0;
  Index updates_due_ = 0;  // left of begin_updates()' rows; S must not change until none is
};

}  // namespace klrl
