"""What each update records, and the places where users see it."""

import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_ndarray

import klrl
from klrl.agents.history import History
from klrl.cli.app import main
from klrl.cli.plot import learning_curves

pytestmark = pytest.mark.portable

PENDULUM = "klrl.envs:klrl/Pendulum-v0"


def test_kernel_pg_records_what_it_did():
    agent, seen = klrl.KernelPG(PENDULUM, rng=0), {}
    agent.learn(
        6000, lambda a: seen.update({a.num_timesteps: (a.noise[0], a.learner.actor.policy.size)})
    )
    updates = agent.history.updates
    noise, size = np.array([seen[step] for step in updates["timestep"]]).T
    assert_allclose(updates["noise"][1:], noise[:-1] / 2)
    assert_array_equal(updates["dictionary_size"], size)
    assert updates["reward"][0] == pytest.approx(agent.history.returns[:3].mean() / 200, rel=0.02)
    assert updates["champion"][0] == pytest.approx(agent.history.returns[:3].mean())
    assert updates["champion"][-1] > updates["champion"][0]
    assert updates["saturated"][0] == 0 < updates["saturated"][-5:].max() < 1
    assert (updates["step_length"] > 0).all() and (updates["critic_error"] > 0).all()
    assert not updates["endings"].any()


def test_fitted_q_records_what_it_did():
    agent = klrl.GPFittedQ("CartPole-v1", rng=0).learn(4000)
    updates = agent.history.updates
    endings = updates["endings"] * np.diff(updates["timestep"], prepend=0)
    ended = agent.history.timesteps[agent.history.returns < 500] <= updates["timestep"][-1]
    assert endings.sum() == pytest.approx(ended.sum())
    assert np.isnan(updates["champion"][0]) and updates["champion"][-1] > 100
    assert 0 < updates["step_length"].mean() < 1


@pytest.mark.parametrize("kind", [klrl.GPSARSA, klrl.RKRL])
def test_the_other_agents_record_too(kind):
    updates = (
        kind("klrl.envs:klrl/MountainCar-v0", max_size=10, rng=0).learn(40_000).history.updates
    )
    assert updates["dictionary_size"][-1] == 10 and (updates["critic_error"] > 0).all()


@pytest.mark.slow
def test_the_csv_the_plot_and_tensorboard_show_the_history(tmp_path):
    run, logs = tmp_path / "run", tmp_path / "logs"
    assert (
        main(["train", PENDULUM, "--steps", "2000", "--out", str(run), "--tensorboard", str(logs)])
        == 0
    )
    history = klrl.load(run / "model.klrl").history
    table = pd.read_csv(run / "updates.csv")
    assert list(table) == list(history.updates)
    assert_allclose(table.T, [*history.updates.values()])

    drawn = [axes.lines[0].get_ydata() for axes in learning_curves({"run": history}).axes[1:]]
    assert_array_equal(drawn, [*history.updates.values()][1:])

    events = EventAccumulator(str(logs), {"tensors": 0}).Reload()
    for tag, steps, values in [
        ("episode/return", history.timesteps, history.returns),
        ("update/noise", history.updates["timestep"], history.updates["noise"]),
    ]:
        logged = [(each.step, make_ndarray(each.tensor_proto)) for each in events.Tensors(tag)]
        assert_allclose(logged, np.c_[steps, values], rtol=1e-6)


def with_returns(*returns):
    history = History()
    history.add_episodes(range(1, len(returns) + 1), returns)
    return SimpleNamespace(history=history)


def logged_returns(folder):
    events = EventAccumulator(str(folder), {"tensors": 0}).Reload().Tensors("episode/return")
    return sorted((each.step, make_ndarray(each.tensor_proto).item()) for each in events)


def test_tensorboard_callbacks_keep_no_threads(tmp_path):
    before = set(threading.enumerate())
    callbacks = [klrl.TensorBoard(tmp_path / str(n)) for n in range(30)]
    for callback in callbacks:
        callback(with_returns(0.5))
    assert set(threading.enumerate()) <= before
    assert logged_returns(tmp_path / "29") == [(1, 0.5)]


def test_a_tensorboard_folder_gets_each_point_once(tmp_path):
    earlier = Writer(str(tmp_path))
    earlier.add_scalar("episode/return", 0.1, 1)
    earlier.close()
    first, second = klrl.TensorBoard(tmp_path), klrl.TensorBoard(tmp_path)
    returns = [0.1, 2, 3, 4, 5]
    for count, callback in enumerate([first, second, first, second], 2):
        callback(with_returns(*returns[:count]))
    assert_allclose(logged_returns(tmp_path), [*enumerate(returns, 1)])
    klrl.TensorBoard(tmp_path)(with_returns(-7))  # Another run's points are not lost.
    assert_allclose(logged_returns(tmp_path), [(1, -7), *enumerate(returns, 1)])
