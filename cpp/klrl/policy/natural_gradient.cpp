#include "klrl/policy/natural_gradient.hpp"

#include <algorithm>

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/policy/scales.hpp"

namespace klrl {
namespace {

constexpr double kActorNovelty = 0.004;
constexpr double kActorRidge = 1e-3;     // of the Fisher matrix's trace
constexpr double kFisherMemory = 0.8;    // the share that a batch keeps
constexpr double kPathMemory = 0.7;      // likewise
constexpr double kRefitTolerance = 0.3;  // in units of σ
constexpr double kRoundingRidge = 1e-9;

// A polynomial kernel has few features and needs them all, however unequal their scales.
bool has_finite_rank(const Kernel& kernel) {
  const Kernel::Node& node = kernel.node();
  return node.operands.empty() ? node.kind == Kernel::Kind::kPolynomial
                               : std::ranges::all_of(node.operands, has_finite_rank);
}

double actor_novelty(const Kernel& kernel) {
  return has_finite_rank(kernel) ? Dictionary::kMinNovelty : kActorNovelty;
}

// (F + ridge·trace(F)·I)⁻¹B. The trace is the mean of k(x, x), so the kernel's variance drops out.
Matrix solve_with_ridge(Matrix fisher, double ridge, Matrix b) {
  fisher.diagonal().array() += ridge * fisher.trace() + std::numeric_limits<double>::min();
  return solve_positive(std::move(fisher), std::move(b));
}

double root_mean_square(const Matrix& x) { return std::sqrt(x.squaredNorm() / x.size()); }

}  // namespace

NaturalGradient::NaturalGradient(KernelPolicy policy)
    : policy_(std::move(policy)),
      fisher_(Matrix::Zero(policy_.weights().rows(), policy_.weights().rows())),
      path_(Matrix::Zero(policy_.weights().rows(), policy_.weights().cols())) {}

NaturalGradient::NaturalGradient(const State& state)
    : policy_(state.child("policy")),
      fisher_(state.matrix("fisher", policy_.weights().rows(), policy_.weights().rows())),
      path_(state.matrix("path", policy_.weights().rows(), policy_.weights().cols())),
      fisher_weight_(state.real("fisher_weight")) {}

State NaturalGradient::state() const {
  return State()
      .set_child("policy", policy_.state())
      .set("fisher", fisher_)
      .set("path", path_)
      .set("fisher_weight", fisher_weight_);
}

Vector NaturalGradient::step(const Samples& samples, const Vector& sigma, StepSize size,
                             Index max_size) {
  Dictionary dictionary = policy_.dictionary();
  const Kernel kernel = dictionary.kernel();
  const Matrix features =
      grow_and_featurize(dictionary, samples.states, actor_novelty(kernel), max_size);
  const Index n = features.rows(), m = features.cols(), actions = sigma.size();
  const auto padded = [m](Matrix x, Index cols) {
    x.conservativeResizeLike(Matrix::Zero(m, cols));
    return x;
  };
  Matrix fisher = padded(kFisherMemory * fisher_, m), path = padded(path_, actions);
  Matrix weights = padded(policy_.weights(), actions);
  const double fisher_weight = kFisherMemory * fisher_weight_ + 1;
  add_gram(fisher, 1.0 / n, features);

  const Matrix scores = samples.advantages.asDiagonal() * samples.noise;
  Matrix targets(n, 2 * actions);
  targets << scores, samples.pull;
  const Matrix fitted = solve_with_ridge(fisher / fisher_weight,
                                         has_finite_rank(kernel) ? kRoundingRidge : kActorRidge,
                                         product(features, targets, Product::kAtB) / n);

  const Matrix along_path = product(features, path);
  // Beyond the bounds the pull undoes each step, which would pass for steady progress.
  const Matrix free_scores = (samples.pull.array() == 0).select(scores, 0);
  Vector slopes = Vector::Zero(actions);
  for (Index a = 0; a < actions; ++a) {
    const double length = root_mean_square(along_path.col(a));
    if (length > 0) slopes[a] = free_scores.col(a).dot(along_path.col(a)) / (n * length);
  }
  const double length = root_mean_square(product(features, fitted.leftCols(actions)));
  if (size.typical > 0 && length > 0) {
    const Matrix direction = fitted.leftCols(actions) / length;
    path = kPathMemory * path + direction;
    // A step that piles up on a few states, visited lately or not, can wreck a good policy.
    const double peak = dictionary.evaluate(dictionary.points(), dictionary.coefficients(direction))
                            .cwiseAbs()
                            .maxCoeff();
    weights += size.typical * std::min(1.0, size.peak / peak) * direction * sigma.asDiagonal();
    weights += fitted.rightCols(actions);
  }

  policy_ = KernelPolicy(std::move(dictionary), std::move(weights), policy_.centre());
  fisher_ = std::move(fisher);
  fisher_weight_ = fisher_weight;
  path_ = std::move(path);
  return slopes;
}

bool NaturalGradient::refit(const Kernel& kernel, ConstMatrixRef states, const Vector& sigma,
                            Index max_size) {
  const Index n = states.rows(), actions = sigma.size();
  const Dictionary& old = policy_.dictionary();
  Matrix both(old.size(), 2 * actions);
  both << policy_.weights(), path_;
  const Matrix targets = old.evaluate(states, old.coefficients(std::move(both)));

  Dictionary dictionary = covering_dictionary(kernel, states, actor_novelty(kernel), max_size);
  const Matrix features = grow_and_featurize(dictionary, states, actor_novelty(kernel), max_size);
  Matrix fisher = Matrix::Zero(dictionary.size(), dictionary.size());
  add_gram(fisher, 1.0 / n, features);
  const Matrix fitted =
      solve_with_ridge(fisher, kRoundingRidge, product(features, targets, Product::kAtB) / n);
  const Matrix errors = product(features, fitted.leftCols(actions)) - targets.leftCols(actions);
  if (!(root_mean_square(errors * sigma.cwiseInverse().asDiagonal()) <= kRefitTolerance)) {
    return false;
  }

  policy_ = KernelPolicy(std::move(dictionary), fitted.leftCols(actions), policy_.centre());
  fisher_weight_ = std::max(fisher_weight_, 1.0);
  fisher_ = fisher_weight_ * fisher;
  path_ = fitted.rightCols(actions);
  return true;
}

}  // namespace klrl
