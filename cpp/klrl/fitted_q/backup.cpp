#include "klrl/fitted_q/backup.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace klrl {
namespace {

constexpr double kTraceDecay = 0.7;   // λ
constexpr double kGapWidening = 0.5;  // α
constexpr Index kRateWindow = 100;    // steps that set an unfinished episode's rate
constexpr double kNoValue = -std::numeric_limits<double>::infinity();

double latest_reward_rate(const Replay& replay, Index last) {
  double total = replay.transitions()[last].reward;
  Index first = last;
  while (first > 0 && last - first < kRateWindow && replay.continues(first - 1)) {
    total += replay.transitions()[--first].reward;
  }
  return total / (last - first + 1);
}

}  // namespace

Visits::Visits(const Replay& replay) : first(replay.state_count() + 1), pair(replay.size()) {
  const auto key = [&](Index t) {
    return std::pair(replay.transitions()[t].state, replay.transitions()[t].action);
  };
  Indices order(replay.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, key);
  for (Index i = 0; i < replay.size(); ++i) {
    if (i == 0 || key(order[i]) != key(order[i - 1])) {
      ++first[key(order[i]).first + 1];
      action.push_back(key(order[i]).second);
      count.push_back(0);
    }
    ++count.back();
    pair[order[i]] = size() - 1;
  }
  std::partial_sum(first.begin(), first.end(), first.begin());
}

ReplayValues::ReplayValues(const Replay& replay, const Visits& visits, double value)
    : best(Vector::Constant(replay.state_count(), value)),
      taken(Vector::Constant(visits.size(), value)) {}

void ReplayValues::set(const Replay& replay, const Visits& visits, Index state, const double* q) {
  double value = kNoValue;
  for (Index a = 0; a < replay.action_count(); ++a) {
    if (replay.legal(state)[a]) value = std::max(value, q[a]);
  }
  // An episode's last mask may be empty.
  best[state] = value > kNoValue ? value : *std::max_element(q, q + replay.action_count());
  for (Index p = visits.first[state]; p < visits.first[state + 1]; ++p) {
    taken[p] = q[visits.action[p]];
  }
}

ValueRange observed_returns(const Replay& replay, double gamma) {
  ValueRange range{-kNoValue, kNoValue};
  double later = 0;
  for (Index t = replay.size() - 1; t >= 0; --t) {
    const Transition& step = replay.transitions()[t];
    if (!replay.continues(t)) {
      later = step.terminated ? 0 : latest_reward_rate(replay, t) / (1 - gamma);
    }
    later = step.reward + gamma * later;
    range = {std::min(range.low, later), std::max(range.high, later)};
  }
  return range;
}

ValueRange possible_returns(const Replay& replay, double gamma) {
  ValueRange range{0, 0};
  for (const Transition& step : replay.transitions()) {
    const double extreme = step.terminated ? step.reward : step.reward / (1 - gamma);
    range = {std::min(range.low, extreme), std::max(range.high, extreme)};
  }
  return range;
}

Vector backup(const Replay& replay, const Visits& visits, const ReplayValues& values, double gamma,
              ValueRange bounds) {
  const auto value_of = [&](Index state) {
    return std::clamp(values.best[state], bounds.low, bounds.high);
  };
  const double widest_gap = (bounds.high - bounds.low) / (1 - kGapWidening);
  const auto gap_at = [&](Index t) {
    const double gap = values.best[replay.transitions()[t].state] - values.taken[visits.pair[t]];
    return std::min(gap, widest_gap);
  };
  double mean_gap = 0;
  for (Index t = 0; t < replay.size(); ++t) mean_gap += gap_at(t) / replay.size();

  Vector targets(replay.size());
  double carried = 0;  // c′·(G′ − V(s′))
  for (Index t = replay.size() - 1; t >= 0; --t) {
    const Transition& step = replay.transitions()[t];
    double next = step.terminated ? 0 : value_of(step.next);
    if (replay.continues(t)) next += carried;
    const double estimate = step.reward + gamma * next, gap = gap_at(t);
    const double trace = gap > 0 ? kTraceDecay * mean_gap / (mean_gap + gap) : kTraceDecay;
    carried = trace * (estimate - value_of(step.state));
    targets[t] = estimate - kGapWidening * gap;
  }
  return targets;
}

}  // namespace klrl
