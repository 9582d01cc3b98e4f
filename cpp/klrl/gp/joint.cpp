// What the online GP knows beyond means and deviations: covariances, draws and gradients.
#include "klrl/gp/online_gp.hpp"
#include "klrl/kernels/derivatives.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

// K(x, x) + Ψ(P − I)Ψᵀ.
Matrix OnlineGP::covariance(ConstMatrixRef x, Interrupt interrupt) const {
  require_points(x);
  require_memory(8.0 * x.rows() * x.rows(), "the covariance");
  Matrix out = gram(dictionary_.kernel(), x, x, interrupt);
  if (size() == 0 || x.rows() == 0) return out;
  const Matrix features = dictionary_.features(x, interrupt);
  Matrix shrunk = -features;
  add_product(shrunk, 1, features, posterior_.covariance(), Product::kAB, interrupt);
  add_product(out, 1, shrunk, features, Product::kABt, interrupt);
  mirror_upper(out);
  out.diagonal() = out.diagonal().cwiseMax(0);
  return out;
}

Matrix OnlineGP::mean_gradient(ConstMatrixRef x, Interrupt interrupt) {
  require_points(x);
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
