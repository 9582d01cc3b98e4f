// What the online GP knows beyond means and deviations: covariances, draws and gradients.
#include "klrl/gp/online_gp.hpp"
#include "klrl/kernels/bulk_derivatives.hpp"
#include "klrl/kernels/derivatives.hpp"
#include "klrl/kernels/expansion.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {

// K(x, x) + Ψ(P − I)Ψᵀ.
Matrix OnlineGP::covariance(ConstMatrixRef x, Interrupt interrupt) const {
  require_points(x);
  require_memory(8.0 * x.rows() * x.rows(), "the covariance");
  const Index n = x.rows(), m = size();
  Matrix out(n, n);
  bulk_gram<double>(dictionary_.kernel(), x, x, out, interrupt);
  if (m == 0 || n == 0) return out;
  const Matrix features = query_features(x, interrupt);
  Matrix shrunk(n, m);
  const bool batched = n >= kMinBatchRows;
  const auto shrink_rows = [&](Index task) {
    const Index first = task * Posterior::kBlock, count = std::min(Posterior::kBlock, n - first);
    if (batched)
      posterior_.begin_products(features.middleRows(first, count), shrunk.middleRows(first, count));
    Vector psi = Vector::Zero(padded(m)), gain = psi;
    for (Index i = first; i < first + count; ++i) {
      psi.head(m) = features.row(i);
      if (batched) {
        gain.head(m) = shrunk.row(i);
        posterior_.finish_product(psi.data(), gain.data());
      } else {
        posterior_.covariance_times(psi.data(), gain.data());
      }
      shrunk.row(i) = (gain - psi).head(m);
    }
  };
  parallel_for(ceil_div(n, Posterior::kBlock), 0.5 * n * m * m, shrink_rows, interrupt);
  add_upper_product(out, shrunk, features, interrupt);
  mirror_upper(out);
  out.diagonal() = out.diagonal().cwiseMax(0);
  return out;
}

Matrix OnlineGP::mean_gradient(ConstMatrixRef x, Interrupt interrupt) {
  require_points(x);
  constexpr Index kMinBulkValues = 48;  // fewer cannot repay embedding the dictionary
  if (x.size() >= kMinBulkValues) {
    return bulk_gradient(dictionary_.kernel(), x, dictionary_.points(), coefficients(), interrupt);
  }
  return gram_product_gradient(dictionary_.kernel(), x, dictionary_.packed(), coefficients(),
                               interrupt);
}

// σ² = k(x, x) + ψᵀ(P − I)ψ, so σ·∂σ = ∂₁k(x, x) + ∂k_D(x)ᵀ·L⁻ᵀ(P − I)ψ.
Matrix OnlineGP::std_gradient(ConstMatrixRef x, Interrupt interrupt) const {
  require_points(x);
  const Kernel& kernel = dictionary_.kernel();
  const Index m = size();
  Matrix out = Matrix::Zero(x.rows(), x.cols());
  const auto fill_row = [&](Differentiator& differentiator, Index i) {
    const double *const point = x.row(i).data(), one = 1;
    Vector psi = Vector::Zero(padded(m)), weights = psi;
    const Novelty novelty = dictionary_.project(point, psi.data());
    posterior_.covariance_times(psi.data(), weights.data());
    const double variance = novelty.residual + dot(psi.data(), weights.data(), m);
    if (!(variance > 0)) return;
    weights -= psi;
    dictionary_.factor().solve_lower_transposed(weights.data());
    differentiator.add_weighted(point, weights.data(), &out(i, 0));
    const PackedPoints<double> itself(x.middleRows(i, 1));
    Differentiator(kernel, itself, By::kInputs).add_weighted(point, &one, &out(i, 0));
    out.row(i) /= std::sqrt(variance);
  };
  differentiate_rows(kernel, x, dictionary_.packed(), By::kInputs, 2.0 * m / x.cols(), fill_row,
                     interrupt);
  return out;
}

Matrix correlate(ConstMatrixRef normals, ConstMatrixRef covariance, double rounding,
                 Interrupt interrupt) {
  require(covariance.allFinite() && rounding > 0, "the covariance is not finite");
  require_memory(16.0 * covariance.size(), "sampling");
  Matrix upper;
  do {
    upper = covariance;
    upper.diagonal().array() += rounding;
    rounding *= 10;
  } while (!cholesky(upper, interrupt));
  return product(normals, upper);
}

}  // namespace klrl
