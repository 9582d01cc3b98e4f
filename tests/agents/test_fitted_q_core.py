"""GPFittedQ's fit against dense GP regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
from klrl.agents.q_iteration.fit import _ACTION_VARIANCE, QFit, refit
from klrl.parts import Buffer

KERNEL = klrl.Matern(1.2)
SETTINGS = klrl.GPFittedQ.Settings(gamma=0.9, max_size=40)


def random_buffer(rng, actions, steps=150, states=90):
    """Chains through a table of states, with endings, breaks, repeats and illegal actions."""
    legal = rng.random((states, actions)) < 0.7
    legal[np.arange(states), rng.integers(actions, size=states)] = True
    following = rng.integers(states, size=steps)
    visited = np.where(rng.random(steps) < 0.9, np.roll(following, 1), rng.permutation(following))
    return {
        "action_count": actions,
        "action_size": 0,
        "capacity": steps,
        "added": steps,
        "observations": rng.uniform(-1, 1, (states, 3)) * [1e-3, 1, 1e3] + [0, 50, 0],
        "illegal": np.flatnonzero(~legal),
        "states": visited,
        "next_states": following,
        "actions": np.array([[rng.choice(np.flatnonzero(legal[s]))] for s in visited], float),
        "rewards": rng.choice([-1, -0.3, 0.5, 1], steps),
        "endings": rng.choice(3, steps, p=[0.85, 0.1, 0.05]),
        "episode_returns": np.zeros(steps),
    }


def fitted(saved, previous=None):
    sizes = saved["observations"].shape[1], saved["action_count"]
    start = previous or QFit.blank(KERNEL, *sizes)
    return refit(start, Buffer.from_state(saved), KERNEL, SETTINGS, learns_relevance=False)


def dense_fit(saved, points, noise, before=None):
    """The method of docs/fitted-q.md, with one equation for each transition."""
    x, s, r = (saved[name] for name in ("observations", "states", "rewards"))
    a, following, ended = (
        saved["actions"][:, 0].astype(int),
        saved["next_states"],
        saved["endings"] == 1,
    )
    continues = np.append((saved["endings"][:-1] == 0) & (following[:-1] == s[1:]), False)
    penalty = np.zeros((len(x), saved["action_count"]))
    penalty.flat[saved["illegal"]] = -np.inf
    gamma, alpha, v = SETTINGS.gamma, SETTINGS.gap_widening, _ACTION_VARIANCE

    z = (x - x.mean(0)) / (x.std(0) * np.sqrt(x.shape[1]))
    state_kernel = KERNEL(z, points) @ np.linalg.solve(KERNEL(points), KERNEL(points, z))
    action_kernel = 1 - v + v * np.eye(saved["action_count"])
    cross = state_kernel[:, None, s] * action_kernel[None, :, a]
    smoother = cross @ np.linalg.inv(cross[s, a] + noise * np.eye(len(r)))

    extremes = np.append(np.where(ended, r, r / (1 - gamma)), 0)
    returns = np.zeros(len(r))
    for t in reversed(range(len(r))):
        start = max(np.flatnonzero(~continues[:t]), default=-1) + 1
        rate = np.average(r[start : t + 1], weights=gamma ** np.arange(t - start, -1, -1))
        later = returns[t + 1] if continues[t] else 0 if ended[t] else rate / (1 - gamma)
        returns[t] = r[t] + gamma * later
    best, spread = returns.max(), np.ptp(returns)

    def iterate(q, prior):
        low, high = extremes.min(), max(*extremes, prior)
        for _ in range(SETTINGS.iterations):
            value = (q + penalty).max(axis=1)
            gap = np.minimum(value[s] - q[s, a], (high - low) / (1 - alpha))
            trace, value = (
                SETTINGS.trace_decay / (1 + gap / (gap.mean() or 1)),
                value.clip(low, high),
            )
            estimates = r + gamma * ~ended * value[following]
            for t in np.flatnonzero(continues)[::-1]:
                estimates[t] += gamma * trace[t + 1] * (estimates[t + 1] - value[s[t + 1]])
            q = prior + smoother @ (estimates - alpha * gap - prior)
        return q

    first = before or [np.full(penalty.shape, best)] * 2
    return (
        iterate(first[0], best + SETTINGS.optimism * spread),
        iterate(first[1], best - SETTINGS.pessimism * spread),
    )


@pytest.mark.parametrize("actions", [1, 2, 3, 7])
def test_fits_equal_dense_gp_regression(actions, rng):
    saved, before = random_buffer(rng, actions), None
    fit = QFit.blank(KERNEL, 3, actions)
    for _ in range(2):  # the second starts from the first
        noise, fit = fit.noise, fitted(saved, fit)
        expected = dense_fit(saved, fit.policy.points, noise, before)
        before = [function(saved["observations"]) for function in (fit.explorer, fit.policy)]
        assert fit.policy.size == 40
        assert_allclose(before, expected, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_a_fit_has_no_units(unit, rng):
    saved = random_buffer(rng, 3)
    x = saved["observations"]
    moved = np.column_stack([unit * (x + 7), np.full(len(x), 3.0)])
    rescaled = saved | {"observations": moved, "rewards": saved["rewards"] / unit}
    assert_allclose(fitted(rescaled).policy(moved) * unit, fitted(saved).policy(x), atol=1e-3)


def test_values_stay_bounded_when_the_prior_lies_outside_all_returns(rng):
    saved, fit = random_buffer(rng, 3) | {"rewards": np.zeros(150)}, None
    for _ in range(20):
        fit = fitted(saved, fit)
    assert (
        np.abs([fit.explorer(saved["observations"]), fit.policy(saved["observations"])]).max() < 10
    )


@pytest.mark.parametrize("entry", ["states", "next_states", "actions", "illegal"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_a_damaged_buffer_is_refused(entry, value, rng):
    saved = random_buffer(rng, 3)
    saved[entry][0] = value
    with pytest.raises(ValueError, match="unknown"):
        Buffer.from_state(saved)
