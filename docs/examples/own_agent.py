"""A new agent from klrl's parts: regress the actions of each batch's better steps."""

from dataclasses import dataclass

import numpy as np

import klrl
from klrl import parts
from klrl.agents.learner import LearnerAgent


@dataclass(frozen=True, kw_only=True)
class EliteSettings(parts.Settings, saved_as="EliteSettings"):
    batch_size: int = parts.setting(2000, least=1)  # steps
    elite_share: float = parts.setting(0.25, above=True, most=1)
    noise: float = parts.setting(0.5, above=True)


class EliteLearner(parts.Stateful, saved_as="EliteLearner"):
    _saved = parts.entries("settings", "policy", "buffer")

    def __init__(self, observed, actions, settings):
        self.settings = settings
        self.policy = parts.constant_function(klrl.RBF(), observed, np.zeros(actions))
        self.buffer = parts.Buffer(observed, 0, actions, 2 * settings.batch_size + 1000)

    @property
    def update_is_due(self):
        return self.buffer.size >= self.settings.batch_size

    def collect(self, environment, seed, segment, steps):
        sigma = np.full(len(self.policy.offset), self.settings.noise)
        explorer = parts.GaussianActor(self.policy, sigma)
        parts.collect(explorer, environment, self.buffer, seed, segment, least=1, most=1000)

    def update(self):
        batch = self.buffer
        states = batch.observations[batch.states]
        scaler = parts.unit_variance_scaler(parts.ColumnScales(states))
        # A step is good if its return beats what is usual from its state.
        returns = parts.discounted_sums(parts.believed_rewards(batch), 0.8 * batch.continues)
        usual = parts.fit_function(klrl.RBF(), scaler, states, returns[:, None], max_size=100)
        gains = returns - usual(states)[:, 0]
        elite = gains >= np.quantile(gains, 1 - self.settings.elite_share)
        policy = parts.fit_function(klrl.RBF(2.0), scaler, states[elite], batch.actions[elite], 30)
        self.policy, self.buffer = policy, batch.latest(0)
        return {"reward": batch.rewards.mean(), "elite_gain": gains[elite].mean()}

    def act(self, observations, masks, rng):
        means = self.policy(observations)
        return means if rng is None else rng.normal(means, self.settings.noise)

    def native_policy(self):
        return parts.GaussianActor(self.policy, 0 * self.policy.offset)


class EliteAgent(LearnerAgent, saved_as="EliteAgent"):
    _action_kind = "continuous"

    def __init__(self, env, *, settings=None, rng=None, **changes):
        super().__init__(env, rng=rng)
        sizes = self.interface.observations.size, len(self.interface.actions.low)
        self.learner = EliteLearner(*sizes, EliteSettings.of(settings, changes))


if __name__ == "__main__":
    env = "klrl.envs:klrl/SpringMass-v0"
    agent = EliteAgent(env, noise=5, rng=0)
    before = klrl.evaluate(agent, env, 1)
    agent.learn(30_000).save("elite.klrl")
    after = klrl.evaluate(klrl.load("elite.klrl"), env, 1)
    print(before, after, agent.history.updates["elite_gain"].round(2), sep="\n")
    assert after.mean > before.mean / 3
