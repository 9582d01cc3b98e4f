#include "klrl/gp/eviction.hpp"

#include <algorithm>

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

void Eviction::evict(Dictionary& dictionary, Posterior& posterior) {
  const Index m = dictionary.size();
  if (usage_.size() != m) {
    usage_.setOnes(m);
    inverse_diagonal_.setZero(m);
    age_ = m;
  }
  include_newcomer(dictionary);
  // Updating q lets it drift by several per cent, so it is recomputed every m evictions.
  if (age_ >= m) {
    inverse_diagonal_ = dictionary.inverse_gram_diagonal();
    age_ = 0;
  }
  ++age_;
  const Index index = least_useful(dictionary, posterior);
  exclude(dictionary, index);
  posterior.remove(index, dictionary.remove(index));
}

// K⁻¹ = L⁻ᵀL⁻¹ gains the outer product of the last column of L⁻ᵀ, which is (−a(x), 1)/pivot.
void Eviction::include_newcomer(const Dictionary& dictionary) {
  const Index m = dictionary.size();
  column_.setZero(m);
  column_[m - 1] = 1;
  dictionary.solve_lower_transposed(column_.data());
  const double pivot = dictionary.upper()(m - 1, m - 1);
  usage_[m - 1] = 0;
  usage_ = (1 - 1.0 / m) * usage_.array() + (pivot * column_.array()).square().min(1.0);
  // qᵢ ≥ 1/Lᵢᵢ², which cancellation in exclude() can break.
  inverse_diagonal_ = (inverse_diagonal_.array() + column_.array().square())
                          .max(dictionary.upper().diagonal().array().square().inverse());
}

Index Eviction::least_useful(const Dictionary& dictionary, const Posterior& posterior) {
  const Index m = dictionary.size();
  changes_.setZero(m);
  for (Index output = 0; output < posterior.outputs(); ++output) {
    std::copy_n(posterior.mean(output), m, column_.data());
    dictionary.solve_lower_transposed(column_.data());
    changes_.array() += (column_.array() / inverse_diagonal_.array()).square();
  }
  changes_.array() *= usage_.array();
  return std::min_element(changes_.data(), changes_.data() + m - 1) - changes_.data();
}

// q −= c²/cᵢ for the column c = K⁻¹eᵢ.
void Eviction::exclude(const Dictionary& dictionary, Index index) {
  const Index last = dictionary.size() - 1;
  column_.setZero();
  column_[index] = 1;
  dictionary.solve_lower(column_.data());
  dictionary.solve_lower_transposed(column_.data());
  inverse_diagonal_.array() -= column_.array() * (column_.array() * (1 / column_[index]));
  for (double* const values : {inverse_diagonal_.data(), usage_.data()}) {
    std::copy(values + index + 1, values + last + 1, values + index);
    values[last] = 0;
  }
}

}  // namespace klrl
