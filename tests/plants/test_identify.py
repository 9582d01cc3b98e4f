"""`klrl.identify`, and the model that it returns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.signal import lfilter

import klrl
from process_controls import dithered_log, pi
from process_plants import make

pytestmark = pytest.mark.portable


def held_steps(rng, count, hold=5):
    return rng.uniform(-1, 1, count // hold + 1).repeat(hold)[:count]


def lag(inputs, delay=0, pole=0.9):
    """Its steady gain is 1, and row t's input first shows in row t + 1 + delay."""
    return lfilter([0] * (1 + delay) + [1 - pole], [1, -pole], inputs)


def record(seed, count=1000, noise=0.01, **options):
    rng = np.random.default_rng(seed)
    inputs = held_steps(rng, count)
    return lag(inputs, **options) + noise * rng.normal(size=count), inputs


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def model():
    return klrl.identify(*record(0, delay=2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("delay", [0, 7, 15, 50])
def test_it_finds_the_delay_and_the_gain(delay, seed):
    response = klrl.identify(*record(seed, delay=delay)).step_response()
    assert response.delays[0, 0] == delay
    assert response.gains[0, 0] == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_sensor_does_not_bias_it(seed):
    """Least squares on the readings finds a pole near 0.6."""
    values = klrl.identify(*record(seed, 3000, noise=0.25)).step_response(steps=30).values
    np.testing.assert_allclose(values[:, 0, 0], 1 - 0.9 ** np.arange(31), atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_resonance_runs_freely_from_a_history(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1, 1, 1200)
    outputs = lfilter([0, 0.15], [1, -1.7, 0.85], inputs) + 0.002 * rng.normal(size=1200)
    model = klrl.identify(outputs[:800], inputs[:800])
    path = model.simulate(outputs[800:830], inputs[800:])
    assert path.shape == (400, 1)
    np.testing.assert_array_equal(path[:30, 0], outputs[800:830])
    assert rms(path[30:, 0] - outputs[830:]) < 0.006

    # `predict` has no history, and says how much worse that makes it.
    expected, _, std, _ = model.predict(outputs[:-1, None], inputs[:-1, None], return_std=True)
    misses = expected[:, 0] - outputs[1:]
    assert model.errors[0] == pytest.approx(rms(misses), rel=0.25)
    assert np.mean(np.abs(misses) < 1.96 * std[:, 0]) > 0.88


@pytest.mark.parametrize("seed", range(3))
def test_a_gp_takes_up_a_curved_valve(seed):
    rng = np.random.default_rng(seed)
    inputs = held_steps(rng, 1500)
    outputs = lag(np.exp(2 * inputs)) + 0.01 * rng.normal(size=1500)
    model = klrl.identify(outputs[:1000], inputs[:1000])
    path = model.simulate(outputs[1000:1020], inputs[1000:])
    assert rms(path[:, 0] - outputs[1000:]) < 0.05 * outputs.std()
    # Beyond the data, more input still gives more output.
    for side in (-3, 3):
        assert model.step_response(at=([outputs.mean()], [side]), steps=20).gains[0, 0] > 0.3


@pytest.mark.parametrize("given", [1, 40])
def test_intervals_hold_under_a_drifting_load(given):
    def drifting(seed, count):
        rng = np.random.default_rng(seed)
        inputs, load = held_steps(rng, count), lfilter([0.03], [1, -0.97], rng.normal(size=count))
        return lag(inputs + load) + 0.02 * rng.normal(size=count), inputs

    model, inside = klrl.identify(*drifting(0, 3000)), []
    for seed in range(1, 41):
        outputs, inputs = (each[100:] for each in drifting(seed, 200))
        path, std = model.simulate(outputs[:given], inputs, return_std=True)
        assert not std[:given].any()
        inside.append(np.abs(path[given:, 0] - outputs[given:]) < 1.96 * std[given:, 0])
    assert 0.87 < np.mean(inside) < 0.995


def test_a_column_under_feedback_gives_its_step_responses():
    env = make("wood-berry")
    observations, actions, *_ = dithered_log(pi("wood-berry", 0.5), env, 2000, 0.1)
    model = klrl.identify(observations[:, :2], actions, np.arange(2000) // 200)
    truth = env.gains * (1 - env.poles ** (np.arange(41)[:, None, None] - env.delays).clip(0))
    np.testing.assert_allclose(model.step_response(steps=40).values, truth, atol=2.5)


def test_it_says_which_effects_the_data_cannot_show():
    outputs, inputs = record(0)
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"valve": inputs, "idle": 3.0, "useless": held_steps(rng, 1000)})
    with pytest.warns(UserWarning) as caught:
        model = klrl.identify(outputs, table)
    first, second = (str(each.message) for each in caught)
    assert "cannot show the effect of 'idle'" in first
    assert "No effect of 'useless'" in second
    assert model.validate().notes == (first, second)


def test_a_delay_that_is_too_long_is_reported():
    with pytest.warns(UserWarning, match="a delay that is longer"):
        klrl.identify(*record(0, delay=40, pole=0.3), max_delay=5)


def test_a_regulators_log_cannot_show_its_action(rng):
    outputs, inputs = np.zeros((2, 1000))
    for t in range(999):
        inputs[t] = -2 * outputs[t]
        outputs[t + 1] = 0.9 * outputs[t] + 0.1 * inputs[t] + rng.normal()
    with pytest.warns(UserWarning, match="cannot show"):
        klrl.identify(outputs[:-1], inputs[:-1])


def test_feedthrough_lets_a_row_act_on_itself(rng):
    inputs = rng.uniform(-1, 1, 600)
    outputs = lfilter([0.5], [1, -0.5], inputs) + 0.001 * rng.normal(size=600)
    model = klrl.identify(outputs, inputs, feedthrough=True)
    assert rms(model.simulate(outputs[:10], inputs)[:, 0] - outputs) < 0.005
    values = model.step_response(steps=2).values[:, 0, 0]
    np.testing.assert_allclose(values, [0.5, 0.75, 0.875], atol=0.01)
    assert model.validate(outputs, inputs).errors.max() < 0.005


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_frames_give_the_same_model_and_go_by_name(frame):
    (outputs, inputs), other = record(0, 400), held_steps(np.random.default_rng(1), 400)
    outputs = outputs + lag(other, pole=0.5)
    plain = klrl.identify(outputs.tolist(), np.c_[inputs, other])
    named = klrl.identify(frame({"level": outputs}), frame({"a": inputs, "b": other}))
    assert (named.output_names, named.input_names) == (("level",), ("a", "b"))
    path = named.simulate(frame({"level": outputs[:5]}), frame({"b": other, "a": inputs}))
    np.testing.assert_array_equal(path, plain.simulate(outputs[:5], np.c_[inputs, other]))
    with pytest.raises(ValueError, match="inputs has the columns 'a', 'c'"):
        named.simulate(outputs[:5], frame({"a": inputs, "c": other}))


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e6)])
def test_units_do_not_matter(model, factor, offset):
    outputs, inputs = record(0, delay=2)
    other = klrl.identify(factor * outputs + offset, inputs / factor - offset)
    path = other.simulate(factor * outputs[:9] + offset, inputs / factor - offset)
    np.testing.assert_allclose(
        (path - offset) / factor, model.simulate(outputs[:9], inputs), atol=5e-3
    )


@pytest.mark.parametrize("kind", ["labels", "flags", "dates", "missing", "sentinels"])
def test_nothing_is_learned_across_a_break(kind):
    parts = [record(seed, 60) for seed in range(15)]
    outputs, inputs = (np.concatenate(each) for each in zip(*parts, strict=True))
    rows, episodes = np.arange(900), None
    if kind in ("missing", "sentinels"):
        outputs[59::60] = np.nan if kind == "missing" else -9999
        with pytest.warns(UserWarning, match="set aside 15 rows"):
            model = klrl.identify(outputs, inputs)
    else:
        if kind == "dates":
            outputs = pd.Series(outputs, pd.to_datetime(rows + 30 * (rows // 60), unit="m"))
        else:
            episodes = rows % 60 == 0 if kind == "flags" else [f"day {n}" for n in rows // 60]
        model = klrl.identify(outputs, inputs, episodes)
    assert model.validate().errors[0, 0] < 0.02


def test_wild_readings_do_little_harm():
    outputs, inputs = record(0, 2000)
    outputs[[300, 900, 1500]] = 1e7, -3, 4
    assert klrl.identify(outputs, inputs).step_response().gains[0, 0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("count", "length"), [(25, 25), (60, 60), (400, 2), (400, 5)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_few_rows_and_short_episodes_are_enough(rng, count, length):
    inputs = rng.uniform(-1, 1, count)
    outputs = lag(inputs) + 1e-4 * rng.normal(size=count)
    model = klrl.identify(outputs, inputs, np.arange(count) // length)
    assert model.step_response(steps=1).gains[0, 0] == pytest.approx(0.1, abs=0.02)
    assert np.isfinite(model.simulate(outputs[:1], inputs, return_std=True)).all()
    assert "after 1 step" in str(model.validate())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_noiseless_and_constant_outputs(rng):
    inputs = held_steps(rng, 500)
    outputs = np.c_[lag(inputs), np.full(500, 7.0), np.cumsum(np.r_[0, inputs[:-1]])]
    np.testing.assert_allclose(
        klrl.identify(outputs, inputs).simulate(outputs[:5], inputs), outputs, atol=0.05
    )


def test_validation_tells_a_good_model_from_one_of_another_plant(model):
    held_out, same = model.validate(), model.validate(*record(1, delay=2))
    other = model.validate(*record(1, delay=9))
    assert held_out.errors.shape == (50, 1)
    assert max(held_out.errors.max(), same.errors.max()) < 0.015 < held_out.persistence_errors.min()
    assert min(held_out.coverage[0], same.coverage[0]) > 0.9 > 0.5 > other.coverage[0]
    assert "held-out stretches" in str(held_out)


def test_plots_keep_names_as_text(tmp_path):
    outputs, inputs = record(0, 300)
    model = klrl.identify({r"$\oops$": outputs}, {"$^$": inputs})
    for name, result in {"steps": model.step_response(), "runs": model.validate()}.items():
        assert result.plot(tmp_path / f"{name}.png").axes[0].get_ylabel() == r"$\oops$"
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_it_saves_and_pickles(model, tmp_path):
    model.save(tmp_path / "model.klrl")
    outputs, inputs = record(1, 50)
    expected = model.simulate(outputs[:5], inputs, return_std=True)
    for copy in (klrl.load(tmp_path / "model.klrl"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.simulate(outputs[:5], inputs, return_std=True), expected)


Y, U = record(0, 100)
BACKWARDS = pd.Series(Y, pd.date_range("2020", periods=100)[::-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Y, U[1:]), "inputs must have the 100 rows"),
        ((Y[:10], U[:10]), "from 20 to"),
        ((Y, U, np.arange(100)), "from 20 to"),
        ((Y, U, [1, 2]), "episodes must hold a label"),
        ((np.zeros((100, 11)), U), "outputs must have .* 1 to 10 columns"),
        ((Y * np.nan, U), "outputs must have a row of finite"),
        ((Y, [[1], [2, 3]]), "inputs must be a table"),
        ((BACKWARDS, U), "oldest first"),
        ((np.zeros(200_000), np.zeros(200_000)), "100,000 rows"),
    ],
)
def test_bad_records_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        klrl.identify(*arguments)


def test_bad_calls_are_refused(model):
    for call, message in [
        (lambda: model.simulate(Y, U[:5]), "outputs must have from 1 to the 5 rows"),
        (lambda: model.simulate(Y[:5], np.c_[U, U]), "inputs must hold a row of 1"),
        (lambda: model.simulate([np.nan], U), "outputs must be finite"),
        (lambda: model.simulate(Y[:5], U, measured=U[5:]), "measured is only for"),
        (lambda: model.step_response(size=0), "size must be"),
        (lambda: model.step_response(at=3), "at must be a pair"),
        (lambda: model.validate(Y), "both outputs and inputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
