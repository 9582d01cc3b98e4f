// One round of GP fitted-Q: a new dictionary, then Bellman backups regressed on it.
#pragma once

#include "klrl/fitted_q/q_model.hpp"
#include "klrl/fitted_q/replay.hpp"

namespace klrl {

struct FitSettings {
  Kernel kernel;  // of scaled observations
  double gamma;
  Index max_size;
  bool learns_relevance;
};

// The model that follows `previous`, which gives the first values. Ctrl-C may end it anywhere.
QModel refit(const Replay& replay, const QModel& previous, const FitSettings& settings,
             std::uint64_t seed);

// Whether all steps that did not end an episode paid the same.
bool has_flat_rewards(const Replay& replay);

}  // namespace klrl
