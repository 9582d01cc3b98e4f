"""The learners' shared parts, each against a plain version of itself."""

from dataclasses import FrozenInstanceError

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import ttest_rel

import klrl
import oracles
from klrl import parts
from klrl.agents.connection import Connection
from klrl.envs.adapter import Interface
from klrl.parts import ColumnScales, Entrant, Race
from klrl.parts.paired_test import paired_lead
from klrl.parts.race import best_of
from klrl.parts.scaling import spreads


@pytest.mark.parametrize("rows", [1, 2, 19, 300, 5000])
def test_scales_of_clean_columns_are_their_moments(rows, rng):
    x = np.column_stack([rng.normal(5, 1e-3, rows), rng.uniform(-1e200, 1e200, rows)])
    scales, unit = ColumnScales(x), np.array([1, 1e200])
    assert_allclose(scales.centre, x.mean(axis=0))
    assert_allclose(scales.deviation / unit, (x / unit).std(axis=0), atol=1e-12)
    assert_array_equal([scales.low, scales.high], [x.min(axis=0), x.max(axis=0)])


@pytest.mark.parametrize("glitches", [[100], [9999, 9999, -1e30], [50, 5000, 5e5]])
def test_rare_far_values_do_not_move_the_scales(glitches, rng):
    clean = rng.uniform(-1, 1, (500, 1))
    dirty = np.insert(clean, rng.integers(500, size=len(glitches)), np.c_[glitches], axis=0)
    for name in ("centre", "deviation", "low", "high"):
        assert_allclose(getattr(ColumnScales(dirty), name), getattr(ColumnScales(clean), name))


def test_kinds_of_column(rng):
    steps = np.arange(1000.0)
    columns = {
        "constant": (np.full(1000, 0.1) * (1 + 2e-16 * (steps % 2)), 0),
        "rare flag": (5.0 * (steps == 7), 2.5),
        "clock": (1.7e9 + steps + rng.normal(0, 3, 1000), 0),
        "countdown by episodes": (-(steps // 50), 0),
        "time in the episode": (steps % 200, (steps % 200).std()),
        "transient": (0.5 ** (steps % 500), 1 / 6),
    }
    values, expected = zip(*columns.values(), strict=True)
    assert_allclose(spreads(ColumnScales(np.column_stack(values))), expected)


@pytest.mark.parametrize("metric_rows", [1, 3])
@pytest.mark.parametrize("size", [0, 1, 37])
def test_a_kernel_function_and_its_gradients(size, metric_rows, rng):
    kernel, centre, metric = (
        klrl.Matern(1.5) + klrl.Linear(),
        rng.normal(size=3),
        rng.normal(size=(metric_rows, 3)),
    )
    points, coefficients, offset = (
        rng.normal(size=(size, 3)),
        rng.normal(size=(size, 2)),
        rng.normal(size=2),
    )
    function = parts.KernelFunction(
        kernel.native, parts.Scaler(centre, metric), points, coefficients, offset
    )

    def plain(x):
        scaled = (x - centre) @ (metric if metric_rows > 1 else np.diag(metric[0]))
        return offset + (
            oracles.gram(kernel, scaled, points) @ coefficients if size else 0 * x[:, :2]
        )

    x = rng.normal(size=(9, 3))
    assert_allclose(function(x), plain(x), atol=1e-10)
    slopes = np.stack([plain(x + h) - plain(x - h) for h in 1e-6 * np.eye(3)], axis=2) / 2e-6
    assert_allclose(function.gradients(x).reshape(9, 2, 3), slopes, atol=1e-6)

    env = gymnasium.make("klrl.envs:klrl/Pendulum-v0")
    one = parts.KernelFunction(
        kernel.native, function.scaler, points, coefficients[:, :1], offset[:1]
    )
    buffer = parts.Buffer(3, 0, 1, 1000)
    parts.collect(
        parts.GaussianActor(one, np.zeros(1)), Interface(env).connect(env), buffer, 0, 0, 1, 30
    )
    assert_allclose(buffer.actions, plain(buffer.observations[buffer.states])[:, :1], atol=1e-10)


@pytest.mark.parametrize("width", [1, 7, 70])
def test_a_regression_with_weights_fading_and_new_features(width, rng):
    early, late = rng.normal(size=(30, width)), rng.normal(size=(90, width + 2))
    weights, targets = rng.random(90), rng.normal(size=(90, 3))
    regression = parts.Regression()
    regression.add(early)
    regression.add(late, weights, kept=0.5)
    regression.factorize(0.3)
    before = 0.5 * np.pad(early.T @ early, (0, 2)) + 0.3 * np.eye(width + 2)

    def plain(rows):
        weighted = late[rows].T * weights[rows]
        return np.linalg.solve(before + weighted @ late[rows], weighted @ targets[rows])

    assert_allclose(regression.fit(late, targets, weights), plain(np.arange(90)), atol=1e-9)
    left_out = [targets[i] - late[i] @ plain(np.arange(90) != i) for i in range(90)]
    assert_allclose(regression.leave_one_out_errors(late, targets, weights), left_out, atol=1e-8)


def test_a_regression_with_instruments(rng):
    features, instruments, targets = rng.normal(size=(3, 60, 20))
    regression = parts.Regression()
    regression.add_instrumented(instruments, features)
    with pytest.raises(ValueError, match="factorize"):
        regression.fit(instruments, targets)
    regression.factorize(0.1)
    expected = np.linalg.solve(instruments.T @ features + 0.1 * np.eye(20), instruments.T @ targets)
    assert_allclose(regression.fit(instruments, targets), expected, atol=1e-8)


def test_each_output_of_a_fitted_function_gets_its_own_ridge(rng):
    x = rng.uniform(-3, 3, (400, 1))
    y = np.sin(2 * x) + rng.normal(size=(400, 2)) * [0, 1]
    function = parts.fit_function(
        klrl.RBF(0.3), parts.unit_variance_scaler(ColumnScales(x)), x, y, 60
    )
    assert (np.abs(function(x) - np.sin(2 * x)).mean(axis=0) < [1e-3, 0.25]).all()


def test_relevance_goes_to_the_columns_that_matter(rng):
    x = rng.normal(size=(400, 3)) * [1e-3, 1, 1e3]
    scales, y = ColumnScales(x), np.tanh(1e3 * x[:, :1])
    function = parts.fit_function(klrl.RBF(), parts.unit_variance_scaler(scales), x, y, 100)
    relevance = parts.learned_relevance(function, x, scales, np.ones(3), power=1)
    assert relevance[0] > 1.3 > 0.8 > relevance[1:].max()
    assert np.mean(relevance**2) == pytest.approx(1)


def test_discounted_sums(rng):
    terms, decays = rng.normal(size=20), rng.random(20)
    expected = [terms[t:] @ np.cumprod([1, *decays[t:-1]]) for t in range(20)]
    assert_allclose(parts.discounted_sums(terms, decays), expected)


def randomly_played(env, steps, capacity=10**6):
    interface = Interface(env)
    size, actions = interface.observations.size, interface.actions
    zero = parts.constant_function(klrl.RBF(), size, np.zeros(actions.count or 1))
    actor = (
        parts.GreedyActor(zero, 0.5)
        if actions.count
        else parts.GaussianActor(zero, np.ones(1), 0.6)
    )
    buffer = parts.Buffer(size, actions.count, len(actions.low), capacity)
    returns = parts.collect(
        actor, Connection(interface, env).environment, buffer, 0, 0, steps, steps
    )
    return buffer, returns


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "klrl.envs:klrl/Pendulum-v0"])
def test_a_buffer_keeps_the_latest_steps_and_only_their_states(env_id):
    (short, _), (whole, returns) = (
        randomly_played(gymnasium.make(env_id), 450, n) for n in (16, 999)
    )
    assert 14 <= short.size <= 16 and short.added == whole.size == 450
    assert short.state_count == len({*short.states, *short.next_states})
    for name in ("states", "next_states"):
        ours, theirs = (b.observations[getattr(b, name)[-short.size :]] for b in (short, whole))
        assert_array_equal(ours, theirs)
    *episodes, _ = np.split(whole.rewards, np.flatnonzero(~whole.continues) + 1)
    assert_allclose([rewards.sum() for rewards in episodes[: len(returns)]], returns)
    expected = np.repeat(returns, [*map(len, episodes[: len(returns)])])
    assert_allclose(whole.episode_returns[: len(expected)], expected)


def test_gaussian_noise_has_its_deviation_and_correlation():
    noise = randomly_played(gymnasium.make("klrl.envs:klrl/Pendulum-v0"), 20_000)[0].actions[:, 0]
    assert np.abs(noise).max() > 2  # it is recorded before clipping
    assert (noise.std(), np.corrcoef(noise[1:], noise[:-1])[0, 1]) == pytest.approx(
        (1, 0.6), abs=0.03
    )


def believed(rewards, terminated=False):
    saved = randomly_played(gymnasium.make("FrozenLake-v1"), len(rewards))[0].state()
    endings = np.broadcast_to(terminated, len(rewards)).astype(np.int64)
    return parts.believed_rewards(
        parts.Buffer.from_state(saved | {"rewards": rewards, "endings": endings})
    )


def test_glitches_and_heavy_tails_are_clipped_but_penalties_that_recur_are_not(rng):
    rewards = 1 + rng.standard_cauchy(5000)
    assert believed(rewards).std() < 5 < 0.2 * rewards.std()
    rewards[::100] = rng.uniform(-600, -400, 50)
    assert_array_equal(believed(rewards)[::100], rewards[::100])
    assert np.abs(believed(np.where(np.arange(500) == 9, -1e4, 1.0))).max() < 30


def test_rare_rewards_that_are_real_are_believed(rng):
    steps = np.arange(1000)
    first_prize = 1.0 * (steps == 900)
    assert_array_equal(believed(first_prize), first_prize)
    goal = np.where(steps == 900, 100, -0.1 * rng.random(1000))
    assert_array_equal(believed(goal, steps == 900), goal)
    shaped = rng.laplace(size=1000) + 10 * rng.choice([-1, 0, 1], 1000, p=[0.02, 0.96, 0.02])
    assert_array_equal(believed(shaped), shaped)
    gamble = np.select([steps % 200 == 0, steps % 200 == 1], [50.0, -50.0], -1)
    assert_array_equal(believed(gamble), gamble)


@pytest.mark.parametrize(
    ("champion", "challenger", "winner"),
    [
        ({}, {}, "new"),
        ({0: 500, 1: 500}, {}, "old"),
        ({0: 0.1, 1: 0.1, 2: 0.1}, {3: 0.1}, "new"),
        ({0: 500, 1: 500}, {2: 499}, "old"),
        ({0: -80, 1: -120, 2: -100}, {3: -110}, "new"),
        ({0: -80, 1: -120, 2: -100}, {3: -200}, "old"),
        ({0: -80, 1: -120, 2: -100}, {3: -85, 4: -126, 5: -104}, "new"),
        ({0: -80, 1: -120, 2: -100}, {0: -85, 1: -126, 2: -104}, "old"),  # the same episodes
    ],
)
def test_a_challenger_leads_unless_it_is_clearly_worse(champion, challenger, winner):
    assert Race(Entrant("old", champion), Entrant("new", challenger)).leader().candidate == winner


@pytest.mark.parametrize(
    ("challenger", "is_complete", "winner"),
    [
        ({0: -79, 1: -118}, False, None),  # It is ahead, but has to finish.
        ({0: -78, 1: -123}, False, None),  # It trails by less than a standard error.
        ({0: -85, 1: -126}, False, "old"),
        ({0: -79, 1: -118, 2: -101}, True, "new"),
        ({0: -80, 1: -120, 2: -100}, True, "old"),  # A tie proves nothing.
        ({0: np.nan, 1: -118}, False, "old"),
    ],
)
def test_a_challenger_wins_only_a_complete_race(challenger, is_complete, winner):
    race = Race(Entrant("old", {0: -80, 1: -120, 2: -100}), Entrant("new", challenger))
    assert getattr(race.winner(1, is_complete=is_complete), "candidate", None) == winner


def test_the_paired_test_is_students(rng):
    old = 100 * rng.normal(size=12)
    new = old + 2 + rng.normal(size=12)
    lead, t = paired_lead(new, old), ttest_rel(new, old).statistic
    assert lead.is_ahead(t - 1e-6) and not lead.is_ahead(t + 1e-6)
    assert lead.is_ahead(margin=1) and not lead.is_ahead(margin=3)
    lead = paired_lead(old, new)
    assert lead.is_behind(t - 1e-6) and not lead.is_behind(t + 1e-6)
    assert lead.is_behind(margin=1) and not lead.is_behind(margin=3)


def test_the_best_entrant_is_the_latest_of_those_that_tie():
    returns = {"a": [1, 2], "b": [0, 5], "c": [3, 2], "d": [2, 2]}
    entrants = [Entrant(name, dict(enumerate(each))) for name, each in returns.items()]
    assert best_of(entrants).candidate == "c"


@pytest.mark.portable
@pytest.mark.parametrize(
    ("kind", "env", "name"),
    [
        (klrl.KernelPG, ["Pendulum-v1"], "max_size"),
        (klrl.GPDyna, ["CartPole-v1"], "max_size"),
        (klrl.GPFittedQ, ["CartPole-v1"], "max_size"),
        (klrl.GPSARSA, ["CartPole-v1"], "max_size"),
        (klrl.RKRL, ["CartPole-v1"], "n_particles"),
        (klrl.LifelongPG, [], "max_size"),
    ],
)
def test_settings_are_passed_whole_or_by_name(kind, env, name):
    settings = kind.Settings(**{name: 7})
    assert kind(*env, settings=settings).settings == kind(*env, **{name: 7.0}).settings
    assert getattr(kind(*env, settings=settings, **{name: 9}).settings, name) == 9
    with pytest.raises(FrozenInstanceError):
        setattr(settings, name, 9)
    with pytest.raises(ValueError, match=name):
        kind.Settings(**{name: 0})
    with pytest.raises(TypeError, match="no option 'typo'"):
        kind(*env, typo=1)
    with pytest.raises(TypeError, match="settings must be"):
        kind(*env, settings={name: 7})
