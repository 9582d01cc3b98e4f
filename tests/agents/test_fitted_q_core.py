"""The native fit against dense GP regression, and the replay."""

import gymnasium
import numpy as np
import pytest

import klrl
from klrl import _core
from klrl.agents.contest import Contest

GAMMA = 0.9
KERNEL = klrl.Matern(1.2)


def random_replay(rng, actions, steps=150, states=90):
    """Chains through a table of states, with endings, breaks, repeats and illegal actions."""
    legal = rng.random((states, actions)) < 0.7
    legal[np.arange(states), rng.integers(actions, size=states)] = True
    following = rng.integers(states, size=steps)
    visited = np.where(rng.random(steps) < 0.9, np.roll(following, 1), rng.permutation(following))
    return {
        "action_count": actions,
        "capacity": steps,
        "added": steps,
        "observations": rng.normal(size=(states, 3)) * [1e-3, 1, 1e3] + [0, 50, 0],
        "illegal": np.flatnonzero(~legal),
        "states": visited,
        "next_states": following,
        "actions": np.array([rng.choice(np.flatnonzero(legal[state])) for state in visited]),
        "rewards": rng.normal(size=steps),
        "terminated": (rng.random(steps) < 0.1).astype(np.int64),
    }


def fitted(previous, replay, seed=0):
    return previous.refit(_core.Replay.from_state(replay), KERNEL._native, GAMMA, 40, False, seed)


def head_values(model, observations):
    """The explorer's, the cautious and the policy's values, from a saved state."""
    inputs = (observations - model["centre"]) * model["factor"]
    q = KERNEL(inputs, model["points"]) @ model["coefficients"].T + model["offsets"]
    return np.split(q, 3, axis=1)


def dense_fit(replay, points, noise, before=None):
    """docs/fitted-q.md, with one equation for each transition."""
    x, s, a, r = (replay[name] for name in ("observations", "states", "actions", "rewards"))
    following, ended, count = replay["next_states"], replay["terminated"] == 1, len(r)
    continues = np.append(~ended[:-1] & (following[:-1] == s[1:]), False)
    penalty = np.zeros((len(x), replay["action_count"]))
    penalty.flat[replay["illegal"]] = -np.inf

    z = (x - x.mean(0)) / (x.std(0) * np.sqrt(x.shape[1]))
    state_kernel = KERNEL(z, points) @ np.linalg.solve(KERNEL(points), KERNEL(points, z))
    action_kernel = 0.88 + 0.12 * np.eye(replay["action_count"])
    cross = state_kernel[:, None, s] * action_kernel[None, :, a]
    smoother = cross @ np.linalg.inv(cross[s, a] + noise * np.eye(count))

    returns = np.zeros(count + 1)
    for t in reversed(range(count)):
        start = max(np.flatnonzero(~continues[:t]), default=-1) + 1
        tail = 0 if ended[t] else r[max(start, t - 100) : t + 1].mean() / (1 - GAMMA)
        returns[t] = r[t] + GAMMA * (returns[t + 1] if continues[t] else tail)
    best, spread = returns[:-1].max(), np.ptp(returns[:-1])
    extremes = np.append(np.where(ended, r, r / (1 - GAMMA)), 0)

    def iterate(q, iterations, prior):
        low, high = extremes.min(), max(*extremes, prior)
        for _ in range(iterations):
            v = (q + penalty).max(axis=1)
            gap, v = np.minimum(v[s] - q[s, a], 2 * (high - low)), v.clip(low, high)
            trace = 0.7 / (1 + gap / (gap.mean() or 1))
            estimates = r + GAMMA * ~ended * v[following]
            for t in np.flatnonzero(continues)[::-1]:
                estimates[t] += GAMMA * trace[t + 1] * (estimates[t + 1] - v[s[t + 1]])
            q = prior + smoother @ (estimates - 0.5 * gap - prior)
        return q

    first = before or [np.full(penalty.shape, best)] * 2
    explorer = iterate(first[0], 8, max(best + 0.3 * spread, 0))
    cautious = iterate(first[1], 20, best - 0.8 * spread)
    memory = 0.5 * smoother @ (before[2] - cautious)[s, a] if before else 0
    return explorer, cautious, cautious + memory


@pytest.mark.parametrize("actions", [1, 2, 3, 7])
def test_fits_equal_dense_gp_regression(actions, rng):
    replay = random_replay(rng, actions)
    model, before = _core.QModel(KERNEL._native, 3, actions), None
    for seed in range(2):  # the second starts from the first, on other points
        noise, model = model.state()["noise"], fitted(model, replay, seed)
        expected = dense_fit(replay, model.state()["points"], noise, before)
        before = head_values(model.state(), replay["observations"])
        assert model.size == 40
        np.testing.assert_allclose(before, expected, atol=1e-3)
        np.testing.assert_allclose(model.values(replay["observations"]), before[2], atol=1e-9)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_a_fit_has_no_units(unit, rng):
    replay = random_replay(rng, 3)
    x = replay["observations"]
    moved = np.column_stack([unit * (x + 7), np.full(len(x), 3.0)])
    expected = fitted(_core.QModel(KERNEL._native, 3, 3), replay).values(x)
    rescaled = replay | {"observations": moved, "rewards": replay["rewards"] / unit}
    values = fitted(_core.QModel(KERNEL._native, 4, 3), rescaled).values(moved)
    np.testing.assert_allclose(values * unit, expected, atol=1e-3)


def test_values_stay_bounded_when_the_prior_lies_outside_all_returns(rng):
    replay = random_replay(rng, 3) | {"rewards": np.zeros(150)}
    model = _core.QModel(KERNEL._native, 3, 3)
    for seed in range(20):
        model = fitted(model, replay, seed)
    assert np.abs(head_values(model.state(), replay["observations"])).max() < 10


def test_the_replay_keeps_the_latest_steps_and_only_their_states():
    env = gymnasium.make("MountainCar-v0")
    agents = [klrl.GPFittedQ(env, rng=0, buffer_size=size) for size in (16, 1000)]
    for agent in agents:
        environment = agent.interface.connect(env)
        environment.reset(1)
        assert agent._latest.explore(environment, agent._replay, 40, 0.5, 0).steps == 40
    short, whole = (agent._replay.state() for agent in agents)
    kept = len(short["rewards"])
    assert 14 <= kept <= 16 and short["added"] == 40 and len(short["observations"]) == kept + 1
    for name in ("states", "next_states"):
        expected = whole["observations"][whole[name][-kept:]]
        np.testing.assert_array_equal(short["observations"][short[name]], expected)


@pytest.mark.parametrize("entry", ["states", "next_states", "actions", "illegal"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_damaged_replay_is_refused(entry, value, rng):
    replay = random_replay(rng, 3)
    replay[entry][0] = value
    with pytest.raises(ValueError, match="unknown"):
        _core.Replay.from_state(replay)


def test_a_model_of_other_sizes_is_refused(rng):
    with pytest.raises(ValueError, match="3 observed values and 2 actions"):
        fitted(_core.QModel(KERNEL._native, 3, 2), random_replay(rng, 3))


@pytest.mark.parametrize(
    ("champion", "challenger", "winner"),
    [
        ([500, 500], [], "old"),
        ([500, 500], [499], "old"),
        ([500, 500], [500], "new"),
        ([-80, -120, -100], [-110], "new"),
        ([-80, -120, -100], [-200], "old"),
    ],
)
def test_a_newer_policy_leads_unless_it_is_clearly_worse(champion, challenger, winner):
    contest = Contest("old")
    for score in champion:
        contest.record(score)
    contest.enter("new")
    for score in challenger:
        contest.record(score)
    assert contest.leader.model == winner
