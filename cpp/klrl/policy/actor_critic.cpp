#include "klrl/policy/actor_critic.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Schedules, in steps of progress.
constexpr double kFirstBatch = 600;
constexpr double kLeastBatch = 200;
constexpr double kGreatestBatch = 2000;
constexpr double kBatchGrowthSteps = 10000;
constexpr double kStepHalvingSteps = 20000;
constexpr double kLeastStepShare = 0.1;  // of the first step size
constexpr double kGreatestPeak = 3;      // a point's move over the typical one, for a wide σ
constexpr double kFinePeak = 0.05;       // is added to that, over σ in half ranges
constexpr double kSigmaFloor = 0.5;      // of the spread of the policy's actions
constexpr double kFloorHalvingSteps = 4000;
constexpr double kEntropyBonus = 0.06;  // on the gradient of log σ
constexpr double kBonusHalvingSteps = 60000;
constexpr Index kWarmProgress = 5000;  // credited to a policy that is given
constexpr Index kWarmHeldUpdates = 3;

// 1/(1 − γ) is a third of the longest episode, within these bounds.
constexpr double kLeastHorizon = 15;
constexpr double kGreatestHorizon = 100;

constexpr double kActorShrinkage = 5;  // of the spreads, before a dictionary is rebuilt
constexpr double kCriticShrinkage = 1.5;
constexpr Index kLeastCriticSize = 250;
constexpr Index kRecentBatches = 8;
constexpr Index kRecentRows = 6000;    // what rebuilding learns from, with the limit above
constexpr double kAdvantageClip = 6;   // in standard deviations
constexpr double kGentlePull = 0.02;   // of a mean's distance beyond the bounds
constexpr double kFirmPull = 0.3;      // of that past the margin
constexpr double kFirmPullMargin = 2;  // in units of σ

// A rebuilt dictionary leaves room for the states to come.
Index with_room(Index max_size) { return max_size - max_size / 5; }

// Far outside the bounds no sample differs from another, and the gradient would vanish.
Matrix pull_to_bounds(const Matrix& overshoot, const Vector& sigma) {
  const Matrix margin = kFirmPullMargin * sigma.transpose().replicate(overshoot.rows(), 1);
  const Matrix excess = overshoot - overshoot.cwiseMin(margin).cwiseMax(-margin);
  return -kGentlePull * overshoot - kFirmPull * excess;
}

Vector standardised(const Vector& values) {
  return (values.array() - values.mean()) / standard_deviation(values);
}

}  // namespace

ActorCritic::ActorCritic(KernelPolicy start, ActionRange range, std::optional<Vector> sigma,
                         Settings settings)
    : settings_(settings),
      range_(std::move(range)),
      actor_(std::move(start)),
      critic_(Dictionary(policy().dictionary().kernel(), policy().dictionary().dimension())),
      exploration_(range_.unit),
      actor_refresh_(policy().dictionary().dimension()),
      critic_refresh_(actor_refresh_),
      recent_(policy().dictionary().dimension(), range_.unit.size()) {
  require_consistent();
  require(!sigma || sigma->size() == range_.unit.size(), "noise needs one value for each action");
  exploration_ = Exploration(sigma ? *sigma : starting_sigma(policy(), range_));
  if ((policy().weights().array() != 0).any()) {
    progress_ = kWarmProgress;
    held_updates_ = kWarmHeldUpdates;
  }
}

ActorCritic::ActorCritic(const State& state)
    : settings_{state.flag("adapts_kernel"), state.flag("narrows_kernel"), state.real("step_size"),
                state.real("discount"), state.count("max_size")},
      range_(state.vector("action_low"), state.vector("action_high")),
      actor_(state.child("actor")),
      critic_(state.child("critic")),
      exploration_(state.child("exploration"), range_.unit.size()),
      actor_refresh_(state.child("actor_refresh"), policy().dictionary().dimension()),
      critic_refresh_(state.child("critic_refresh"), policy().dictionary().dimension()),
      recent_(state.child("recent")),
      batch_starts_(state.indices("batch_starts")),
      updates_(state.count("updates")),
      progress_(state.count("progress")),
      held_updates_(state.count("held_updates")),
      longest_episode_(state.count("longest_episode")),
      advantage_scale_(state.real("advantage_scale")) {
  require_consistent();
}

void ActorCritic::require_consistent() const {
  const Index observed = policy().dictionary().dimension(), actions = range_.unit.size();
  require(policy().centre().size() == actions && recent_.action_size() == actions &&
              critic_.dictionary().dimension() == observed &&
              recent_.observation_size() == observed,
          "the policy, the critic and the experience must be of the same spaces");
  const auto starts_run = [&](Index row) {
    return row >= 0 && row <= recent_.rows() && recent_.starts_run(row);
  };
  require(!batch_starts_.empty() && batch_starts_.front() == 0 &&
              std::ranges::is_sorted(batch_starts_) &&
              std::ranges::all_of(batch_starts_, starts_run),
          "the batches must be whole runs of the experience");
  require(settings_.max_size > 0 && settings_.max_size <= std::numeric_limits<int>::max(),
          "max_size is out of range");
}

State ActorCritic::state() const {
  return State()
      .set("adapts_kernel", settings_.adapts_kernel)
      .set("narrows_kernel", settings_.narrows_kernel)
      .set("step_size", settings_.step_size)
      .set("discount", settings_.discount)
      .set("max_size", settings_.max_size)
      .set("action_low", range_.low)
      .set("action_high", range_.high)
      .set_child("actor", actor_.state())
      .set_child("critic", critic_.state())
      .set_child("exploration", exploration_.state())
      .set_child("actor_refresh", actor_refresh_.state())
      .set_child("critic_refresh", critic_refresh_.state())
      .set_child("recent", recent_.state())
      .set("batch_starts", batch_starts_)
      .set("updates", updates_)
      .set("progress", progress_)
      .set("held_updates", held_updates_)
      .set("longest_episode", longest_episode_)
      .set("advantage_scale", advantage_scale_);
}

double ActorCritic::discount() const {
  if (settings_.discount > 0) return settings_.discount;
  return 1 - 1 / std::clamp(longest_episode_ / 3.0, kLeastHorizon, kGreatestHorizon);
}

Index ActorCritic::batch_size() const {
  const double grown = kLeastBatch * std::sqrt(1 + progress_ / kBatchGrowthSteps);
  return static_cast<Index>(updates_ == 0 ? kFirstBatch : std::min(grown, kGreatestBatch));
}

Index ActorCritic::critic_size() const {
  return std::max(kLeastCriticSize, settings_.max_size + settings_.max_size / 4);
}

void ActorCritic::learn(Environment& environment, std::uint64_t seed, Index episode, Index steps) {
  policy().require_spaces(environment.spaces());
  while (steps > 0) {
    RollOut run(environment, {seed, episode++}, recent_);
    while (!run.done()) {
      // A batch ends with an episode where it can. A long episode is cut into several.
      const Index size = batch_size();
      const Noise noise = exploration_.noise();
      do {
        run.step(policy(), noise);
      } while (!run.done() && pending_rows() <= size + size / 2);
      longest_episode_ = std::max(longest_episode_, run.steps());
      if (pending_rows() > size - size / 4) update();
      if (!run.done()) recent_.start_run(environment.observation());
    }
    steps -= run.steps();
  }
}

bool ActorCritic::reuse(const Experience& episodes) {
  require(episodes.observation_size() == recent_.observation_size() &&
              episodes.action_size() == recent_.action_size(),
          "the episodes are not of the policy's spaces");
  const Batch batch = episodes.batch(0, episodes.rows());
  const Matrix errors = policy().mean(batch.states) - batch.means;
  Index longest = 0, length = 0;
  for (Index row = 0; row < episodes.rows(); ++row) {
    length = batch.kinds[row] == RowKind::kStep ? length + 1 : 0;
    if (length > 0 && (errors.row(row).transpose().array().abs() > 1e-3 * sigma().array()).any()) {
      return false;
    }
    longest = std::max(longest, length);
  }
  longest_episode_ = std::max(longest_episode_, longest);
  recent_.append(episodes);
  return true;
}

ActorCritic ActorCritic::restarted(KernelPolicy start, std::optional<Vector> sigma,
                                   std::optional<double> step_size) const {
  Settings settings = settings_;
  settings.adapts_kernel = false;
  settings.step_size = step_size.value_or(settings.step_size);
  return {std::move(start), range_, std::move(sigma), settings};
}

void ActorCritic::update() {
  const Batch batch = recent_.batch(batch_starts_.back(), recent_.rows());
  if (batch.steps.empty()) return;
  forget_old_batches();
  refresh_dictionaries();
  const Vector values = critic_.values(critic_.observe(batch, discount(), critic_size()));
  const bool informative = is_informative(batch, range_);
  batch_starts_.push_back(recent_.rows());
  ++updates_;
  if (informative) progress_ += std::ssize(batch.steps);
  improve_policy(batch, advantages(batch, values, discount()), informative);
}

void ActorCritic::forget_old_batches() {
  while (std::ssize(batch_starts_) > kRecentBatches ||
         (batch_starts_.size() > 2 && recent_.rows() - batch_starts_[1] > kRecentRows)) {
    const Index dropped = batch_starts_[1];
    recent_.drop_front(dropped);
    batch_starts_.erase(batch_starts_.begin());
    for (Index& start : batch_starts_) start -= dropped;
  }
}

void ActorCritic::refresh_dictionaries() {
  const ConstMatrixRef states = recent_.states();
  Vector spreads = column_spreads(states);

  const bool critic_full = critic_.dictionary().size() >= critic_size();
  if (critic_refresh_.due(updates_, spreads, kCriticShrinkage, critic_full)) {
    const Index size = with_room(critic_size());
    critic_ = Critic(covering_dictionary(critic_kernel(spreads), states, Critic::kNovelty, size));
    for (std::size_t i = 1; i < batch_starts_.size(); ++i) {
      critic_.observe(recent_.batch(batch_starts_[i - 1], batch_starts_[i]), discount(), size);
    }
    critic_refresh_.done(updates_, spreads);
  }

  if (settings_.adapts_kernel && !settings_.narrows_kernel) {
    spreads = spreads.cwiseMax(actor_refresh_.spreads());
  }
  const bool actor_full = policy().dictionary().size() >= settings_.max_size;
  if (updates_ < held_updates_) {
    // A given policy also knows states that have not been visited yet, which a refit would lose.
    actor_refresh_.done(updates_, spreads);
  } else if (actor_refresh_.due(updates_, spreads, kActorShrinkage, actor_full)) {
    const Kernel kernel =
        settings_.adapts_kernel ? policy_kernel(spreads) : policy().dictionary().kernel();
    if (actor_.refit(kernel, states, sigma(), with_room(settings_.max_size))) {
      actor_refresh_.done(updates_, spreads);
    } else {
      actor_refresh_.postpone(updates_);
    }
  }
}

void ActorCritic::improve_policy(const Batch& batch, const Vector& advantage, bool informative) {
  const bool searched_in_vain = exploration_.searching() && !informative;
  const bool adapts_sigma = exploration_.observe(informative, batch.rewards.mean());
  if (searched_in_vain) return;
  Indices explored = batch.steps;
  std::erase_if(explored, [&](Index row) { return (batch.noise.row(row).array() == 0).all(); });
  if (explored.empty()) return;
  const Vector raw = advantage(explored);
  const double scale = standard_deviation(raw);
  const double magnitude = std::max(raw.cwiseAbs().maxCoeff(), batch.rewards.cwiseAbs().maxCoeff());
  if (!std::isfinite(scale) || scale <= 1e-9 * magnitude) return;
  if (informative) advantage_scale_ = scale;

  const auto rows = [&](const Matrix& x) { return Matrix(x(explored, Eigen::placeholders::all)); };
  const Matrix means = rows(batch.means), clipped = range_.clip(means);
  const Samples samples{
      rows(batch.states), rows(batch.noise), pull_to_bounds(means - clipped, sigma()),
      standardised(standardised(raw).cwiseMin(kAdvantageClip).cwiseMax(-kAdvantageClip))};
  const auto faded = [&](double first, double halving) {
    return first / (1 + progress_ / halving);
  };
  // Without news the advantages fade, and so must the steps, or a solved task would drift away.
  const double confidence = scale / std::max(scale, advantage_scale_);
  const double share = std::max(faded(1, kStepHalvingSteps), kLeastStepShare);
  // Steps in units of a σ as wide as the bounds would be too rough; a fine σ needs less care.
  const double width = sigma().cwiseQuotient(range_.widest).mean();
  const bool held = updates_ <= held_updates_;
  const double size = held ? 0 : settings_.step_size * share * confidence / (1 + width);
  const Vector slopes =
      actor_.step(samples, sigma(), {size, kGreatestPeak + kFinePeak / width}, settings_.max_size);
  if (adapts_sigma) {
    const double floor = faded(kSigmaFloor, kFloorHalvingSteps);
    exploration_.adapt(samples, slopes, floor * column_deviations(clipped),
                       faded(kEntropyBonus, kBonusHalvingSteps), range_);
  }
}

}  // namespace klrl
