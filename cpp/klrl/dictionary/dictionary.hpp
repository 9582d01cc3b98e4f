// Points D with the Cholesky factor L of K + jitter·diag(K), and the whitened features
// ψ(x) = L⁻¹k_D(x). A function in their span is ψ(x)·w for whitened weights w, and then its RKHS
// norm is |w|; or it is k_D(x)·α for coefficients α = L⁻ᵀw.
#pragma once

#include "klrl/kernels/gram.hpp"
#include "klrl/linalg/cholesky_factor.hpp"

namespace klrl {

// The approximate linear dependence test: how far k(x, ·) lies from the dictionary's span.
struct Novelty {
  double prior;     // k(x, x)
  double residual;  // γ = max(k(x, x) − |ψ|², 0)

  bool exceeds(double threshold) const;  // γ > max(threshold, kMinNovelty)·k(x, x)
  double jitter() const;
  double pivot() const { return std::sqrt(residual + jitter()); }  // L's diagonal, if admitted
  double own_feature() const { return residual / pivot(); }        // ψ(x)'s new entry, if admitted
};

class Dictionary {
 public:
  // Without jitter, slowly moving inputs make the factor useless.
  static constexpr double kJitter = 1e-12;
  // Below this relative novelty, γ is mostly rounding.
  static constexpr double kMinNovelty = 1e-10;

  Dictionary(Kernel kernel, Index dimension);
  explicit Dictionary(const State& state);
  State state() const;

  const Kernel& kernel() const { return kernel_; }
  Index size() const { return packed_.size(); }
  Index dimension() const { return packed_.dimension(); }
  ConstMatrixRef points() const { return points_.topRows(size()); }
  const PackedPoints<double>& packed() const { return packed_; }
  const CholeskyFactor& factor() const { return factor_; }
  ConstMatrixRef upper() const { return factor_.upper(); }  // Lᵀ

  // One point at a time. x has dimension() values, the vectors are padded, and none is checked.
  void kernel_row(const double* x, double* out) const { gram_row(kernel_, x, packed_, out); }
  Novelty project(const double* x, double* features) const;
  Novelty novelty(const double* x, double squared_features) const;  // given |ψ|²

  // Appends x, given what project() returned for it. k(x, x) must be positive.
  void admit(const double* x, const double* features, Novelty novelty);

  // Appends points x (b × d), given the columns ((m + b) × b) that they add to Lᵀ.
  void extend(ConstMatrixRef x, ConstMatrixRef columns);

  // Admits the rows of x in order, each if it is novel enough, and returns those rows.
  Indices admit_in_order(ConstMatrixRef x, double threshold, Index max_size,
                         Interrupt interrupt = Interrupt::kDefer);

  // Removes a point. Applying rotation i to entries (index + i, index + i + 1) of whitened
  // weights, in order, moves them to the new basis, with the lost direction last.
  const std::vector<Rotation>& remove(Index index);

  // Batches, with points x (n × d).
  Matrix features(ConstMatrixRef x, Interrupt interrupt = Interrupt::kDefer) const;  // n × m
  Matrix evaluate(ConstMatrixRef x, ConstMatrixRef coefficients,
                  Interrupt interrupt = Interrupt::kDefer) const;  // k(x, D)·α, n × p
  Matrix coefficients(Matrix weights) const;                       // α = L⁻ᵀw, m × p

  // Whitened weights (m × p) of the projection of Σ k(xᵢ, ·)·coefficientsᵢ on the span.
  Matrix project_expansion(ConstMatrixRef x, ConstMatrixRef coefficients,
                           Interrupt interrupt = Interrupt::kDefer) const;

  // Q (m × m_old) that projects whitened weights over `old`, of the same kernel, on this span.
  Matrix change_of_basis(const Dictionary& old) const;

  // diag K⁻¹ (m).
  Vector inverse_gram_diagonal(Interrupt interrupt) const;

 private:
  void reserve(Index count);

  Kernel kernel_;
  PackedPoints<double> packed_;
  Matrix points_;  // with spare rows
  CholeskyFactor factor_;
};

inline bool Novelty::exceeds(double threshold) const {
  return residual > std::max(threshold, Dictionary::kMinNovelty) * prior;
}
inline double Novelty::jitter() const { return Dictionary::kJitter * prior; }

}  // namespace klrl
