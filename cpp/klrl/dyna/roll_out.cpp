#include "klrl/dyna/roll_out.hpp"

#include <algorithm>

#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kPathsPerTask = 32, kReturnsPerTask = 8;
// A block of returns stops once all its episodes are this unlikely to be still running.
constexpr double kLeastSurvival = 1e-3;

Matrix to_noisy_actions(const Simulator& simulator, Matrix outputs, const Matrix& legal,
                        const Vector& noise, Random& random) {
  for (auto row : outputs.rowwise()) {
    if (!simulator.discrete()) {
      for (Index a = 0; a < row.size(); ++a) row[a] += noise[a] * random.normal();
    } else if (random.uniform() < noise[0]) {
      for (double& score : row) score = random.uniform();
    }
  }
  return simulator.actions(std::move(outputs), legal);
}

// Whether the state has been clipped to the range of those seen, in a column that varies.
bool is_at_edge(const Simulator& simulator, const double* state) {
  const Matrix& range = simulator.model().state_range;
  for (Index j = 0; j < range.cols(); ++j) {
    if (simulator.units()[j] > 0 && (state[j] == range(0, j) || state[j] == range(1, j)))
      return true;
  }
  return false;
}

RollOut allocate_roll_out(const Simulator& simulator, Index paths, Index length) {
  const Index n = paths * length, d = simulator.model().state_size();
  const Index a = simulator.model().action_size();
  require_memory(8.0 * n * (2 * d + 3 * a + 8), "the roll-out");
  return {length,
          Matrix(n, d),
          Matrix(n, a),
          Matrix(n, a),
          Matrix(n, simulator.discrete() ? a : 0),
          Indices(n),
          Vector(n),
          {Matrix(n, d), {Vector(n), Vector(n), Vector(n)}, Vector(n)},
          Vector(n),
          Vector(n),
          {Matrix(paths, d), Indices(paths), Vector(paths)}};
}

void move_path(PathStates& current, Index i, ConstVectorRef state, Index anchor) {
  current.states.row(i) = state;
  current.anchors[i] = anchor;
  current.squared_errors[i] = 0;
}

void copy_paths(const PathStates& from, Index first, Index count, PathStates& to, Index top) {
  to.states.middleRows(top, count) = from.states.middleRows(first, count);
  std::copy_n(from.anchors.begin() + first, count, to.anchors.begin() + top);
  to.squared_errors.segment(top, count) = from.squared_errors.segment(first, count);
}

}  // namespace

RollOut roll_out(const Simulator& simulator, const KernelFunction& policy, const Starts& starts,
                 const RollOutOptions& options, const Bonus* bonus, const RollOut* earlier) {
  const RealSteps& real = simulator.real();
  const Index paths = options.paths, length = options.length, d = policy.dimension();
  simulator.require_policy(policy);
  require(starts.states.rows() > 0 && starts.states.cols() == d &&
              std::ssize(starts.anchors) == starts.states.rows(),
          "there must be a state to start from, and an anchor for each");
  for (const Index t : starts.anchors)
    require(t >= kNoAnchor && t < real.states.rows(), "there is no step ", t);
  require(paths > 0 && length > 0, "a roll-out needs a path and a step");
  require(options.noise.size() == (simulator.discrete() ? 1 : policy.outputs()),
          "noise must hold a value for each continuous action, or one for discrete actions");
  require(!earlier || (earlier->ends.states.rows() == paths && earlier->ends.states.cols() == d &&
                       std::ranges::max(earlier->ends.anchors) < real.states.rows()),
          "the earlier roll-out had other paths, or another model");

  RollOut out = allocate_roll_out(simulator, paths, length);
  const auto run_block = [&](Index task) {
    const Index first = task * kPathsPerTask, count = std::min(kPathsPerTask, paths - first);
    Random random(derive_seed(options.seed, task));
    PathStates current{Matrix(count, d), Indices(count), Vector(count)};
    const auto restart = [&](Index i) {
      const Index start = random.below(starts.states.rows());
      move_path(current, i, starts.states.row(start), starts.anchors[start]);
    };
    if (earlier) copy_paths(earlier->ends, first, count, current, 0);
    for (Index i = 0; i < count && !earlier; ++i) restart(i);

    for (Index t = 0; t < length; ++t) {
      const Vector nearness = simulator.nearness(current.states, current.anchors);
      const Matrix outputs = policy.values(current.states);
      const Matrix legal = simulator.legal(current.states, current.anchors, nearness);
      const Matrix actions = to_noisy_actions(simulator, outputs, legal, options.noise, random);
      const ImaginedSteps steps =
          simulator.step(current.states, actions, current.anchors, nearness, bonus);

      const auto rows = Eigen::seqN(first * length + t, count, length);
      const auto all = Eigen::placeholders::all;
      out.states(rows, all) = current.states;
      out.outputs(rows, all) = outputs;
      out.actions(rows, all) = actions;
      if (simulator.discrete()) out.legal(rows, all) = legal;
      out.nearness(rows) = nearness;
      out.steps.next_states(rows, all) = steps.next_states;
      out.steps.rewards(rows) = steps.rewards;
      for (const auto part : {&Payoffs::reward, &Payoffs::ending, &Payoffs::ending_reward}) {
        (out.steps.payoffs.*part)(rows) = steps.payoffs.*part;
      }

      for (Index i = 0; i < count; ++i) {
        const Index row = rows[i], anchor = out.anchors[row] = current.anchors[i];
        const Index following = anchor == kNoAnchor ? kNoAnchor : real.following[anchor];
        current.squared_errors[i] += simulator.squared_error(anchor);
        // A path leaves the model when its errors reach the tolerance, or its episode ends.
        const bool leaves_model =
            current.squared_errors[i] >= options.tolerance * options.tolerance ||
            random.uniform() < steps.payoffs.ending[i];
        const bool restarts =
            (leaves_model && following == kNoAnchor) || random.uniform() < options.restart_chance;
        out.continues[row] = !leaves_model && !restarts;
        out.rejoins[row] = leaves_model && !restarts;
        if (restarts) {
          restart(i);
        } else if (leaves_model) {
          move_path(current, i, real.states.row(following), following);
        } else {
          current.states.row(i) = steps.next_states.row(i);
          current.anchors[i] = following;
        }
      }
    }
    for (Index p = first + 1; p <= first + count; ++p) {
      out.continues[p * length - 1] = out.rejoins[p * length - 1] = 0;
    }
    copy_paths(current, 0, count, out.ends, first);
  };
  parallel_for(ceil_div(paths, kPathsPerTask), simulator.model().work_per_step() * out.size(),
               run_block, Interrupt::kPoll);
  return out;
}

Vector imagined_returns(const Simulator& simulator, const KernelFunction& policy,
                        ConstMatrixRef starts, Index length, double edge_cost) {
  simulator.require_policy(policy);
  const Index paths = starts.rows();
  Vector returns = Vector::Zero(paths);
  const auto run_block = [&](Index task) {
    const Index first = task * kReturnsPerTask, count = std::min(kReturnsPerTask, paths - first);
    Matrix states = starts.middleRows(first, count);
    Vector survival = Vector::Ones(count);
    for (Index t = 0; t < length && survival.maxCoeff() > kLeastSurvival; ++t) {
      const Matrix actions = simulator.actions(policy.values(states), simulator.legal(states));
      ImaginedSteps steps = simulator.step(states, actions, nullptr);
      for (Index i = 0; i < count; ++i) {
        if (is_at_edge(simulator, steps.next_states.row(i).data())) steps.rewards[i] -= edge_cost;
      }
      returns.segment(first, count) += survival.cwiseProduct(steps.rewards);
      survival.array() *= 1 - steps.payoffs.ending.array();
      states = std::move(steps.next_states);
    }
  };
  parallel_for(ceil_div(paths, kReturnsPerTask), simulator.model().work_per_step() * paths * length,
               run_block, Interrupt::kPoll);
  return returns;
}

}  // namespace klrl
