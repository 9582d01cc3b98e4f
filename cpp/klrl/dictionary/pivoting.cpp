#include "klrl/dictionary/pivoting.hpp"

#include <algorithm>

#include "klrl/support/memory.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {

Pivoting::Pivoting(Dictionary& dictionary, ConstMatrixRef batch)
    : dictionary_(dictionary),
      batch_(batch),
      packed_(batch),
      priors_(gram_diagonal<double>(dictionary.kernel(), batch)),
      inverse_priors_((priors_.array() > 0).select(priors_.cwiseInverse(), 0)),
      residuals_(priors_) {
  const Matrix known = dictionary.features(batch);
  for (Index j = 0; j < known.cols(); ++j) features_.emplace_back(known.col(j));
  for (Index i = 0; i < known.rows(); ++i) {
    residuals_[i] -= dot(known.row(i).data(), known.row(i).data(), known.cols());
  }
}

Index Pivoting::most_novel(double threshold) const {
  Index best = -1;
  double greatest = 0;
  for (Index i = 0; i < residuals_.size(); ++i) {
    const double relative = residuals_[i] * inverse_priors_[i];
    if (relative > greatest) greatest = relative, best = i;
  }
  return best >= 0 && novelty(best).exceeds(threshold) ? best : -1;
}

const Vector& Pivoting::admit(Index row) {
  const Index n = batch_.rows(), m = dictionary_.size();
  require_memory(8.0 * n * (m + 1), "the batch's features");
  Vector own(m), column(n);
  for (Index j = 0; j < m; ++j) own[j] = features_[j][row];
  const Novelty found = novelty(row);
  dictionary_.admit(batch_.row(row).data(), own.data(), found);

  // The new feature is (k(batch, x) − Ψψ)/pivot.
  gram_row(dictionary_.kernel(), batch_.row(row).data(), packed_, column.data());
  constexpr Index kSpan = 2048;
  parallel_for(ceil_div(n, kSpan), 4.0 * n * m, [&](Index span) {
    const Index first = span * kSpan, count = std::min(kSpan, n - first);
    const auto at = [&](Index j) { return features_[j].data() + first; };
    Index j = 0;
    for (; j + 4 <= m; j += 4) {
      add_rows<4>({-own[j], -own[j + 1], -own[j + 2], -own[j + 3]},
                  {at(j), at(j + 1), at(j + 2), at(j + 3)}, &column[first], count);
    }
    for (; j < m; ++j) axpy(-own[j], at(j), &column[first], count);
  });
  column *= 1 / found.pivot();
  residuals_ -= column.cwiseAbs2();
  return features_.emplace_back(std::move(column));
}

Indices admit_pivots(Dictionary& dictionary, ConstMatrixRef batch, double threshold, Index max_size,
                     Interrupt interrupt) {
  Indices admitted;
  Pivoting pivoting(dictionary, batch);
  for (Index row; dictionary.size() < max_size && (row = pivoting.most_novel(threshold)) >= 0;) {
    pivoting.admit(row);
    admitted.push_back(row);
    if (interrupt == Interrupt::kPoll) check_interrupt();
  }
  return admitted;
}

Matrix grow_and_featurize(Dictionary& dictionary, ConstMatrixRef batch, double threshold,
                          Index max_size) {
  Matrix features = dictionary.features(batch);
  if (dictionary.size() >= max_size) return features;
  Indices novel;
  for (Index i = 0; i < batch.rows(); ++i) {
    const Novelty found = dictionary.novelty(batch.row(i).data(), features.row(i).data());
    if (found.exceeds(threshold)) novel.push_back(i);
  }
  if (novel.empty()) return features;
  admit_pivots(dictionary, Matrix(batch(novel, Eigen::placeholders::all)), threshold, max_size);
  return dictionary.features(batch);
}

}  // namespace klrl
