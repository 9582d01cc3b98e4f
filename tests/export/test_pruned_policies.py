"""A pruned file is the returned policy, and its stated error is what `predict` shows."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import klrl
from exported import open_exported
from klrl.models.memory import Tap
from random_policies import BOX, Sampled, random_policy


def actions(policy, observations):
    return policy.predict(observations, deterministic=True)[0]


def rms(changes):
    return np.sqrt(np.mean(np.square(changes), axis=0))


@pytest.fixture
def observations(rng):
    return rng.uniform(-1, 1, (800, 3))


@pytest.mark.parametrize("name", ["policy.c", "policy.onnx"])
def test_the_file_states_the_error_on_the_last_quarter(name, observations, tmp_path):
    policy = random_policy(Sampled(), size=80, slopes=True, full_metric=True)
    result = policy.export(tmp_path / name, max_size=15, observations=observations)
    assert (result.size, result.original_size, len(policy.points)) == (15, 80, 80)
    exported, held_out = open_exported(result.path), observations[600:]
    theirs = np.array([exported([0], observation)[0] for observation in held_out])
    assert_allclose(theirs, actions(result.policy, held_out), atol=1e-9)
    changes = theirs - actions(policy, held_out)
    assert result.error == pytest.approx(rms(changes).max())
    assert result.error < 0.1 * theirs.std()
    for value in (*rms(changes), *np.abs(changes).max(axis=0)):
        assert f"{value:.3g}" in result.summary
    assert result.summary in " ".join(exported.description.replace("\n *", "").split())


def test_a_tolerance_is_met_with_few_points_and_max_size_wins(observations, tmp_path):
    policy, path = random_policy(Sampled(), size=80), tmp_path / "policy.c"
    sizes = []
    for tol in (1e-12, 0.01, 0.1, 100):
        result = policy.export(path, tol=tol, observations=observations)
        changes = actions(result.policy, observations[600:]) - actions(policy, observations[600:])
        assert rms(changes).max() <= tol
        sizes.append(result.size)
    assert 80 == sizes[0] > sizes[1] > sizes[2] > sizes[3] == 0
    assert policy.export(path, max_size=sizes[2] - 1, observations=observations).error > 0.1
    capped = policy.export(path, tol=0.01, max_size=5, observations=observations)
    assert capped.size == 5 and capped.error > 0.01
    assert policy.export(path, max_size=80).policy is policy


@pytest.mark.parametrize("full_metric", [False, True])
def test_without_observations_the_policys_points_serve(full_metric, tmp_path):
    env = Sampled()
    policy = random_policy(env, size=60, full_metric=full_metric)
    points = [env.reset(seed=seed)[0] for seed in range(60)]
    result = policy.export(tmp_path / "policy.c", max_size=10)
    changes = actions(result.policy, points) - actions(policy, points)
    assert result.error == pytest.approx(rms(changes).max()) and "60 points" in result.summary


def test_an_action_in_small_units_counts_as_much(observations, tmp_path):
    policy = random_policy(Sampled(actions=spaces.Box(-np.inf, np.inf, (2,), float)), size=60)
    state, units = policy.function.state(), np.array([1, 1e-6])
    state |= {name: state[name] * units for name in ("coefficients", "offset")}
    scaled = klrl.KernelPolicy(
        type(policy.function).from_state(state), policy.interface, policy.noise, 0
    )
    first, second = (
        each.export(tmp_path / "policy.c", max_size=8, observations=observations).policy
        for each in (policy, scaled)
    )
    assert_allclose(actions(second, observations) / units, actions(first, observations), atol=1e-6)


def test_the_error_of_discrete_actions_is_the_share_of_legal_ones_changed(tmp_path, rng):
    space = spaces.Dict({"action_mask": spaces.MultiBinary(4), "x": BOX})
    policy = random_policy(Sampled(space, spaces.Discrete(4)), size=80)
    seen = [
        {"action_mask": rng.permutation([0, 1, 1, 1]), "x": rng.uniform(-1, 1, 3)}
        for _ in range(400)
    ]
    result = policy.export(tmp_path / "policy.c", max_size=6, observations=seen)
    share = np.mean(actions(result.policy, seen[300:]) != actions(policy, seen[300:]))
    assert 0 < result.error == share and f"{share:.2%}" in result.summary


def test_a_memory_is_replayed_along_the_observations(observations, tmp_path):
    taps = [Tap("action", 0, 1), Tap("change", 1, 0, 4)]
    policy, starts = random_policy(Sampled(), size=50, taps=taps), np.arange(800) % 7 == 0
    result = policy.export(
        tmp_path / "policy.c", max_size=10, observations=observations, episode_starts=starts
    )
    state, changes = None, []
    for observation, start in zip(observations, starts, strict=True):
        theirs, _ = result.policy.predict(observation, state, start, deterministic=True)
        ours, state = policy.predict(observation, state, start, deterministic=True)
        changes.append(theirs - ours)
    assert result.error == pytest.approx(rms(changes[600:]).max())


def test_a_pruned_agent_still_balances(tmp_path):
    agent = klrl.GPFittedQ("CartPole-v1", rng=0).learn(5000)
    env, seen = gymnasium.make("CartPole-v1", max_episode_steps=100), []
    watched = gymnasium.wrappers.TransformObservation(env, lambda o: seen.append(o) or o, None)
    whole = klrl.evaluate(agent, watched, 12, rng=0).mean
    result = agent.policy.export(tmp_path / "policy.c", max_size=30, observations=seen)
    assert result.original_size > 100 and result.error < 0.1
    assert klrl.evaluate(result.policy, env, 10, rng=1).mean > 0.9 * whole > 50
