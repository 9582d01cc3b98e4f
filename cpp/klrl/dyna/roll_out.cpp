#include "klrl/dyna/roll_out.hpp"

#include <algorithm>
#include <limits>

#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kPathsPerTask = 32, kReturnsPerTask = 8;
constexpr double kLeastSurvival = 1e-3;

// One-hot rows of the legal actions of highest score.
Matrix best_legal(const Matrix& scores, const Matrix& legal) {
  Matrix actions = Matrix::Zero(scores.rows(), scores.cols());
  for (Index i = 0, best; i < scores.rows(); ++i) {
    (legal.row(i).array() > 0)
        .select(scores.row(i), -std::numeric_limits<double>::infinity())
        .maxCoeff(&best);
    actions(i, best) = 1;
  }
  return actions;
}

Matrix without_noise(const Simulator& simulator, Matrix outputs, const Matrix& legal) {
  if (simulator.discrete()) return best_legal(outputs, legal);
  clip_rows(outputs, simulator.model().action_range);
  return outputs;
}

Matrix with_noise(const Simulator& simulator, Matrix outputs, const Matrix& legal,
                  const Vector& noise, Random& random) {
  for (auto row : outputs.rowwise()) {
    if (!simulator.discrete()) {
      for (Index a = 0; a < row.size(); ++a) row[a] += noise[a] * random.normal();
    } else if (random.uniform() < noise[0]) {
      for (double& score : row) score = random.uniform();
    }
  }
  return without_noise(simulator, std::move(outputs), legal);
}

bool is_at_edge(const Simulator& simulator, const double* state) {
  const Matrix& range = simulator.model().state_range;
  for (Index j = 0; j < range.cols(); ++j) {
    if (simulator.units()[j] > 0 && (state[j] == range(0, j) || state[j] == range(1, j)))
      return true;
  }
  return false;
}

RollOut blank_roll_out(const Simulator& simulator, Index paths, Index length) {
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

void place(Walkers& walkers, Index i, const RealSteps& real, Index step) {
  walkers.states.row(i) = real.states.row(step);
  walkers.anchors[i] = step;
  walkers.squared_errors[i] = 0;
}

void copy_walkers(const Walkers& from, Index first, Index count, Walkers& to, Index top) {
  to.states.middleRows(top, count) = from.states.middleRows(first, count);
  std::copy_n(from.anchors.begin() + first, count, to.anchors.begin() + top);
  to.squared_errors.segment(top, count) = from.squared_errors.segment(first, count);
}

}  // namespace

RollOut roll_out(const Simulator& simulator, const KernelFunction& policy, const Indices& starts,
                 const RollOutOptions& options, const Bonus* bonus, const RollOut* earlier) {
  const RealSteps& real = simulator.real();
  const Index paths = options.paths, length = options.length, d = policy.dimension();
  simulator.require_policy(policy);
  simulator.require_steps(starts);
  require(paths > 0 && length > 0, "a roll-out needs a path and a step");
  require(options.noise.size() == (simulator.discrete() ? 1 : policy.outputs()),
          "noise must hold a value for each continuous action, or one for discrete actions");
  require(!earlier || (earlier->ends.states.rows() == paths && earlier->ends.states.cols() == d &&
                       std::ranges::max(earlier->ends.anchors) < real.states.rows()),
          "the earlier roll-out had other paths, or another model");

  RollOut out = blank_roll_out(simulator, paths, length);
  const auto walk_block = [&](Index task) {
    const Index first = task * kPathsPerTask, count = std::min(kPathsPerTask, paths - first);
    Random random(derive_seed(options.seed, task));
    const auto draw_start = [&] { return starts[random.below(std::ssize(starts))]; };
    Walkers walkers{Matrix(count, d), Indices(count), Vector(count)};
    if (earlier) copy_walkers(earlier->ends, first, count, walkers, 0);
    for (Index i = 0; i < count && !earlier; ++i) place(walkers, i, real, draw_start());

    for (Index t = 0; t < length; ++t) {
      const Vector nearness = simulator.nearness(walkers.states, walkers.anchors);
      const Matrix outputs = policy.values(walkers.states);
      const Matrix legal = simulator.legal(walkers.states, walkers.anchors, nearness);
      const Matrix actions = with_noise(simulator, outputs, legal, options.noise, random);
      const ImaginedSteps steps =
          simulator.step(walkers.states, actions, walkers.anchors, nearness, bonus);

      const auto rows = Eigen::seqN(first * length + t, count, length);
      const auto all = Eigen::placeholders::all;
      out.states(rows, all) = walkers.states;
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
        const Index row = rows[i], anchor = out.anchors[row] = walkers.anchors[i];
        const Index following = anchor == kNoAnchor ? kNoAnchor : real.following[anchor];
        walkers.squared_errors[i] += simulator.squared_error(anchor);
        const bool stops = walkers.squared_errors[i] >= options.tolerance * options.tolerance ||
                           random.uniform() < steps.payoffs.ending[i];
        const bool restarts =
            (stops && following == kNoAnchor) || random.uniform() < options.restart_chance;
        out.continues[row] = !stops && !restarts;
        out.rejoins[row] = stops && !restarts;
        if (stops || restarts) {
          place(walkers, i, real, restarts ? draw_start() : following);
        } else {
          walkers.states.row(i) = steps.next_states.row(i);
          walkers.anchors[i] = following;
        }
      }
    }
    for (Index p = first + 1; p <= first + count; ++p) {
      out.continues[p * length - 1] = out.rejoins[p * length - 1] = 0;
    }
    copy_walkers(walkers, 0, count, out.ends, first);
  };
  parallel_for(ceil_div(paths, kPathsPerTask), simulator.model().work_per_step() * out.size(),
               walk_block, Interrupt::kPoll);
  return out;
}

Vector imagined_returns(const Simulator& simulator, const KernelFunction& policy,
                        const Indices& starts, Index length, double edge_cost, bool relived) {
  const RealSteps& real = simulator.real();
  simulator.require_policy(policy);
  simulator.require_steps(starts);
  const Index paths = std::ssize(starts);
  Vector returns = Vector::Zero(paths);
  const auto walk_block = [&](Index task) {
    const Index first = task * kReturnsPerTask, count = std::min(kReturnsPerTask, paths - first);
    const Indices own(starts.begin() + first, starts.begin() + first + count);
    Indices anchors = relived ? own : Indices(count, kNoAnchor);
    const Vector nearness = Vector::Constant(count, relived);
    Matrix states = real.states(own, Eigen::placeholders::all);
    Vector survival = Vector::Ones(count);
    for (Index t = 0; t < length && survival.maxCoeff() > kLeastSurvival; ++t) {
      const Matrix legal = simulator.legal(states, anchors, nearness);
      const Matrix actions = without_noise(simulator, policy.values(states), legal);
      ImaginedSteps steps = simulator.step(states, actions, anchors, nearness, nullptr);
      for (Index i = 0; i < count; ++i) {
        if (is_at_edge(simulator, steps.next_states.row(i).data())) steps.rewards[i] -= edge_cost;
      }
      returns.segment(first, count) += survival.cwiseProduct(steps.rewards);
      survival.array() *= 1 - steps.payoffs.ending.array();
      states = std::move(steps.next_states);
      for (Index i = 0; i < count; ++i) {
        if (anchors[i] == kNoAnchor) continue;
        const Index following = real.following[anchors[i]];
        if (following == kNoAnchor && !real.terminated[anchors[i]]) survival[i] = 0;
        anchors[i] = following;
      }
    }
  };
  parallel_for(ceil_div(paths, kReturnsPerTask), simulator.model().work_per_step() * paths * length,
               walk_block, Interrupt::kPoll);
  return returns;
}

}  // namespace klrl
