#include "klrl/dictionary/pivoting.hpp"

#include <algorithm>
#include <numeric>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Choosing among candidates costs their number squared, so only a large batch gets many.
constexpr Index kMinCandidates = 48, kMaxCandidates = 256, kRowsPerCandidate = 32;

constexpr double kAdmissionShare = 0.25;  // the novelty_share of admit_pivots()

}  // namespace

Pivoting::Pivoting(const Dictionary& dictionary, ConstMatrixRef batch, double novelty_share)
    : Pivoting(dictionary.kernel(), batch, dictionary.features(batch), novelty_share) {}

Pivoting::Pivoting(const Kernel& kernel, ConstMatrixRef batch, const Matrix& known,
                   double novelty_share)
    : kernel_(kernel),
      novelty_share_(novelty_share),
      initial_size_(known.cols()),
      rows_(batch.rows()),
      points_(batch),
      priors_(gram_diagonal<double>(kernel_, batch)),
      inverse_priors_((priors_.array() > 0).select(priors_.cwiseInverse(), 0)),
      residuals_(priors_),
      features_(known) {
  require(priors_.allFinite(), "k(x, x) overflows; rescale the points or the kernel");
  std::iota(rows_.begin(), rows_.end(), 0);
  for (Index i = 0; i < known.rows() && initial_size_ > 0; ++i) {
    residuals_[i] -= squared_norm(&known(i, 0), initial_size_);
  }
}

double Pivoting::greatest_novelty() const {
  if (remaining() == 0) return 0;
  return residuals_.tail(remaining()).cwiseProduct(inverse_priors_.tail(remaining())).maxCoeff();
}

bool Pivoting::choose_more(double threshold, Index max_size, Interrupt interrupt) {
  if (interrupt == Interrupt::kPoll) check_interrupt();
  const Index room = max_size - initial_size_ - chosen_;
  double min_novelty = std::max(threshold, Dictionary::kMinNovelty);
  Indices block = find_candidates(min_novelty);
  if (room <= 0 || block.empty()) return false;
  const Matrix corner = choose_among(block, min_novelty, room);
  move_to_front(std::move(block));
  add_features(corner, interrupt);
  return true;
}

// The most novel row in each run of the remaining ones: along a trajectory, the most novel of all
// would be each other's neighbours. Raises `min_novelty` to the novelty that this block's pivots
// need.
Indices Pivoting::find_candidates(double& min_novelty) const {
  Indices candidates;
  const Index n = points_.rows(),
              wanted = std::clamp(remaining() / kRowsPerCandidate, kMinCandidates, kMaxCandidates);
  const Index run_length = ceil_div(remaining(), wanted);
  for (Index first = chosen_; first < n; first += run_length) {
    const Index count = std::min(run_length, n - first);
    Index best;
    residuals_.segment(first, count)
        .cwiseProduct(inverse_priors_.segment(first, count))
        .maxCoeff(&best);
    candidates.push_back(first + best);
    min_novelty = std::max(min_novelty, novelty_share_ * std::min(novelty(candidates.back()), 1.0));
  }
  std::erase_if(candidates, [&](Index slot) { return !(novelty(slot) > min_novelty); });
  return candidates;
}

// Pivoted Cholesky among the candidates alone. Leaves the pivots in `candidates`, and returns their
// corner of Lᵀ.
Matrix Pivoting::choose_among(Indices& candidates, double min_novelty, Index limit) const {
  const Matrix points = points_(candidates, Eigen::placeholders::all);
  Matrix schur_complement = gram(kernel_, points, points);
  add_gram(schur_complement, -1, features_.columns(candidates));
  Vector residuals = residuals_(candidates), inverse_priors = inverse_priors_(candidates);
  Matrix rows(std::min(limit, points.rows()), points.rows());
  Indices pivots, slots;
  for (Index t = 0, best; t < rows.rows(); ++t) {
    if (!(residuals.cwiseProduct(inverse_priors).maxCoeff(&best) > min_novelty)) break;
    const double pivot = Novelty{priors_[candidates[best]], residuals[best]}.pivot();
    rows.row(t) = schur_complement.row(best);
    add_combination(
        t, [&](Index k) { return -rows(k, best); }, [&](Index k) { return &rows(k, 0); },
        &rows(t, 0), rows.cols());
    rows.row(t) *= 1 / pivot;
    for (const Index earlier : pivots) rows(t, earlier) = 0;
    residuals -= rows.row(t).cwiseAbs2();
    rows(t, best) = pivot;
    inverse_priors[best] = 0;
    pivots.push_back(best);
    slots.push_back(candidates[best]);
  }
  candidates = std::move(slots);
  return rows.topRows(std::ssize(pivots))(Eigen::placeholders::all, pivots);
}

void Pivoting::move_to_front(Indices slots) {
  // Turns the slots into a sequence of swaps.
  for (Index t = 0; t < std::ssize(slots); ++t) {
    std::replace(slots.begin() + t + 1, slots.end(), chosen_ + t, Index{slots[t]});
    points_.row(chosen_ + t).swap(points_.row(slots[t]));
  }
  const auto reorder = [&](auto* values) {
    for (Index t = 0; t < std::ssize(slots); ++t) std::swap(values[chosen_ + t], values[slots[t]]);
  };
  reorder(rows_.data());
  for (Vector* values : {&priors_, &inverse_priors_, &residuals_}) reorder(values->data());
  features_.swap_columns(chosen_, slots);
}

void Pivoting::add_features(const Matrix& corner, Interrupt interrupt) {
  const ConstMatrixRef block = points_.middleRows(chosen_, corner.rows());
  const auto kernel_values = [&](Index left, MatrixRef out) {
    gram<double>(kernel_, block, PackedPoints<double>(points_.middleRows(left, out.cols())), out);
  };
  features_.add_layer(chosen_, corner, kernel_values, points_.cols() + kProfileWork, residuals_,
                      interrupt);
  chosen_ += corner.rows();
}

Indices admit_pivots(Dictionary& dictionary, ConstMatrixRef batch, double threshold, Index max_size,
                     Interrupt interrupt) {
  Pivoting pivoting(dictionary, batch, kAdmissionShare);
  while (pivoting.choose_more(threshold, max_size, interrupt)) continue;
  const Index count = pivoting.chosen();
  ScratchMatrix columns(pivoting.features().rows(), count);
  pivoting.features().copy_pivots(columns, interrupt);
  dictionary.extend(pivoting.points().topRows(count), columns);
  return {pivoting.rows().begin(), pivoting.rows().begin() + count};
}

Matrix grow_and_featurize(Dictionary& dictionary, ConstMatrixRef batch, double threshold,
                          Index max_size) {
  Matrix features = dictionary.features(batch);
  if (dictionary.size() >= max_size) return features;
  Indices novel;
  for (Index i = 0; i < batch.rows(); ++i) {
    const Novelty found = dictionary.novelty(batch.row(i).data(),
                                             squared_norm(features.row(i).data(), features.cols()));
    if (found.exceeds(threshold)) novel.push_back(i);
  }
  if (novel.empty()) return features;
  admit_pivots(dictionary, Matrix(batch(novel, Eigen::placeholders::all)), threshold, max_size);

  // Only the new columns of Ψ = K·U⁻¹ are missing.
  const Index known = features.cols(), added = dictionary.size() - known;
  Matrix more = gram(dictionary.kernel(), batch, dictionary.points().bottomRows(added));
  add_product(more, -1, features, dictionary.upper().topRightCorner(known, added));
  solve_upper_right(dictionary.upper().bottomRightCorner(added, added), more);
  Matrix grown(batch.rows(), dictionary.size());
  grown.leftCols(known) = features;
  grown.rightCols(added) = more;
  return grown;
}

}  // namespace klrl
