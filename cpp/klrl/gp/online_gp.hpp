// Sparse online GP regression: y = f(x) + noise, with f(x) = ψ(x)·w + residual over a dictionary's
// whitened features and a Gaussian posterior on w. A sample costs O(m²) for m points.
#pragma once

#include <optional>

#include "klrl/gp/eviction.hpp"

namespace klrl {

class OnlineGP {
 public:
  struct Options {
    double noise = 1e-2;    // a variance
    double novelty = 1e-6;  // x is admitted if more than this share of k(x, x) is unexplained
    Index max_size = 500;
    double forgetting = 1;   // λ, applied before each sample
    double noise_share = 0;  // if positive, x is also admitted if γ is this share of its noise
  };

  // The noise of one update's rows, where it differs from the model's.
  struct RowNoise {
    const double* noises;  // n variances in place of the model's own, or null
    double max_error;      // if positive, an outlier's noise is raised until it is this many σ off
  };

  // Where predictions for n points go. Either may be null.
  struct Predictions {
    double* means;  // n × outputs, contiguous
    double* stds;   // n, of the latent function
  };

  // Squares of targets and of kernel values must not overflow.
  static constexpr double kMaxMagnitude = 1e150;

  OnlineGP(Kernel kernel, Index dimension, Index outputs, const Options& options);
  explicit OnlineGP(const State& state);
  State state() const;

  const Options& options() const { return options_; }
  const Dictionary& dictionary() const { return dictionary_; }
  Index size() const { return dictionary_.size(); }
  Index dimension() const { return dictionary_.dimension(); }
  Index outputs() const { return posterior_.outputs(); }
  Index samples() const { return samples_; }
  // Σ log p(yₜ | earlier samples), over outputs too.
  double log_likelihood() const { return log_likelihood_; }

  // Learns the rows of x (n × d) and y (n × outputs) in order, and writes to `before` what was
  // predicted for each. Bad input changes nothing; after Ctrl-C, the rows so far are learned.
  void update(const ConstMatrixRef& x, const ConstMatrixRef& y, Predictions before = {},
              Interrupt interrupt = Interrupt::kDefer, RowNoise row_noise = {});

  // Starts afresh from a batch on a given dictionary. With the rows' features Ψ and variances V,
  // it takes ΨᵀV⁻¹Ψ (m × m, its upper triangle), ΨᵀV⁻¹y (m × outputs) and log N(y; 0, V).
  void condition(Dictionary dictionary, Matrix information, Matrix projection, Index samples,
                 double log_likelihood_of_zero, Interrupt interrupt = Interrupt::kDefer);

  // Throws where update() would refuse its input.
  void require_learnable(const ConstMatrixRef& x, const ConstMatrixRef& y) const;

  void predict(ConstMatrixRef x, Predictions out, Interrupt interrupt = Interrupt::kDefer);

  // The joint covariance (n × n) of the latent function.
  Matrix covariance(ConstMatrixRef x, Interrupt interrupt = Interrupt::kDefer) const;

  // d/dx of the means, n × (outputs·d), and of the deviation, n × d.
  Matrix mean_gradient(ConstMatrixRef x, Interrupt interrupt = Interrupt::kDefer);
  Matrix std_gradient(ConstMatrixRef x, Interrupt interrupt = Interrupt::kDefer) const;

  // α (m × outputs) of the mean k(x, D)·α, kept until the next update.
  const Matrix& coefficients();

 private:
  // Below this many rows, single steps are faster than a matrix solve.
  static constexpr Index kMinBatchRows = 8;

  void require_options() const;
  void require_points(const ConstMatrixRef& x) const;
  Predictions at_row(Predictions all, Index row) const;
  double noise_of(RowNoise row_noise) const {
    return row_noise.noises ? *row_noise.noises : options_.noise;
  }
  bool admits(Novelty novelty, double noise) const;
  void reserve_scratch();
  bool learn_one(const double* x, const double* y, Predictions before, RowNoise row_noise,
                 Interrupt interrupt);
  Index learn_until_admission(ConstMatrixRef x, ConstMatrixRef y, Predictions before,
                              RowNoise row_noise);
  void learn(const double* x, const double* y, Novelty novelty, Predictions before,
             RowNoise row_noise);
  void admit(const double* x, const double* features, Novelty novelty);
  Matrix query_features(ConstMatrixRef x, Interrupt interrupt = Interrupt::kDefer) const;
  void predict_stds(ConstMatrixRef x, double* out) const;

  Options options_;
  Dictionary dictionary_;
  Posterior posterior_;
  Eviction eviction_;
  Index samples_ = 0;
  double log_likelihood_ = 0;

  std::optional<Matrix> coefficients_;
  Vector features_, gain_, innovations_;  // scratch; the first two hold zeros past size()
};

// Rows of standard normals (draws × n), made to have this covariance, which may be singular.
// `rounding` is about the error in its entries.
Matrix correlate(ConstMatrixRef normals, ConstMatrixRef covariance, double rounding,
                 Interrupt interrupt);

}  // namespace klrl
