// A bounded sample of the transitions that an environment has made.
#pragma once

#include "klrl/envs/environment.hpp"
#include "klrl/support/state.hpp"

namespace klrl {

// A uniform reservoir of rows: inputs (x, a) and outcomes (x′ − x, r).
class Transitions {
 public:
  static constexpr Index kCapacity = 2000;

  Transitions(Index observation_size, Index action_size);
  explicit Transitions(const State& state);
  State state() const;

  Index size() const { return std::min(seen_, kCapacity); }
  Index observation_size() const { return outcomes_.cols() - 1; }
  ConstMatrixRef inputs() const { return inputs_.topRows(size()); }
  ConstMatrixRef outcomes() const { return outcomes_.topRows(size()); }

  void add(const Vector& observation, const double* action, const Vector& next, double reward);

 private:
  Matrix inputs_, outcomes_;
  Index seen_ = 0;
};

// Steps `inner`, which still logs the episodes, and samples its transitions. Both must outlive it.
class RecordingEnvironment : public Environment {
 public:
  RecordingEnvironment(Environment& inner, Transitions& sample);

  std::unique_ptr<Environment> clone() const override { return inner_.clone(); }
  bool runs_in_parallel() const override { return inner_.runs_in_parallel(); }

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;

  Environment& inner_;
  Transitions& sample_;
};

}  // namespace klrl
