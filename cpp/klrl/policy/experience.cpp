#include "klrl/policy/experience.hpp"

#include <algorithm>
#include <limits>

#include "klrl/support/require.hpp"

namespace klrl {

Experience::Experience(Index observation_size, Index action_size)
    : observation_size_(observation_size), action_size_(action_size) {
  require(observation_size > 0 && action_size > 0 &&
              std::max(observation_size, action_size) <= std::numeric_limits<int>::max(),
          "experience needs observations and continuous actions");
}

Experience::Experience(const State& state)
    : Experience(state.count("observation_size"), state.count("action_size")) {
  const Matrix& saved = state.matrix("table", State::kAnySize, width());
  const auto kinds = saved.col(kKind).array();
  require((kinds == 0 || kinds == 1 || kinds == 2 || kinds == 3).all() &&
              (saved.rows() == 0 || kinds[saved.rows() - 1] != 0) &&
              saved.col(kReward).allFinite() && saved.rightCols(width() - kState).allFinite(),
          "the experience is not a list of whole runs");
  table_.assign(saved.data(), saved.data() + saved.size());
}

State Experience::state() const {
  return State()
      .set("observation_size", observation_size_)
      .set("action_size", action_size_)
      .set("table", Matrix(table()));
}

Batch Experience::batch(Index first, Index end) const {
  const auto all = table();
  const auto part = all.middleRows(first, end - first);
  const auto action_columns = [&](Index group) {
    return part.middleCols(kState + observation_size_ + group * action_size_, action_size_);
  };
  Batch out{part.middleCols(kState, observation_size_),
            action_columns(0),
            action_columns(1),
            action_columns(2),
            part.col(kReward),
            part.col(kReturn),
            {},
            {}};
  for (Index row = first; row < end; ++row) {
    out.kinds.push_back(kind(row));
    if (kind(row) == RowKind::kStep) out.steps.push_back(row - first);
  }
  return out;
}

void Experience::start_run(const Vector& state) {
  table_.resize(table_.size() + width());
  double* const row = &table_[table_.size() - width()];
  row[kKind] = static_cast<double>(RowKind::kCut);
  row[kReturn] = std::numeric_limits<double>::quiet_NaN();
  std::ranges::copy(state, row + kState);
}

void Experience::add_step(const Vector& mean, const Vector& noise, const Vector& action,
                          double reward, const Vector& next_state, RowKind next_kind) {
  start_run(next_state);
  double *const next = &table_[table_.size() - width()], *const row = next - width();
  next[kKind] = static_cast<double>(next_kind);
  row[kKind] = static_cast<double>(RowKind::kStep);
  row[kReward] = reward;
  double* out = row + kState + observation_size_;
  for (const Vector* part : {&mean, &noise, &action}) out = std::ranges::copy(*part, out).out;
}

void Experience::finish_episode(Index steps, double episode_return) {
  for (Index row = rows() - 1; row >= 0 && steps > 0; --row) {
    if (kind(row) != RowKind::kStep) continue;
    table_[row * width() + kReturn] = episode_return;
    --steps;
  }
}

void Experience::append(const Experience& other) {
  table_.insert(table_.end(), other.table_.begin(), other.table_.end());
}

void Experience::drop_front(Index count) {
  table_.erase(table_.begin(), table_.begin() + count * width());
}

}  // namespace klrl
