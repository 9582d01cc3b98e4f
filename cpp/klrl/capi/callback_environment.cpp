#include "klrl/capi/callback_environment.hpp"

#include <limits>
#include <string>

#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Outputs start as this, so that one the callback forgets to write is reported.
constexpr double kUnwritten = std::numeric_limits<double>::quiet_NaN();

void require_callback_status(int status, const char* name, bool may_end = false) {
  if (status == CallbackEnvironment::kRunning ||
      (may_end &&
       (status == CallbackEnvironment::kTerminated || status == CallbackEnvironment::kTruncated))) {
    return;
  }
  throw EnvError(std::string("the environment's ") + name + " returned " + std::to_string(status) +
                 ", not RUNNING" + (may_end ? ", TERMINATED or TRUNCATED" : "") +
                 (status == 0 ? "; a compiled function returns 0 when it raises" : ""));
}

void normalize_mask(ActionMask& legal) {
  for (auto& entry : legal) entry = entry != 0;
}

}  // namespace

CallbackEnvironment::CallbackEnvironment(Callbacks callbacks, Spaces spaces, Vector parameters,
                                         Index state_size, Index random_size)
    : CopyableEnvironment(std::move(spaces)),
      callbacks_(std::move(callbacks)),
      parameters_(std::move(parameters)) {
  require(callbacks_.reset && callbacks_.step, "an environment needs reset and step");
  require(this->spaces().action_count > 0 || !(callbacks_.legal_actions || callbacks_.afterstates),
          "legal_actions and afterstates need Discrete actions");
  require(state_size >= 0 && random_size >= 0, "state_size and random_size must not be negative");
  require_memory(8.0 * state_size + 8.0 * random_size, "the environment's state");
  state_.resize(state_size);
  uniforms_.resize(random_size);
}

void CallbackEnvironment::prepare_call() {
  for (double& value : uniforms_) value = random_.uniform();
  for (double& value : observation_) value = kUnwritten;
}

void CallbackEnvironment::find_legal_actions() {
  if (!callbacks_.legal_actions) return;
  legal_.assign(legal_.size(), 1);
  require_callback_status(
      callbacks_.legal_actions(parameters_.data(), state_.data(), legal_.data()), "legal_actions");
  normalize_mask(legal_);
}

void CallbackEnvironment::start(std::uint64_t seed) {
  random_ = Random(seed);
  state_.setZero();
  prepare_call();
  require_callback_status(
      callbacks_.reset(parameters_.data(), uniforms_.data(), state_.data(), observation_.data()),
      "reset");
  find_legal_actions();
}

Outcome CallbackEnvironment::advance(const double* action) {
  prepare_call();
  double reward = kUnwritten;
  const int status = callbacks_.step(parameters_.data(), uniforms_.data(), action, state_.data(),
                                     observation_.data(), &reward);
  require_callback_status(status, "step", true);
  find_legal_actions();
  return {reward, status == kTerminated, status == kTruncated};
}

void CallbackEnvironment::afterstates(const double* observation, MatrixRef out,
                                      ActionMask& legal) const {
  if (!callbacks_.afterstates) return Environment::afterstates(observation, out, legal);
  thread_local Matrix states;  // contiguous, which `out` need not be
  states.setConstant(spaces().action_count, spaces().observation_size, kUnwritten);
  legal.assign(spaces().action_count, 1);
  require_callback_status(
      callbacks_.afterstates(parameters_.data(), observation, states.data(), legal.data()),
      "afterstates");
  normalize_mask(legal);
  for (Index action = 0; action < states.rows(); ++action) {
    if (!legal[action]) continue;
    if (!states.row(action).allFinite()) {
      throw EnvError("the environment returned an afterstate with NaN or infinity");
    }
    out.row(action) = states.row(action);
  }
}

}  // namespace klrl
