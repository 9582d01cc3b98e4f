// A model tied to the real steps that it was fitted to. An imagined step may have one of those as
// its anchor, and then takes on that step's residuals, faded by the distance from it. This brings
// back noise and unmodelled events (on-policy corrections; Fröhlich et al., 2022).
#pragma once

#include <functional>

#include "klrl/dyna/world_model.hpp"

namespace klrl {

constexpr Index kNoAnchor = -1;

// Real steps, a row each. With none, a simulator is the model alone.
struct RealSteps {
  Matrix states, actions, next_states;  // n × d, n × a and n × d
  Vector rewards, terminated;
  Indices following;  // the episode's next step, or kNoAnchor
  Matrix legal;       // 1 for each legal action in `states`; no columns if all always are
};

// Rewards gain weight/√(1 + visits(s′)).
struct Bonus {
  KernelFunction visits;
  double weight;
};

// The reward for each row of states, actions and next states. Any thread may call it.
using RewardFunction = std::function<Vector(const Matrix&, const Matrix&, const Matrix&)>;

struct ImaginedSteps {
  Matrix next_states;
  Payoffs payoffs;
  Vector rewards;  // expected, with any bonus
};

class Simulator {
 public:
  // `units` (d) turn differences of states into a distance. Residuals fade over `reach` of it.
  // A `reward` takes the place of the model's rewards, which then only give slopes and a range.
  Simulator(WorldModel model, RealSteps real, Vector units, double reach, bool discrete,
            RewardFunction reward = {});

  const WorldModel& model() const { return model_; }
  const RealSteps& real() const { return real_; }
  const Vector& units() const { return units_; }
  bool discrete() const { return discrete_; }
  void require_policy(const KernelFunction& policy) const;
  void require_value(const KernelFunction& value) const;

  // The squared distance by which the model misses a real step; for none, the mean over all.
  double squared_error(Index anchor) const {
    return anchor == kNoAnchor ? mean_squared_error_ : squared_errors_[anchor];
  }

  // exp(−distance²/(2·reach²)) from each state to its anchor's: the share of the residuals it gets.
  Vector nearness(ConstMatrixRef states, const Indices& anchors) const;

  // 1 for each action that is believed legal, and at least one in each row.
  Matrix legal(ConstMatrixRef states, const Indices& anchors, const Vector& nearness) const;

  ImaginedSteps step(ConstMatrixRef states, ConstMatrixRef actions, const Indices& anchors,
                     const Vector& nearness, const Bonus* bonus) const;

  // The same without anchors.
  Matrix legal(ConstMatrixRef states) const;
  ImaginedSteps step(ConstMatrixRef states, ConstMatrixRef actions, const Bonus* bonus) const;

  // A policy's outputs within their range, or one-hot rows of the legal actions of highest score.
  Matrix actions(Matrix outputs, const Matrix& legal) const;

 private:
  WorldModel model_;
  RealSteps real_;
  Vector units_;
  double reach_;
  bool discrete_;
  RewardFunction reward_;
  Matrix state_residuals_, legal_residuals_;
  Payoffs payoff_residuals_;
  Vector squared_errors_;
  double mean_squared_error_ = 0;
};

}  // namespace klrl
