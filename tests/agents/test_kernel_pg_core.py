"""KernelPG's roll-outs, critic and natural step, against dense linear algebra."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import klrl
import oracles
from klrl import _core
from klrl.kernels import kernel_from_state

STEP, TERMINAL, TRUNCATED = 0, 1, 3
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


def rows_of(table):
    states, means, noise, actions = np.split(table[:, 3:], 4, axis=1)
    kinds, rewards, returns = table[:, :3].T
    return SimpleNamespace(**locals(), steps=np.flatnonzero(kinds == STEP))


def after_next_update(agent):
    """The learner's state, and the batch that it has just learned from."""
    updates = agent._learner.state()["updates"]
    while (state := agent.learn(1)._learner.state())["updates"] == updates:
        pass
    return state, rows_of(state["recent"]["table"][slice(*state["batch_starts"][-2:])])


def features_of(dictionary, states):
    return oracles.features(kernel_from_state(dictionary["kernel"]), dictionary["points"], states)


def forward_view(batch, decay):
    """T[t, u] = decay^(u − t) for the steps u ≥ t of t's run."""
    run = np.cumsum(batch.kinds != STEP)[batch.steps]
    lag = batch.steps[None] - batch.steps[:, None]
    return np.where((run[None] == run[:, None]) & (lag >= 0), decay ** np.abs(lag), 0)


def critic_statistics(state, batch):
    """LSTD(λ)'s A and b with the anchors at time limits, and the differences φ − γφ′."""
    features = features_of(state["critic"]["dictionary"], batch.states)
    phi = np.c_[np.ones(len(features)), features]
    goes_on = batch.kinds[batch.steps + 1, None] != TERMINAL
    differences = phi[batch.steps] - GAMMA * goes_on * phi[batch.steps + 1]
    view, rewards = forward_view(batch, GAMMA * 0.8), batch.rewards[batch.steps, None]
    weighted, is_last = phi[batch.steps].T @ view, batch.kinds[batch.steps + 1] == TRUNCATED
    ends, end_view = phi[batch.kinds == TRUNCATED], view.T[is_last]
    end_values = end_view @ rewards / end_view.sum(1, keepdims=True) / (1 - GAMMA)
    system = weighted @ differences + 0.5 * ends.T @ ends
    return system, weighted @ rewards + 0.5 * ends.T @ end_values, differences


def standardised(values):
    return (values - values.mean()) / values.std()


def test_the_critic_fades_and_adds_lstd_statistics():
    agent, system, target = klrl.KernelPG(Drift(), gamma=GAMMA, rng=0), np.zeros((0, 0)), 0
    for _ in range(3):
        state, batch = after_next_update(agent)
        assert set(batch.kinds) == {STEP, TERMINAL, TRUNCATED}
        added, new_target, _ = critic_statistics(state, batch)
        grown = len(added) - len(system)
        target = new_target + (0.7 * np.pad(target, [(0, grown), (0, 0)]) if len(system) else 0)
        system = added + 0.7 * np.pad(system, (0, grown))
        np.testing.assert_allclose(state["critic"]["system"], system, atol=1e-6)
        np.testing.assert_allclose(state["critic"]["target"], target, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "ridge"), [(None, 1e-3), (3 * klrl.RBF(1.5), 1e-3), (klrl.Polynomial(1), 1e-9)]
)
def test_the_first_step_is_the_natural_gradient(kernel, ridge):
    sigma, half_range = np.array([0.9, 1.2]), np.array([1, 3])
    agent = klrl.KernelPG(Drift(), kernel=kernel, noise=sigma, gamma=GAMMA, step_size=0.4, rng=1)
    state, batch = after_next_update(agent)
    count, states, noise = len(batch.steps), batch.states[batch.steps], batch.noise[batch.steps]
    # The gradient below takes the raw samples, though many were clipped.
    assert np.mean(np.abs(batch.actions[batch.steps, 0]) == 1) > 0.2

    system, target, differences = critic_statistics(state, batch)
    penalty = 3e-7 * count * np.diag(np.arange(len(system)) > 0)
    errors = (
        batch.rewards[batch.steps] - differences @ np.linalg.solve(system + penalty, target)[:, 0]
    )
    advantages = standardised(standardised(forward_view(batch, GAMMA * 0.85) @ errors).clip(-6, 6))

    # In the coefficients α the Fisher matrix is KᵀK/n, and the RKHS norm is αᵀK_DD·α.
    points = agent.policy.points
    rows, inner = (oracles.gram(agent.kernel, X, points) for X in (states, points))
    reached = oracles.gram(agent.kernel, batch.states, points)  # they chose the dictionary
    fisher = (rows.T @ rows / count + 0.8 * reached.T @ reached / len(reached)) / 1.8
    metric = fisher + ridge * np.trace(np.linalg.solve(inner, fisher)) * inner
    direction = np.linalg.solve(metric, rows.T @ (advantages[:, None] * noise) / count)
    direction /= np.sqrt(np.mean((rows @ direction) ** 2))
    width = np.mean(sigma / half_range)
    size = 0.4 / (1 + count / 20_000) / (1 + width)
    size *= min(1, (3 + 0.05 / width) / np.abs(inner @ direction).max())

    expected = [0, 3] + size * sigma * (rows @ direction)
    np.testing.assert_allclose(agent.predict(states, deterministic=True)[0], expected, atol=1e-5)


def test_a_roll_out_records_the_policy_and_its_noise():
    agent = klrl.KernelPG(Drift(), rng=0).learn(1000)
    sigma, environment = np.array([2.0, 0]), agent.interface.connect(agent.env)
    episode = _core.roll_out(agent._learner.policy, sigma, environment, 7, 3)
    rows = rows_of(episode.state()["table"])
    policy = agent.policy
    means = policy.centre + oracles.gram(policy.kernel, rows.states, policy.points) @ (
        policy.coefficients
    )
    np.testing.assert_allclose(rows.means[:-1], means[:-1], atol=1e-9)
    raw = rows.means + sigma * rows.noise
    np.testing.assert_allclose(rows.actions[:-1], raw.clip([-1, 0], [1, 6])[:-1], atol=1e-12)
    moved = 0.9 * rows.states + 0.3 * (rows.actions - [0, 3])
    np.testing.assert_allclose(rows.states[1:], moved[:-1], atol=1e-12)
    states, returns = episode.steps()
    np.testing.assert_array_equal(states, rows.states[:-1])
    np.testing.assert_allclose(returns, rows.rewards.sum())


def test_only_episodes_of_the_starting_policy_are_reused():
    first, second = (klrl.KernelPG(Drift(), rng=seed).learn(1000) for seed in (0, 1))
    environment = first.interface.connect(first.env)
    own, foreign = (
        _core.roll_out(agent._learner.policy, agent.noise, environment, 0, 0)
        for agent in (first, second)
    )
    first._learner = first._learner.restarted(first._learner.policy)
    assert [first._learner.reuse(episode) for episode in (foreign, own)] == [False, True]
    np.testing.assert_array_equal(first.recent_states()[0], own.steps()[0])


@pytest.mark.parametrize(
    ("path", "spoil"),
    [
        (["batch_starts"], lambda starts: starts + 1),
        (["batch_starts"], lambda starts: starts * 1000),
        (["batch_starts"], lambda starts: starts[:0]),
        (["recent", "table"], lambda table: table[:-1]),
        (["recent", "table"], lambda table: table[:, :-1]),
        (["critic", "system"], lambda system: system[1:]),
        (["actor", "fisher"], lambda fisher: fisher[1:]),
        (["actor", "path"], lambda path: path[:, :1]),
        (["exploration", "sigma"], lambda sigma: 0 * sigma),
        (["actor_refresh", "spreads"], lambda spreads: spreads[:1]),
        (["action_low"], lambda low: low[:1]),
        (["max_size"], lambda size: 0),
    ],
)
def test_a_damaged_state_is_refused(path, spoil):
    state = parent = klrl.KernelPG(Drift(), rng=0).learn(600)._learner.state()
    for name in path[:-1]:
        parent = parent[name]
    parent[path[-1]] = spoil(parent[path[-1]])
    with pytest.raises(ValueError):
        _core.ActorCritic.from_state(state)
