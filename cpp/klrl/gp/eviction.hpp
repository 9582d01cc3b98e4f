// Keeps a dictionary within its budget. With α = L⁻ᵀμ and q = diag K⁻¹, dropping point i changes
// the mean at x by aᵢ(x)·αᵢ/qᵢ, where a(x) = K⁻¹k_D(x). The point that goes has the least squared
// change over recent new points x. Judged at xᵢ alone, where aᵢ = 1, isolated points would stay for
// ever, and inputs that drift would be left with two or three.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/gp/posterior.hpp"

namespace klrl {

class Eviction {
 public:
  Eviction() = default;
  Eviction(const State& state, Index dictionary_size);
  State state() const;

  // Call before an admission that overfills the dictionary. One call in m takes O(m³).
  void prepare(const Dictionary& dictionary, Interrupt interrupt);

  // Call after that admission, in O(m²). The new point is never the one evicted, or else learning
  // would stop once the inputs drift.
  void evict(Dictionary& dictionary, Posterior& posterior);

 private:
  void include_new_point(const Dictionary& dictionary);
  Index least_useful(const Dictionary& dictionary, const Posterior& posterior);
  void remove(Index index, Dictionary& dictionary, Posterior& posterior);

  // Both have a spare entry for the new point, and are empty before the first eviction.
  Vector inverse_diagonal_;  // q
  Vector usage_;             // Σ min(aᵢ(x)², 1) over new points, fading over m evictions
  Index age_ = 0;            // evictions since q was computed afresh
  Vector column_, coefficients_, changes_;  // scratch
};

}  // namespace klrl
