// Pivoted Cholesky: grows a dictionary from a batch, the most novel points first. Kernel columns
// are computed on demand, so r pivots from n points take O(nr²) time and O(nr) memory.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/dictionary/feature_panels.hpp"

namespace klrl {

// Chooses rows of a batch to follow a dictionary's points, and tracks the features of all rows.
// Every accessor is in the order of rows(): the chosen first, then the remaining ones.
class Pivoting {
 public:
  // Pivots come in blocks, so that the work is matrix products. In return a pivot need only have
  // `novelty_share` of the greatest novelty γ/k(x, x); a smaller share gives larger blocks.
  Pivoting(const Dictionary& dictionary, ConstMatrixRef batch, double novelty_share);

  double greatest_novelty() const;

  // Chooses a block of pivots. False if no row is novel enough, or the dictionary would be full.
  bool choose_more(double threshold, Index max_size, Interrupt interrupt);

  Index chosen() const { return chosen_; }
  Index remaining() const { return points_.rows() - chosen_; }
  const Indices& rows() const { return rows_; }
  const Matrix& points() const { return points_; }
  const Vector& priors() const { return priors_; }        // k(x, x)
  const Vector& residuals() const { return residuals_; }  // γ, of the remaining rows

  // (m + chosen) × n: the columns that the chosen add to Lᵀ, then ψ(x) of each remaining row.
  const FeaturePanels& features() const { return features_; }
  void discard_features() { features_.clear(); }

 private:
  Pivoting(const Kernel& kernel, ConstMatrixRef batch, const Matrix& known, double novelty_share);

  double novelty(Index slot) const { return residuals_[slot] * inverse_priors_[slot]; }
  Indices find_candidates(double& min_novelty) const;
  Matrix choose_among(Indices& candidates, double min_novelty, Index limit) const;
  void move_to_front(Indices slots);
  void add_features(const Matrix& corner, Interrupt interrupt);

  Kernel kernel_;
  double novelty_share_;
  Index initial_size_;  // m, the dictionary's size at the start
  Index chosen_ = 0;
  Indices rows_;
  Matrix points_;
  Vector priors_, inverse_priors_, residuals_;
  FeaturePanels features_;
};

// Admits rows of `batch` until none is novel enough or the dictionary is full. Returns those rows.
Indices admit_pivots(Dictionary& dictionary, ConstMatrixRef batch, double threshold, Index max_size,
                     Interrupt interrupt = Interrupt::kDefer);

// The same, but returns the whole batch's features (n × m) over the grown dictionary.
Matrix grow_and_featurize(Dictionary& dictionary, ConstMatrixRef batch, double threshold,
                          Index max_size);

}  // namespace klrl
