#include "klrl/fitted_q/play.hpp"

#include <algorithm>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/random.hpp"

namespace klrl {
namespace {

constexpr double kLongestRandomRun = 100;

template <class Choose>
Stint record_stint(Environment& environment, Replay& replay, const QModel& model, Index steps,
                   Choose choose) {
  model.require_sizes(environment.spaces().observation_size, environment.spaces().action_count);
  model.require_sizes(replay.dimension(), replay.action_count());
  const auto here = [&] {
    return replay.intern(environment.observation().data(), environment.legal_actions().data());
  };
  Stint stint;
  for (; stint.steps < steps && !stint.done; ++stint.steps) {
    const Index state = here(), action = choose();
    const Outcome outcome = environment.step(action);
    replay.add({state, action, here(), outcome.reward, outcome.terminated});
    stint.reward += outcome.reward;
    stint.done = outcome.done();
  }
  return stint;
}

// Uniform over the legal actions; −1 if there are none.
Index draw_from_mask(const ActionMask& legal, Random& random) {
  Index skipped = random.below(std::ranges::count(legal, 1));
  for (Index a = 0; a < std::ssize(legal); ++a) {
    if (legal[a] && skipped-- == 0) return a;
  }
  return -1;
}

}  // namespace

QActor::QActor(const QModel& model, Head head)
    : model_(model),
      head_(head),
      scratch_(model_.dimension() + padded(model_.size())),
      values_(model_.action_count()) {}

void QActor::require_spaces(const Spaces& spaces) const {
  model_.require_sizes(spaces.observation_size, spaces.action_count);
}

Index QActor::choose(const Environment& environment, Index first) {
  model_.values(environment.observation().data(), head_, scratch_.data(), values_.data());
  Index best = -1;
  for (Index i = 0; i < values_.size(); ++i) {
    const Index a = (first + i) % values_.size();
    if (environment.legal_actions()[a] && (best < 0 || values_[a] > values_[best])) best = a;
  }
  return best;
}

Stint exploit(const QModel& model, Environment& environment, Replay& replay, Index steps) {
  QActor actor(model);
  return record_stint(environment, replay, model, steps, [&] { return actor.choose(environment); });
}

Stint explore(const QModel& model, Environment& environment, Replay& replay, Index steps,
              double epsilon, std::uint64_t seed) {
  QActor actor(model, kExplorer);
  Random random(seed);
  Index held = 0;
  double run = 0;  // steps left of the random action
  return record_stint(environment, replay, model, steps, [&] {
    const ActionMask& legal = environment.legal_actions();
    const Index drawn = draw_from_mask(legal, random);
    if (run <= 0 || !legal[held]) {
      run =
          random.uniform() < epsilon ? std::min(kLongestRandomRun, 1 / (1 - random.uniform())) : 0;
      held = drawn;
    }
    return run-- > 0 ? held : actor.choose(environment, std::max<Index>(drawn, 0));
  });
}

}  // namespace klrl
