// Pivoted Cholesky: grows a dictionary from a batch, most novel point first. Kernel columns are
// computed on demand, so r pivots from n points take O(nr²) time and O(nr) memory.
#pragma once

#include "klrl/dictionary/dictionary.hpp"

namespace klrl {

// Tracks a batch's features while its rows join a dictionary. Both must outlive it.
class Pivoting {
 public:
  Pivoting(Dictionary& dictionary, ConstMatrixRef batch);

  Novelty novelty(Index row) const { return {priors_[row], std::max(residuals_[row], 0.0)}; }

  // The row of greatest γ/k(x, x), or −1 if none exceeds the threshold.
  Index most_novel(double threshold) const;

  // Admits a row, and returns the new feature of every row (n).
  const Vector& admit(Index row);

 private:
  Dictionary& dictionary_;
  ConstMatrixRef batch_;
  PackedPoints<double> packed_;
  Vector priors_, inverse_priors_, residuals_;
  std::vector<Vector> features_;  // one vector (n) for each point of the dictionary
};

// Admits rows of `batch` until none is novel enough or the dictionary is full. Returns those rows.
Indices admit_pivots(Dictionary& dictionary, ConstMatrixRef batch, double threshold, Index max_size,
                     Interrupt interrupt = Interrupt::kDefer);

// The same, but returns the whole batch's features (n × m) over the grown dictionary.
Matrix grow_and_featurize(Dictionary& dictionary, ConstMatrixRef batch, double threshold,
                          Index max_size);

}  // namespace klrl
