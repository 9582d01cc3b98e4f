// The critic: V(x) = [1, ψ(x)]·w by LSTD(λ), from statistics that fade batch by batch.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/policy/experience.hpp"

namespace klrl {

class Critic {
 public:
  static constexpr double kNovelty = 0.003;

  explicit Critic(Dictionary dictionary);
  explicit Critic(const State& state);
  State state() const;

  const Dictionary& dictionary() const { return dictionary_; }

  // Grows the dictionary up to `max_size`, fades the statistics, and adds the batch's:
  // A += Σ z(φ − γφ′)ᵀ and b += Σ z·r, with φ = [1, ψ] and the trace z ← γλz + φ.
  // Nothing follows the state at a time limit, so its value is free to run away, and it takes the
  // others along. One more equation ties it to r̄/(1 − γ), for the last few steps' mean reward r̄.
  // Returns ψ for the batch's rows.
  Matrix observe(const Batch& batch, double discount, Index max_size);

  // V at the given features, for the solution of (A + ridge·count·I)w = b. The constant is free.
  Vector values(ConstMatrixRef features) const;

 private:
  Dictionary dictionary_;
  Matrix system_, target_;  // A ((m + 1) × (m + 1)) and b ((m + 1) × 1)
  double count_ = 0;
};

// Generalised advantage estimates Σₖ (γλ)ᵏδₜ₊ₖ for each row, from the rows' values.
Vector advantages(const Batch& batch, const Vector& values, double discount);

}  // namespace klrl
