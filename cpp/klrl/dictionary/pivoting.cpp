#include "klrl/dictionary/pivoting.hpp"

#include <algorithm>
#include <numeric>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Choosing among nominees costs their number squared, so only a large batch gets many.
constexpr Index kMinNominees = 48, kMaxNominees = 256, kRowsPerNominee = 32;

constexpr double kAdmissionShare = 0.25;

}  // namespace

Pivoting::Pivoting(const Dictionary& dictionary, ConstMatrixRef batch, double novelty_share)
    : Pivoting(dictionary.kernel(), batch, dictionary.features(batch), novelty_share) {}

Pivoting::Pivoting(const Kernel& kernel, ConstMatrixRef batch, const Matrix& known,
                   double novelty_share)
    : kernel_(kernel),
      novelty_share_(novelty_share),
      known_(known.cols()),
      rows_(batch.rows()),
      points_(batch),
      priors_(gram_diagonal<double>(kernel_, batch)),
      inverse_priors_((priors_.array() > 0).select(priors_.cwiseInverse(), 0)),
      residuals_(priors_),
      features_(known) {
  require(priors_.allFinite(), "k(x, x) overflows; rescale the points or the kernel");
  std::iota(rows_.begin(), rows_.end(), 0);
  for (Index i = 0; i < known.rows() && known_ > 0; ++i) {
    residuals_[i] -= squared_norm(&known(i, 0), known_);
  }
}

double Pivoting::greatest_novelty() const {
  if (waiting() == 0) return 0;
  return residuals_.tail(waiting()).cwiseProduct(inverse_priors_.tail(waiting())).maxCoeff();
}

bool Pivoting::choose_more(double threshold, Index max_size, Interrupt interrupt) {
  if (interrupt == Interrupt::kPoll) check_interrupt();
  const Index room = max_size - known_ - chosen_;
  double floor = std::max(threshold, Dictionary::kMinNovelty);
  Indices block = nominate(floor);
  if (room <= 0 || block.empty()) return false;
  const Matrix corner = choose_among(block, floor, room);
  move_to_front(std::move(block));
  add_features(corner, interrupt);
  return true;
}

// The most novel row in each stretch of the waiting ones: along a trajectory, the most novel of all
// would be each other's neighbours. Raises `floor` to the novelty that this block's pivots need.
Indices Pivoting::nominate(double& floor) const {
  Indices nominees;
  const Index n = points_.rows(),
              wanted = std::clamp(waiting() / kRowsPerNominee, kMinNominees, kMaxNominees);
  const Index stretch = ceil_div(waiting(), wanted);
  for (Index first = chosen_; first < n; first += stretch) {
    const Index count = std::min(stretch, n - first);
    Index best;
    residuals_.segment(first, count)
        .cwiseProduct(inverse_priors_.segment(first, count))
        .maxCoeff(&best);
    nominees.push_back(first + best);
    floor = std::max(floor, novelty_share_ * std::min(novelty(nominees.back()), 1.0));
  }
  std::erase_if(nominees, [&](Index slot) { return !(novelty(slot) > floor); });
  return nominees;
}

// Pivoted Cholesky among the nominees alone. Leaves the winners in `nominees`, and returns their
// corner of Lᵀ.
Matrix Pivoting::choose_among(Indices& nominees, double floor, Index limit) const {
  const Matrix points = points_(nominees, Eigen::placeholders::all);
  Matrix unexplained = gram(kernel_, points, points);
  add_gram(unexplained, -1, features_.columns(nominees));
  Vector residuals = residuals_(nominees), inverse_priors = inverse_priors_(nominees);
  Matrix rows(std::min(limit, points.rows()), points.rows());
  Indices winners, slots;
  for (Index t = 0, best; t < rows.rows(); ++t) {
    if (!(residuals.cwiseProduct(inverse_priors).maxCoeff(&best) > floor)) break;
    const double pivot = Novelty{priors_[nominees[best]], residuals[best]}.pivot();
    rows.row(t) = unexplained.row(best);
    add_combination(
        t, [&](Index k) { return -rows(k, best); }, [&](Index k) { return &rows(k, 0); },
        &rows(t, 0), rows.cols());
    rows.row(t) *= 1 / pivot;
    for (const Index winner : winners) rows(t, winner) = 0;
    residuals -= rows.row(t).cwiseAbs2();
    rows(t, best) = pivot;
    inverse_priors[best] = 0;
    winners.push_back(best);
    slots.push_back(nominees[best]);
  }
  nominees = std::move(slots);
  return rows.topRows(std::ssize(winners))(Eigen::placeholders::all, winners);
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
