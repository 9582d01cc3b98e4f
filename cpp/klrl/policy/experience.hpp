// Steps taken by a Gaussian policy, in order. Each run of steps ends in a row that holds only the
// state it reached, so a step's next state is always the next row.
#pragma once

#include "klrl/support/state.hpp"

namespace klrl {

enum class RowKind {
  kStep,
  kTerminal,   // the task ended here, so the state's value is 0
  kCut,        // the run stopped here, though the episode did not end
  kTruncated,  // the episode ended here, and the state still has a value
};

// Consecutive whole runs, of n rows in all.
struct Batch {
  Matrix states;        // n × d
  Matrix means, noise;  // n × actions; the raw action was mean + σ·noise
  Matrix actions;       // n × actions, as the environment got them
  Vector rewards;
  Vector returns;  // of each step's whole episode; NaN if that has not finished
  std::vector<RowKind> kinds;
  Indices steps;  // the rows of kind kStep
};

class Experience {
 public:
  Experience(Index observation_size, Index action_size);
  explicit Experience(const State& state);
  State state() const;

  Index observation_size() const { return observation_size_; }
  Index action_size() const { return action_size_; }
  Index rows() const { return std::ssize(table_) / width(); }
  bool starts_run(Index row) const { return row == 0 || kind(row - 1) != RowKind::kStep; }
  ConstMatrixRef states() const { return table().middleCols(kState, observation_size_); }
  Batch batch(Index first, Index end) const;

  void start_run(const Vector& state);
  // Extends the last run.
  void add_step(const Vector& mean, const Vector& noise, const Vector& action, double reward,
                const Vector& next_state, RowKind next_kind);
  // Notes the return of the episode that the last `steps` steps belong to.
  void finish_episode(Index steps, double episode_return);
  void append(const Experience& other);
  void drop_front(Index count);

 private:
  // A row is: kind, reward, return, state, mean, noise, action.
  enum Column { kKind, kReward, kReturn, kState };
  Index width() const { return kState + observation_size_ + 3 * action_size_; }
  RowKind kind(Index row) const { return static_cast<RowKind>(table_[row * width() + kKind]); }
  Eigen::Map<const Matrix> table() const { return {table_.data(), rows(), width()}; }

  Index observation_size_, action_size_;
  std::vector<double> table_;
};

}  // namespace klrl
