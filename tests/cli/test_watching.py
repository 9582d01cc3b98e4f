"""`klrl evaluate --plot` and `--video`."""

from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from klrl.cli import evaluate
from klrl.cli.episode_plot import episode_figure
from klrl.cli.recording import Recording, record
from klrl.models.memory import Tap
from random_policies import Sampled, random_policy

pytestmark = pytest.mark.portable


def labels(figure):
    return [[text.get_text() for text in axes.get_legend().get_texts()] for axes in figure.axes]


def test_the_plot_shows_the_scored_episodes_of_a_policy_with_memory(run, monkeypatch):
    env = gymnasium.make("Pendulum-v1")
    policy = random_policy(env, taps=[Tap("action", 0, 1), Tap("change", 2, 0, 3)], slopes=True)
    policy.save("policy.klrl")
    figures, write = [], evaluate.write_figure
    monkeypatch.setattr(evaluate, "write_figure", lambda *a: figures.append(a[1]) or write(*a))
    command = "evaluate policy.klrl Pendulum-v1 --plot --shown 2 --episodes 3"
    returns = run(f"{command} --json")["returns"]
    assert Path("episodes.png").read_bytes().startswith(b"\x89PNG")
    assert "exists" in run(command, fails=True)

    drawn = {
        label: np.delete(line.get_ydata(), 200)
        for axes, names in zip(figures[0].axes, labels(figures[0]), strict=True)
        for label, line in zip(names, axes.lines, strict=False)
    }
    assert_allclose(drawn["reward"].reshape(2, 200).sum(axis=1), returns[:2])
    state = None
    for step in range(400):
        observation = [drawn[f"observation[{k}]"][step] for k in range(3)]
        action, state = policy.predict(observation, state, step == 200, deterministic=True)
        assert action == drawn["action"][step]


@pytest.mark.parametrize(
    ("kind", "env_id"),
    [(klrl.GPFittedQ, "Taxi-v4"), (klrl.GPSARSA, "klrl.envs:klrl/CaptureGo-v0")],
)
def test_recording_keeps_masks_and_afterstates(kind, env_id):
    env_id = env_id if ":" in env_id or env_id in gymnasium.registry else "Taxi-v3"
    agent, env = kind(env_id, max_size=20, rng=0).learn(200), gymnasium.make(env_id)
    recording = record(agent, env, 3, seed=5)
    returns = np.add.reduceat(recording.rewards, np.flatnonzero(recording.starts))
    assert_array_equal(returns, klrl.evaluate(agent, env, 3, rng=5).returns)
    assert min(recording.rewards) > -10  # the taxi's fine for an illegal action


def test_a_level_shares_its_setpoints_panel_and_a_name_stays_text(tmp_path):
    name, box = r"_$\nonsense{$", spaces.Box(-np.inf, np.inf, (3,))
    space = spaces.Dict({name: spaces.Discrete(9), "tank": box})
    observations = [
        {name: 5 + n % 2, "tank": [1 - 0.9**n, 300 + n, 1 + 0.01 * (n > 50)]} for n in range(100)
    ]
    steps = Recording(space, spaces.Discrete(2), observations, [0] * 100, [0.0] * 100, [True])
    figure = episode_figure(steps, name)
    figure.savefig(tmp_path / "episodes.png")
    assert labels(figure) == [
        [f"observation[{name}]"],
        ["observation[tank][0]", "observation[tank][2]"],
        ["observation[tank][1]"],
        ["action"],
        ["reward"],
    ]


def test_a_plot_of_many_values_says_what_it_left_out():
    env = Sampled(spaces.Box(-1, 1, (100,), float))
    figure = episode_figure(record(random_policy(env), env, 1, 0), "wide")
    assert figure.get_suptitle() == "wide, 40 of 100 observation values"


def test_the_video_has_a_frame_for_each_state(run):
    klrl.GPFittedQ("CartPole-v1").save("agent.klrl")
    command = "evaluate agent.klrl users_pole:Drawn-v0 --video --episodes 2 --out seen --json"
    steps = int(run(command)["returns"][0])
    about, *frames = imageio_ffmpeg.read_frames("seen/episodes.mp4")
    assert (about["size"], about["fps"]) == ((46, 32), 50)
    greys = [np.frombuffer(frame, np.uint8).mean() for frame in frames]
    assert_allclose(greys, 20 + 4 * np.arange(steps + 1), atol=3)


@pytest.mark.parametrize(
    ("encoding", "message"),
    [
        ('cat >/dev/null; echo broken >"$last"; exit 1', "0 readable frames"),
        ('head -c 8832 | "$real" "$@"; cat >/dev/null; exit 1', "2 readable frames"),
        ("exit 1", "--video failed: ffmpeg"),
    ],
    ids=["at the end", "after two frames", "at once"],
)
def test_a_failure_of_ffmpeg_is_an_error_and_leaves_no_file(encoding, message, run, monkeypatch):
    script = Path("ffmpeg").absolute()
    script.write_text(f"""#!/bin/sh
        real="{imageio_ffmpeg.get_ffmpeg_exe()}"
        for last; do :; done
        case $last in *.mp4) {encoding};; esac
        exec "$real" "$@"
    """)
    script.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(script))
    klrl.GPFittedQ("CartPole-v1").save("agent.klrl")
    assert message in run("evaluate agent.klrl users_pole:Drawn-v0 --video", fails=True)
    assert not Path("episodes.mp4").exists()


def test_the_video_has_the_environments_frame_rate(run):
    klrl.GPFittedQ("CartPole-v1").save("agent.klrl")
    command = "evaluate agent.klrl users_pole:Drawn-v0 --video --episodes 1 --overwrite --env-arg"
    for fps in (0.5, 29.97, 240):
        run(f"{command} fps={fps}")
        about, *frames = imageio_ffmpeg.read_frames("episodes.mp4")
        assert about["fps"] == pytest.approx(fps) and len(frames) > 5
    assert "render_fps" in run(f"{command} fps=-1", fails=True)
