#include "klrl/gp/eviction.hpp"

#include <algorithm>
#include <utility>

#include "klrl/support/require.hpp"

namespace klrl {

Eviction::Eviction(const State& state, Index dictionary_size)
    : inverse_diagonal_(state.vector("inverse_gram_diagonal")),
      usage_(state.vector("usage", inverse_diagonal_.size())),
      age_(state.count("age")) {
  require(inverse_diagonal_.size() == 0 || inverse_diagonal_.size() == dictionary_size + 1,
          "the eviction scores do not match the dictionary");
}

State Eviction::state() const {
  return State()
      .set("inverse_gram_diagonal", inverse_diagonal_)
      .set("usage", usage_)
      .set("age", age_);
}

// Updating q lets it drift by several per cent, so it is recomputed every m evictions.
void Eviction::prepare(const Dictionary& dictionary, Interrupt interrupt) {
  const Index m = dictionary.size() + 1;
  if (usage_.size() == m && age_ < m) return;
  const Vector exact = dictionary.inverse_gram_diagonal(interrupt);
  if (usage_.size() != m) usage_.setOnes(m);
  inverse_diagonal_.setZero(m);
  inverse_diagonal_.head(m - 1) = exact;
  age_ = 0;
}

void Eviction::evict(Dictionary& dictionary, Posterior& posterior) {
  const Index m = dictionary.size();
  // The new point's column of L⁻ᵀ and the first output's α share a pass over the factor.
  column_.setZero(padded(m));
  column_[m - 1] = 1;
  coefficients_.setZero(padded(m));
  std::copy_n(posterior.mean(), m, coefficients_.data());
  dictionary.factor().solve_lower_transposed(column_.data(), coefficients_.data());
  include_new_point(dictionary);
  ++age_;
  remove(least_useful(dictionary, posterior), dictionary, posterior);
}

// K⁻¹ = L⁻ᵀL⁻¹ gains the outer product of the last column of L⁻ᵀ, which is (−a(x), 1)/pivot.
void Eviction::include_new_point(const Dictionary& dictionary) {
  const Index m = dictionary.size();
  const auto squares = column_.head(m).array().square();
  const double pivot = dictionary.upper()(m - 1, m - 1);
  usage_[m - 1] = 0;
  usage_ = (1 - 1.0 / m) * usage_.array() + (pivot * pivot * squares).min(1.0);
  // qᵢ ≥ 1/Lᵢᵢ², which cancellation in remove() can break.
  inverse_diagonal_ = (inverse_diagonal_.array() + squares)
                          .max(dictionary.factor().inverse_pivots().array().square());
}

Index Eviction::least_useful(const Dictionary& dictionary, const Posterior& posterior) {
  const Index m = dictionary.size();
  changes_.setZero(m);
  for (Index output = 0; output < posterior.outputs(); ++output) {
    if (output > 0) {
      std::copy_n(posterior.mean(output), m, coefficients_.data());
      dictionary.factor().solve_lower_transposed(coefficients_.data());
    }
    changes_.array() += (coefficients_.head(m).array() / inverse_diagonal_.array()).square();
  }
  changes_.array() *= usage_.array();
  return std::min_element(changes_.data(), changes_.data() + m - 1) - changes_.data();
}

// The rotations turn the point's own column of Lᵀ into (ψ, ρ): its features over the others, and
// the root of its residual. Their q then loses (L⁻ᵀψ/ρ)².
void Eviction::remove(Index index, Dictionary& dictionary, Posterior& posterior) {
  const Index last = dictionary.size() - 1;
  column_.setZero();
  column_.head(index + 1) = dictionary.upper().col(index).head(index + 1);
  const std::vector<Rotation>& rotations = dictionary.remove(index);
  posterior.remove(index, rotations);
  for (Index i = index; i < last; ++i) rotations[i - index].apply(column_[i], column_[i + 1]);
  column_ *= 1 / std::exchange(column_[last], 0);
  dictionary.factor().solve_lower_transposed(column_.data());
  for (double* const values : {inverse_diagonal_.data(), usage_.data()}) {
    std::copy(values + index + 1, values + last + 1, values + index);
    values[last] = 0;
  }
  inverse_diagonal_.head(last) -= column_.head(last).cwiseAbs2();
}

}  // namespace klrl
