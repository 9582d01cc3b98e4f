// The one environment interface. Built-in environments, compiled callbacks and Python's Gymnasium
// environments implement its protected half; learners use the public half, which clips actions,
// applies the time limit, refuses values that are not finite, and counts every step.
//
// A learner sees a long episode as several segments. Each ends as if truncated, and the next goes
// on from there with no reset. An episode that is short enough is one segment.
#pragma once

#include <memory>
#include <stdexcept>

#include "klrl/support/types.hpp"

namespace klrl {

// The environment broke its contract. Reaches Python as klrl.EnvError.
struct EnvError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Spaces {
  Index observation_size = 0;
  Index action_count = 0;          // of discrete actions, numbered from 0; 0 if they are continuous
  Vector action_low, action_high;  // of continuous actions
  bool has_afterstates = false;

  Index action_size() const { return action_low.size(); }
};

struct Outcome {
  double reward = 0;
  bool terminated = false;  // the task ended: nothing follows
  bool truncated = false;   // the episode was cut short: the next state still has a value

  bool done() const { return terminated || truncated; }
};

// The steps and total reward so far, of an episode or a segment.
struct Tally {
  Index steps = 0;
  double reward = 0;
};

// What happened since the log was last taken. An abandoned episode adds to `steps` only.
struct EpisodeLog {
  Index steps = 0;
  Index resets = 0, segments = 0;  // that began
  Indices ends, segment_ends;      // `steps` at the end of each finished episode, and segment
  std::vector<double> returns, segment_returns;
};

// legal[a] is 1 if discrete action a may be taken.
using ActionMask = std::vector<std::uint8_t>;

class Environment {
 public:
  virtual ~Environment() = default;

  const Spaces& spaces() const { return spaces_; }

  void reset(std::uint64_t seed);
  void begin_segment(std::uint64_t seed);  // goes on with a paused episode, or else resets
  void abandon() { running_ = paused_ = false; }
  bool running() const { return running_; }  // within a segment
  bool paused() const { return paused_; }    // between two segments of an episode
  const Tally& episode() const { return episode_; }
  const Tally& segment() const { return segment_; }

  // Stepping polls for Ctrl-C and may throw, so call it only while the learner is valid.
  Outcome step(const double* action);  // action_size() values, clipped to the bounds
  Outcome step(Index action);

  // Both describe the current state, and are overwritten by the next reset or step.
  const Vector& observation() const { return observation_; }
  const ActionMask& legal_actions() const { return legal_; }
  // As it was given: its number, or its values before they were clipped.
  const Vector& last_action() const { return last_action_; }

  // Where each action leads from `observation`, before chance or an opponent moves. Fills the rows
  // of `out` (action_count × observation_size) that it marks legal. It ignores the current state,
  // so a policy can act on any observation.
  virtual void afterstates(const double* observation, MatrixRef out, ActionMask& legal) const;

  // An independent copy for a worker.
  virtual std::unique_ptr<Environment> clone() const = 0;

  // False if copies gain nothing from threads, because stepping holds Python's lock.
  virtual bool runs_in_parallel() const { return true; }

  // Truncates episodes after this many steps; 0 for no limit.
  void set_time_limit(Index steps) { time_limit_ = steps; }
  Index time_limit() const { return time_limit_; }
  // Likewise for segments.
  void set_segment_limit(Index steps) { segment_limit_ = steps; }

  Index logged_steps() const { return log_.steps; }
  EpisodeLog take_log();

 protected:
  explicit Environment(Spaces spaces);
  Environment(const Environment&) = default;

  // Both write observation_, and legal_ if some actions are ever illegal. A discrete action
  // arrives as its number in action[0].
  virtual void start(std::uint64_t seed) = 0;
  virtual Outcome advance(const double* action) = 0;

  Vector observation_;
  ActionMask legal_;

 private:
  Outcome advance_and_log(const double* action);
  void check_state(const char* call, bool running) const;

  Spaces spaces_;
  Vector last_action_, clipped_;
  Index time_limit_ = 0, segment_limit_ = 0;
  Tally episode_, segment_;
  bool running_ = false, paused_ = false;
  EpisodeLog log_;
};

// Supplies clone() to an environment that can be copied.
template <class Derived>
class CopyableEnvironment : public Environment {
 public:
  std::unique_ptr<Environment> clone() const override {
    auto copy = std::make_unique<Derived>(static_cast<const Derived&>(*this));
    copy->take_log();
    return copy;
  }

 protected:
  using Environment::Environment;
};

// `action_size` continuous actions in [−bound, bound].
Spaces continuous_spaces(Index observation_size, Index action_size, double bound);
Spaces discrete_spaces(Index observation_size, Index action_count, bool has_afterstates = false);

}  // namespace klrl
