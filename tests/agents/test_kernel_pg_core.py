"""KernelPG's critic, natural step and race, against dense linear algebra and plain cases."""

import copy

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
import oracles
from klrl import parts
from klrl.agents.actor_critic import actor, critic
from klrl.agents.actor_critic.race import SCORE_WINDOW, TrainingRace
from klrl.kernels import kernel_from_state

GAMMA = 0.9


class Drift(gymnasium.Env):
    """Two actions push a point. Some episodes terminate, and the others are truncated."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Box(np.array([-1.0, 0]), np.array([1.0, 6]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.normal(size=2), 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = 0.9 * self.x + 0.3 * (action - [0, 3]), self.steps + 1
        return self.x, -np.abs(self.x - 0.5).sum(), self.x[1] > 1.8, self.steps == 20, {}


def next_update(agent):
    """The batch that the learner's next update learns from, and its winsorized rewards."""
    learner, count = agent.learner, len(agent.history.updates.get("timestep", ()))
    start = learner.batch_start
    agent.learn(10**6, lambda _: len(agent.history.updates.get("timestep", ())) == count)
    batch = learner.buffer.latest(learner.batch_start - start)
    return batch, parts.believed_rewards(learner.buffer, batch.size)


def forward_view(batch, decay):
    """T[t, u] = decay^(u − t) for the steps u ≥ t of t's episode."""
    episode, step = np.cumsum(np.append(0, ~batch.continues[:-1])), np.arange(batch.size)
    lag = step[None] - step[:, None]
    return np.where((episode[None] == episode[:, None]) & (lag >= 0), decay ** np.abs(lag), 0)


def critic_statistics(learner, batch, rewards):
    """LSTD(λ)'s A and b with the anchors at time limits, the differences φ − γφ′, and the rows."""
    dictionary, settings = learner.critic.dictionary, learner.settings
    kernel = kernel_from_state(dictionary.kernel.state())
    features = oracles.features(kernel, dictionary.points, batch.observations)
    phi = np.c_[np.ones(len(features)), features]
    differences = phi[batch.states] - GAMMA * ~batch.terminated[:, None] * phi[batch.next_states]
    view = forward_view(batch, GAMMA * settings.trace_decay)
    traces, truncated = phi[batch.states].T @ view, ~batch.continues & ~batch.terminated
    ends, end_view = phi[batch.next_states[truncated]], view.T[truncated]
    end_values = end_view @ rewards / end_view.sum(1) / (1 - GAMMA)
    system = traces @ differences + settings.anchor * ends.T @ ends
    moments = traces @ rewards + settings.anchor * ends.T @ end_values
    return system, moments, differences, batch.size + len(ends)


def test_the_critic_fades_and_adds_lstd_statistics(monkeypatch):
    monkeypatch.setattr("klrl.agents.actor_critic.learner.REBUILD_GROWTH", 100)
    agent, kept = klrl.KernelPG(Drift(), gamma=GAMMA, rng=0), actor.FORGETTING
    system, moments = np.zeros((0, 0)), np.zeros(0)
    for _ in range(3):
        batch, rewards = next_update(agent)
        assert batch.terminated.any() and (~batch.continues & ~batch.terminated).any()
        added, more, *_ = critic_statistics(agent.learner, batch, rewards)
        grown = (0, len(added) - len(system))
        system, moments = added + kept * np.pad(system, grown), more + kept * np.pad(moments, grown)
        assert_allclose(agent.learner.critic.regression.state()["gram"], system, atol=1e-6)
        assert_allclose(agent.learner.critic.moments[:, 0], moments, atol=1e-6)


@pytest.mark.parametrize("kernel", [3 * klrl.RBF(1.5), klrl.Polynomial(1)], ids=str)
@pytest.mark.parametrize("greatest_move", [0.1, 100])
def test_the_first_step_is_the_natural_gradient(kernel, greatest_move):
    sigma, centre, half_range = np.array([0.9, 1.2]), np.array([0, 3]), np.array([1, 3])
    agent = klrl.KernelPG(
        Drift(), kernel=kernel, noise=sigma, gamma=GAMMA, greatest_move=greatest_move, rng=1
    )
    batch, rewards = next_update(agent)
    settings, states = agent.settings, batch.observations[batch.states]
    noise = (batch.actions - centre) / sigma
    assert np.mean(np.abs(batch.actions[:, 0]) > 1) > 0.2  # the gradient takes the raw samples

    system, moments, differences, rows = critic_statistics(agent.learner, batch, rewards)
    penalty = critic._RIDGE * rows * np.eye(len(system))
    errors = rewards - differences @ np.linalg.solve(system + penalty, moments)
    advantages = forward_view(batch, GAMMA * settings.trace_decay) @ errors

    # In the coefficients α the Fisher matrix is KᵀK, and the RKHS norm is αᵀK_DD·α.
    points = agent.policy.points
    gram, inner = (oracles.gram(kernel, X, points) for X in (states, points))
    ridge = 0 if isinstance(kernel, klrl.Polynomial) else actor._RIDGE
    metric = gram.T @ gram + ridge * np.trace(np.linalg.solve(inner, gram.T @ gram)) * inner
    direction = np.linalg.solve(
        metric, gram.T @ ((advantages - advantages.mean())[:, None] * noise)
    )
    direction /= np.sqrt(np.mean((gram @ direction) ** 2))
    allowed = greatest_move / np.mean((sigma / half_range) ** 2) ** 0.25
    size = min(
        settings.step_size * agent.learner.fade,
        allowed / np.linalg.norm(inner @ direction, axis=1).max(),
    )

    assert agent.history.updates["step_length"] == pytest.approx([size], rel=1e-4)
    expected = centre + size * sigma * (gram @ direction)
    assert_allclose(agent.policy.function(states), expected, atol=1e-4)


def test_a_fixed_kernel_takes_over_the_policy_that_was_learned():
    learner = klrl.KernelPG(Drift(), rng=0).learn(3000).learner
    moved, states = copy.deepcopy(learner), learner.buffer.observations
    moved.fix_kernel(klrl.Matern(2.0))
    assert kernel_from_state(moved.policy.kernel.state()) == klrl.Matern(2.0)
    assert (
        np.abs(moved.actor.policy(states) - learner.actor.policy(states)).mean()
        < 0.1 * learner.actor.policy(states).std()
    )


STEADY = [100, 110, 90, 100] * 2


def race_after(scores):
    race = TrainingRace("start")
    for number, score in enumerate(scores):
        race.record(number, score)
    return race


@pytest.mark.parametrize(
    ("scores", "is_behind"),
    [
        (range(12), False),
        ([*STEADY, 95, 92], False),
        ([*STEADY, 20], True),
        ([*STEADY, *range(95, 50, -2)], True),  # A slow decline counts too.
        ([*STEADY, 20, *STEADY], False),
    ],
)
def test_the_race_notices_a_learner_that_is_clearly_worse(scores, is_behind):
    race = race_after(scores)
    assert race.is_behind == is_behind
    window = np.ones(SCORE_WINDOW) / SCORE_WINDOW
    assert race.champion.score >= max(np.convolve(scores, window, "valid"))


def test_a_champion_of_an_easier_environment_gives_way():
    race = race_after([100, 101, 99, 100] * 2)
    for _ in range(60):
        race.record("learner", 50)
        if race.retest_is_due:
            race.record_retest(30)
    assert not race.is_behind
