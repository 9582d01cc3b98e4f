"""How `add_transitions` reads a log: what it accepts, mends, refuses and reports."""

import copy
import dataclasses
import pickle
import warnings
from functools import cache

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import assert_same_state
from klrl.envs.adapter import Interface, SpacesOnly
from klrl.models.logs import read_log
from process_controls import dithered_log, pi
from process_plants import make
from real_plants import log_of

pytestmark = [pytest.mark.portable, pytest.mark.filterwarnings("error::UserWarning")]

TINY = {"model_size": 20, "min_size": 20, "first_update": 60, "sweeps": 2, "rng": 0}
LAG, COLUMN, CART_POLE = make("lag"), make("wood-berry"), gymnasium.make("CartPole-v1")
NAMES = ["level", "setpoint"]
SENTINEL, RESTART = "with a sentinel in place of a reading", "leading into another episode"
either_frame = pytest.mark.parametrize(
    "frame",
    [
        lambda rows, names: pd.DataFrame(rows, columns=names),
        lambda rows, names: pl.DataFrame(rows, schema=names, orient="row"),
    ],
    ids=["pandas", "polars"],
)


class Stateless:
    def __init__(self, function):
        self.function = function

    def __call__(self, observation):
        return self.function(observation)

    def reset(self):
        pass


def agent_for(env):
    return klrl.GPDyna.from_spaces(env.observation_space, env.action_space, **TINY)


def read(env, log, earlier=None):
    return read_log(Interface(env), *log, *[None] * (6 - len(log)), earlier)


def assert_same_steps(first, second):
    for one, other in zip(first, second, strict=True):
        assert_array_equal(one, other)


@cache
def _pi_log(name, steps):
    env, controller, rng = make(name), pi(name, 0.5), np.random.default_rng(0)
    dithered = Stateless(
        lambda seen: np.clip(controller(seen) + rng.normal(0, 0.1 * env.half), env.low, env.high)
    )
    dithered.reset = controller.reset
    return log_of(dithered, env, steps, 0)


def pi_log(steps=1000, name="lag"):
    """A dithered PI's episodes of 200 steps, in arrays that a test may change."""
    return copy.deepcopy(_pi_log(name, steps))


def random_log(env, steps, seed=0):
    env.action_space.seed(seed)
    return log_of(Stateless(lambda _: env.action_space.sample()), env, steps, 1000 * seed)


def series_log(readings):
    """One episode in which those are the observations."""
    steps = len(readings) - 1
    return [readings[:-1], np.zeros(steps), np.zeros(steps), readings[1:]]


def read_series(readings, low=-np.inf, high=np.inf):
    env = SpacesOnly(Box(low, high, readings.shape[1:], np.float64), Box(-1, 1))
    return read(env, series_log(readings))[1]


def as_row(value):
    if isinstance(value, dict):
        value = tuple(value.values())
    return np.hstack(value if isinstance(value, tuple) else [value])


def shifted(log):
    """Each next observation is the following row's, as `shift(-1)` on a table gives."""
    return [*log[:3], np.concatenate([log[0][1:], log[3][-1:]]), *log[4:]]


# Forms of input


def test_data_frames_give_the_same_agent_as_arrays():
    arrays = pi_log(150)
    frames = [pd.DataFrame(c) if c.ndim == 2 else pd.Series(c) for c in arrays]
    lists = [column.squeeze().tolist() for column in arrays]
    first, *others = (agent_for(LAG).add_transitions(*x) for x in (arrays, frames, lists))
    for other in others:
        assert_same_state(other, first)
    polars = [pl.DataFrame(c) if c.ndim == 2 else pl.Series(c) for c in arrays]
    assert_same_steps(read(LAG, polars)[0], read(LAG, arrays)[0])


@either_frame
@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        MultiDiscrete([2, 3], start=[1, 0]),
        MultiBinary(2),
        Tuple([Discrete(2), Box(0, 1, (2,)), Discrete(4)]),
        Dict(a=Box(0, 1, (1,)), b=Box(0, 1, ()), c=Discrete(3)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_space_is_read_from_its_own_values_an_array_or_a_frame(space, frame):
    space.seed(0)
    values = [space.sample() for _ in range(13)]
    table = np.array([as_row(value) for value in values])
    names = list("abcd")[: table.shape[1]]
    forms = [values, table, frame(table, names)]
    if isinstance(space, Dict):
        forms += [tuple(values), frame(table[:, ::-1], names[::-1])]
    flat = np.array([spaces.flatten(space, value) for value in values])
    for form in forms:
        log, _ = read(SpacesOnly(space, Box(-1, 1)), series_log(form))
        assert_array_equal(log.observations, flat[:-1])
        assert_array_equal(log.next_observations, flat[1:])


def test_nested_spaces_are_read_from_batches_and_from_cells_that_hold_arrays():
    space = Dict(
        arm=Tuple([Discrete(2), Box(0, 1, (2, 2))]),
        mode=spaces.OneOf([Discrete(2), Box(0, 1, (2,))]),
        place=Box(0, 1, (3,)),
        seed=0,
    )
    values = [space.sample() for _ in range(5)]
    batch = {key: [value[key] for value in values] for key in space}
    batch["arm"] = tuple(map(np.array, zip(*batch["arm"], strict=True)))
    for form in (values, pd.DataFrame(values).assign(note="not a key"), batch):
        log, _ = read(SpacesOnly(space, Box(-1, 1)), [form, [0] * 5, [0] * 5, form])
        assert_array_equal(log.observations, [spaces.flatten(space, value) for value in values])


def test_an_empty_log_and_one_of_a_single_row_are_read():
    for rows in (0, 1):
        log, report = read(LAG, [column[:rows] for column in pi_log()])
        assert len(log.rewards) == report.rows == report.episodes == rows
        assert not report.shows_action_effects


def test_the_users_arrays_are_left_alone():
    log = shifted(random_log(CART_POLE, 300))
    given = copy.deepcopy(log)
    read(CART_POLE, given)
    assert_same_steps(given, log)


# Refusals


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.nan, "observations must be finite numbers"),
        (0, None, "observations must be finite numbers"),
        (1, 125.0, "actions must be in Box(0.0, 100.0, (1,), float64)"),
        (2, "Bad input", "rewards must be finite numbers"),
        (2, pd.NaT, "rewards must be finite numbers"),
        (2, pd.NA, "rewards must be finite numbers"),
        (3, np.inf, "next_observations must be finite numbers"),
        (4, 2, "terminated must be true or false"),
    ],
)
def test_bad_rows_are_named_and_add_nothing(column, value, message):
    frames = [pd.DataFrame(c[:20], range(10, 30)).astype(object) for c in pi_log()]
    frames[column].iloc[[3, 7], 0] = value
    agent = agent_for(LAG)
    with pytest.raises(ValueError) as refusal:
        agent.add_transitions(*frames)
    assert f"{message}; see rows 3 (13), 7 (17)" in str(refusal.value)
    assert_same_state(agent, agent_for(LAG))
    assert agent.log_report is None


def test_bad_rows_are_named_under_a_multiindex_in_polars_and_in_any_space():
    observations, actions, _, reached = pi_log(6)[:4]
    rewards = [0, 0, 0, None, 0, 0]
    index = pd.MultiIndex.from_product([["mon", "tue"], range(3)])
    for form, row in [(pd.Series(rewards, index), r"3 \(tue, 0\)"), (pl.Series(rewards), "3")]:
        with pytest.raises(ValueError, match=rf"rewards must be finite numbers; see row {row}\."):
            read(LAG, [observations, actions, form, reached])

    env = SpacesOnly(Dict(level=Box(0, 9, ()), mode=Discrete(2)), Box(-1, 1))
    good = {"level": 1.0, "mode": 0}
    for bad in ({"level": np.nan, "mode": 0}, {"level": 1.0, "mode": 2}, {"mode": 0}):
        for form in (list, pd.DataFrame, pl.DataFrame):
            with pytest.raises(ValueError, match=r"^observations must be .*; see row 2\."):
                read(env, series_log(form([good, good, bad, good])))
    with pytest.raises(ValueError, match="It has 'level', and needs 'mode'"):
        read(env, series_log(pd.DataFrame({"level": [1, 2]})))


def test_columns_of_the_wrong_shape_are_refused():
    observations, *others = pi_log(20)
    for wrong in (observations[1:], observations[:, :1], None):
        with pytest.raises(ValueError, match="observations must hold a row of 2 for each of the"):
            read(LAG, [wrong, *others])
    with pytest.raises(ValueError, match="with the columns 'level', 'setpoint', 'shift'"):
        read(LAG, [pd.DataFrame(observations, columns=NAMES).assign(shift=1), *others])


def test_dates_and_durations_are_refused():
    observations, actions, rewards, reached = pi_log(6)[:4]
    dates = pd.Series(pd.date_range("2026-01-01", periods=6, freq="5s"))
    for times in (dates, dates - dates[0], dates.dt.tz_localize("UTC")):
        for form in (times, times.to_numpy(), times.tolist(), pl.Series(times.tolist())):
            with pytest.raises(ValueError, match="rewards holds dates or durations"):
                read(LAG, [observations, actions, form, reached])
        with pytest.raises(ValueError, match="with NaT in row 3"):
            read(LAG, [observations, actions, times.mask(times.index == 3), reached])
    stamped = pd.DataFrame(observations, columns=NAMES).assign(time=dates)
    for form in (stamped, pl.DataFrame(stamped.to_dict("list"))):
        with pytest.raises(ValueError, match="column 'time' of observations holds dates"):
            read(LAG, [form, actions, rewards, reached])


# The order of columns and of rows


@either_frame
def test_named_columns_go_by_name_within_a_log_and_between_logs(frame):
    arrays = pi_log(300, "wood-berry")
    seen, valves = ["top", "bottom", "top_sp", "bottom_sp"], ["reflux", "steam"]

    def named(first, second, acted):
        return [
            frame(arrays[0][:, first], [seen[i] for i in first]),
            frame(arrays[1][:, acted], [valves[i] for i in acted]),
            arrays[2],
            frame(arrays[3][:, second], [seen[i] for i in second]),
            *arrays[4:],
        ]

    agent, plain = agent_for(COLUMN), agent_for(COLUMN)
    for log in (
        named([0, 1, 2, 3], [1, 2, 3, 0], [0, 1]),
        arrays,  # A log without names does not make the agent forget them.
        named([2, 0, 3, 1], [3, 2, 1, 0], [1, 0]),
    ):
        agent.add_transitions(*log)
        assert_same_state(agent.learner, plain.add_transitions(*arrays).learner)
    assert agent.log_report.observation_names == tuple(seen)
    with pytest.raises(ValueError, match="'reflux', 'feed', but an earlier log had 'reflux', 'st"):
        agent.add_transitions(arrays[0], frame(arrays[1], ["reflux", "feed"]), *arrays[2:])


def test_other_names_in_the_next_observations_are_refused():
    log = pi_log(20)
    log[0], log[3] = pd.DataFrame(log[0], columns=NAMES), pd.DataFrame(log[3], columns=["a", "b"])
    with pytest.raises(ValueError, match="'a', 'b', but observations has 'level', 'setpoint'"):
        read(LAG, log)


@pytest.mark.parametrize("direction", [1, -1])
def test_arrays_that_chain_only_with_their_columns_permuted_are_refused(direction):
    log = [column[::direction] for column in pi_log(300, "wood-berry")]
    log[3] = log[3][:, [1, 2, 0, 3]]
    with pytest.raises(ValueError, match=r"another order.*taken as \[2, 0, 1, 3\]"):
        read(COLUMN, log)


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_a_log_is_turned_round_if_it_is_newest_first_but_not_if_it_is_shuffled(name):
    log = random_log(env := gymnasium.make(name), 500)
    forwards, report = read(env, log)
    backwards, turned = read(env, [column[::-1] for column in log])
    assert_same_steps(backwards, forwards)
    assert not report.turned_round and turned == dataclasses.replace(report, turned_round=True)

    order = np.random.default_rng(0).permutation(500)
    shuffled, report = read(env, [column[order] for column in log])
    assert_array_equal(shuffled.next_observations, forwards.next_observations[order])
    assert not report.turned_round and report.shows_action_effects


def test_a_table_that_was_shifted_while_newest_first_is_refused():
    table = pd.DataFrame(pi_log(20)[0], pd.date_range("2026-01-01", periods=20))[::-1]
    with pytest.raises(ValueError, match="Sort the table by time"):
        read(LAG, series_log(table))


def test_gaps_are_noticed_and_rounding_is_not_one():
    observations, actions, rewards, reached, _, _ = (np.delete(c, 50, 0) for c in pi_log(300))
    agent = agent_for(LAG)
    agent.add_transitions(observations, actions, rewards, reached.astype(np.float32))
    assert np.flatnonzero(~agent.learner.buffer.continues).tolist() == [49, 198, 298]
    assert (agent.log_report.episodes, agent.log_report.gaps) == (3, 2)


# Sentinels and interpolation


@pytest.mark.parametrize("value", [-9999, -999.25, 32767, 3.4e38, -1.7e308, -1234.5, 5000])
@pytest.mark.parametrize("length", [5, 150, 650])
def test_an_outage_becomes_a_gap(value, length):
    log = pi_log()
    expected, _ = read(LAG, [np.delete(column, range(210, 211 + length), 0) for column in log])
    log[0][211 : 211 + length, 0] = log[3][210 : 210 + length, 0] = value
    with pytest.warns(UserWarning, match=f"set aside {length + 1} rows") as caught:
        report = agent_for(LAG).add_transitions(*log).log_report
        assert_same_steps(read(LAG, log)[0], expected)
    assert report.set_aside == {SENTINEL: length + 1} and caught[0].filename == __file__


def test_sentinels_are_found_in_setpoints_actions_and_categories_and_beside_a_glitch():
    log = pi_log()
    log[0][11:14, 1] = log[3][10:13, 1] = log[1][50:52] = -9999
    log[0][101:106, 0] = log[3][100:105, 0] = -4321
    log[0][301, 0] = log[3][300, 0] = 1e7
    with pytest.warns(UserWarning, match="set aside 12 rows"):
        read(LAG, log)
    with pytest.warns(UserWarning, match="set aside 3 rows"):
        read(SpacesOnly(Discrete(2), Box(-1, 1)), series_log([0, 1, -9999, -9999, 1, 0]))


def test_real_held_values_are_not_sentinels():
    rng = np.random.default_rng(0)
    noise, is_held = rng.normal(size=2000), np.arange(2000) // 50 == 7
    columns = {
        "rare flag": 1.0 * is_held,
        "rare large flag": 255.0 * is_held,
        "far setpoint": np.where(is_held, 3000, rng.uniform(40, 60, 40).repeat(50)),
        "saturated reading": (900 + 60 * noise).clip(max=999),
        "stopped pump": np.where(is_held, 0, 100 + 0.1 * noise),
        "manual valve": np.where(is_held, 80, 50 + 0.1 * noise),
        "wide counter": np.round(-9999 + 30 * noise),
    }
    assert read_series(np.column_stack([*columns.values()])).set_aside == {}
    for limit in (500, 9999):  # A range finder reads its bound when it sees nothing.
        assert read_series(np.where(is_held, limit, 5 + noise), 0, limit).set_aside == {}


@pytest.mark.parametrize("stored_every", [2, 5, 20])
@pytest.mark.parametrize("rounded", [np.float64, np.float32, lambda x: x.round(4)])
def test_interpolated_readings_are_reported(stored_every, rounded):
    table, steps = pd.DataFrame(pi_log()[0], columns=NAMES), np.arange(1000)
    table["level"] = rounded(np.interp(steps, steps[::stored_every], table.level[::stored_every]))
    with pytest.warns(UserWarning, match="interpolated in column 'level',"):
        log, report = read(LAG, series_log(table))
    assert report.interpolated == ("level",) and len(log.rewards) == 999


def test_clocks_held_values_and_smooth_or_coarse_readings_are_not_interpolated():
    steps, (level, setpoint) = np.arange(1000), pi_log()[0].T
    wave = 100 * np.sin(steps / 50)
    clocks = [steps, steps % 48, (steps / 3).round(3), 1.7e9 + 0.1 * steps]
    others = [setpoint, level.round(), level.round(1), wave, wave.round(1)]
    assert read_series(np.column_stack([*clocks, *others])).interpolated == ()


# Endings


def test_a_missing_final_observation_is_estimated():
    log = random_log(CART_POLE, 1500)
    true, whole = read(CART_POLE, log)
    mended, report = read(CART_POLE, shifted(log))
    assert whole.estimated_endings == 0 and report.estimated_endings == log[4][:-1].sum() > 50
    assert_array_equal(mended.terminated, true.terminated)
    assert_allclose(mended.next_observations, true.next_observations, atol=0.02)

    log[3][log[4]] = -9999
    assert_allclose(read(CART_POLE, log)[0].next_observations, true.next_observations, atol=0.02)


@pytest.mark.slow
def test_cart_pole_is_learned_from_a_log_without_final_observations():
    def score(seed):
        agent = klrl.GPDyna.from_spaces(CART_POLE.observation_space, Discrete(2), rng=seed)
        log = random_log(CART_POLE, 1500, seed)
        agent.add_transitions(*shifted(log)).improve()
        assert agent.model.ending_chances(log[0][log[4]], log[1][log[4]]).mean() > 0.9
        return klrl.evaluate(agent, "CartPole-v1", 5, rng=1).mean

    assert np.median([score(seed) for seed in range(5)]) > 250  # unmended, it is 98 to 171


def test_a_discrete_ending_does_not_lead_to_the_start():
    log = random_log(env := gymnasium.make("FrozenLake-v1"), 500)
    mended, _ = read(env, shifted(log))
    assert_array_equal(mended.terminated, log[4])
    assert not mended.next_observations[log[4], 0].any()


def test_a_truncated_row_that_leads_to_the_next_start_is_set_aside():
    log = pi_log()
    mended, report = read(LAG, shifted(log))
    assert_same_steps(mended, read(LAG, [np.delete(c, [199, 399, 599, 799], 0) for c in log])[0])
    assert (report.set_aside, report.episodes, report.gaps) == ({RESTART: 4}, 5, 0)


@pytest.mark.parametrize("every", [1, 30])
def test_a_plant_that_runs_on_through_its_truncations_loses_nothing(every):
    log = pi_log(200)
    log[5] = np.arange(200) % every == 0
    assert_array_equal(read(LAG, log)[0].next_observations, log[3])


def test_a_vector_environments_restart_steps_are_set_aside():
    envs, rng, rows = gymnasium.make_vec("CartPole-v1", 1, "sync"), np.random.default_rng(0), []
    observations, _ = envs.reset(seed=0)
    for actions in rng.integers(0, 2, (600, 1)):
        reached, rewards, *endings, _ = envs.step(actions)
        rows.append((observations, actions, rewards, reached, *endings))
        observations = reached
    log = [np.concatenate(column) for column in zip(*rows, strict=True)]
    is_real = log[2] == 1
    mended, report = read(CART_POLE, log)
    assert_array_equal(mended.next_observations, log[3][is_real])
    assert report.set_aside == {RESTART: (~is_real).sum()} and report.estimated_endings == 0


# The report


@pytest.mark.parametrize("name", ["lag", "wood-berry", "room"])
@pytest.mark.parametrize("detune", [0.5, 4])
def test_a_pi_shows_what_its_actions_do_only_with_dither(name, detune):
    env = make(name)
    plain = dithered_log(pi(name, detune), env, 1000)
    assert detune < 1 or (plain[1] == env.low).any()  # A high gain saturates it.
    assert not read(env, plain)[1].shows_action_effects
    assert read(env, dithered_log(pi(name, detune), env, 1000, 0.1))[1].shows_action_effects


@pytest.mark.parametrize("hold", [1, 20, 150])
@pytest.mark.parametrize("levels", [2, 3, 50])
def test_an_open_loop_step_test_shows_what_its_actions_do(hold, levels):
    inputs = np.random.default_rng(0).choice(np.linspace(30, 70, levels), 3000).repeat(hold)
    actions = iter(inputs[:, None])
    log = log_of(Stateless(lambda _: next(actions)), make("lag", steps=3000), 3000, 0)
    assert read(LAG, log)[1].shows_action_effects


def test_constant_switched_and_coupled_actions_do_not_show_what_they_do():
    rng = np.random.default_rng(0)
    for env, rule in [
        (LAG, lambda _: [55.0]),
        (LAG, lambda seen: [100.0 * (seen[0] < seen[1])]),
        (COLUMN, lambda _: [rng.uniform(-0.1, 0.1), 0.0]),
        (COLUMN, lambda _: [rng.uniform(-0.1, 0.1)] * 2),
        (CART_POLE, lambda _: 1),
        (CART_POLE, lambda seen: int(seen[2] + 0.5 * seen[3] > 0)),
    ]:
        assert not read(env, log_of(Stateless(rule), env, 1000, 0))[1].shows_action_effects


def test_a_discrete_controller_with_some_random_actions_shows_what_they_do():
    rng = np.random.default_rng(0)
    erring = Stateless(lambda seen: int((seen[2] + 0.5 * seen[3] > 0) != (rng.random() < 0.03)))
    assert read(CART_POLE, log_of(erring, CART_POLE, 1000, 0))[1].shows_action_effects


def test_the_report_is_printed_and_pickled():
    log = [column[::-1] for column in pi_log()]
    log[1] = pd.DataFrame(log[1], columns=["flow [l/s]"])
    log[0][20:29, 0] = log[3][21:30, 0] = -9999
    with warnings.catch_warnings(action="ignore"):
        report = agent_for(LAG).add_transitions(*log).log_report
    assert str(report).splitlines() == [
        "A log of 1,000 rows, in 6 episodes, with 1 gap.",
        "It came newest first, and was turned round.",
        "Set aside: 10 rows with a sentinel in place of a reading.",
        "It can show what the actions do. "
        f"Unexplained variance: {report.unexplained[0]:.1%} in action 'flow [l/s]'.",
    ]
    assert pickle.loads(pickle.dumps(report)) == report
