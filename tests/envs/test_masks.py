import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import klrl
from klrl.envs.adapter import Interface

pytestmark = pytest.mark.portable

SQUARE, OBLONG = spaces.MultiDiscrete([2, 2]), spaces.MultiDiscrete([2, 3], start=[5, 0])
BITS, PLAIN = spaces.MultiBinary(2), spaces.Box(0, 1, (1,))


class Fixed(gymnasium.Env):
    observation_space = PLAIN

    def __init__(self, action_space, mask=None):
        self.action_space, self.mask, self.taken = action_space, mask, set()

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {"action_mask": self.mask}

    def step(self, action):
        self.taken.add(tuple(np.ravel(action).tolist()))
        return np.float32([0]), 0.0, True, False, {"action_mask": self.mask}


def chosen(agent, rows, masks):
    """For each row of a batch, the actions that an agent takes when it explores."""
    draws = [agent.predict(np.zeros((rows, 1)), action_masks=masks)[0] for _ in range(40)]
    return [{tuple(np.ravel(each).tolist()) for each in row} for row in np.swapaxes(draws, 0, 1)]


def explorer(env):
    return klrl.GPSARSA(env, epsilon=1.0, rng=0)


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (SQUARE, [1, 0, 1, 1], {(0, 0), (0, 1)}),
        (BITS, np.array([1, 0, 1, 1], bool), {(0, 0), (0, 1)}),
        (SQUARE, (np.int8([0, 1]), np.int8([1, 1])), {(1, 0), (1, 1)}),
        (SQUARE, np.array([[1, 0], [1, 1]], bool), {(0, 0), (1, 0), (1, 1)}),
        (BITS, np.int8([2, 1]), {(0, 1), (1, 1)}),
        (OBLONG, [0, 1, 1, 0, 1], {(6, 0), (6, 2)}),
        (OBLONG, ([0, 1], [1, 0, 1]), {(6, 0), (6, 2)}),
        (OBLONG, [0, 1, 0, 1, 0, 0], {(5, 1), (6, 0)}),
        (OBLONG, [[0, 1, 0], [1, 0, 0]], {(5, 1), (6, 0)}),
        (spaces.MultiDiscrete([3, 3]), np.array([[1, 0, 0], [0, 1, 1]]), {(0, 1), (0, 2)}),
        (spaces.MultiDiscrete([[2], [3]]), (([1, 0],), ([0, 0, 1],)), {(0, 2)}),
        (spaces.Discrete(4, start=1), np.float32([[0, 1], [1, 0]]), {(2,), (3,)}),
    ],
)
def test_each_layout_gives_exactly_its_actions(space, mask, legal):
    env = Fixed(space, mask)
    agent = explorer(env).learn(60)
    assert env.taken == legal
    for rows in (1, 2, 4):
        assert chosen(agent, rows, mask) == [legal] * rows
    assert chosen(agent, 3, [mask] * 3) == [legal] * 3


@pytest.mark.parametrize(
    "masks",
    [
        np.array([[1, 0, 1, 0], [0, 1, 1, 1]]),
        (np.array([[1, 0], [0, 1]]), np.array([[1, 0], [1, 1]])),
        np.array([[[1, 0], [0, 0]], [[0, 0], [1, 1]]]),
        np.int8([[0, 0], [1, 2]]),
        (np.int8([0, 0]), np.int8([1, 2])),
    ],
)
def test_a_batch_has_a_mask_for_each_row(masks):
    assert chosen(explorer(Fixed(BITS)), 2, masks) == [{(0, 0)}, {(1, 0), (1, 1)}]


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (OBLONG, [1, 1, 1], r"5 values, a block for each component, or shape \(2, 3\)"),
        (SQUARE, [[1, 0], [1, 1]], "ambiguous"),
        (BITS, [True, False], "4 values"),
        (spaces.Discrete(2), [0, -np.inf], "1 for a legal action"),
        (SQUARE, [1, 1, 0, 0], "legal"),
    ],
)
def test_a_bad_mask_is_refused(space, mask, message):
    agent = explorer(Fixed(space, mask))
    with pytest.raises(klrl.EnvError, match=message):
        agent.learn(1)
    with pytest.raises(ValueError, match=f"action_masks.*{message}"):
        agent.predict([0.0], action_masks=mask)


@pytest.mark.parametrize("form", [list, np.array])
def test_a_mask_that_could_be_two_is_refused(form):
    with pytest.raises(ValueError, match="one a row, or joint"):
        chosen(explorer(Fixed(BITS)), 2, form([[1, 0], [1, 1]]))


class Shifting(gymnasium.Env):
    """One of four actions is legal at a time, and illegal ones pay best."""

    action_space = spaces.Discrete(4)

    def __init__(self, source):
        self.source, self.illegal = source, 0
        self.observation_space = PLAIN
        if source == "observation":
            self.observation_space = spaces.Dict(x=PLAIN, action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._move()

    def step(self, action):
        self.steps += 1
        reward = float(not self.mask[action])
        self.illegal += reward
        observation, info = self._move()
        return observation, reward, self.steps == 10, False, info

    def _move(self):
        self.mask, x = np.eye(4, dtype=np.int8)[self.np_random.integers(4)], np.float32([0])
        if self.source == "observation":
            return {"x": x, "action_mask": self.mask}, {}
        return x, {"action_mask": self.mask} if self.source == "info" else {}


class DropsInfo(gymnasium.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:4], {}


class Rotates(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step((action + 1) % 4)


class RotatesWithMask(Rotates):
    def action_masks(self):
        return np.roll(self.unwrapped.mask, -1)


class SkipsFrames(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


each_source = pytest.mark.parametrize("source", ["info", "method", "observation"])


@each_source
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: env,
        lambda env: wrappers.NormalizeObservation(wrappers.FlattenObservation(env)),
        lambda env: wrappers.FrameStackObservation(env, 2),
        lambda env: wrappers.DelayObservation(env, 1),
        lambda env: wrappers.TransformAction(env, int, None),
        lambda env: DropsInfo(wrappers.RecordEpisodeStatistics(DropsInfo(env))),
        lambda env: DropsInfo(RotatesWithMask(env)),
    ],
)
def test_masks_are_followed_through_wrappers(source, wrap):
    env = wrap(Shifting(source))
    agent = klrl.GPFittedQ(env, rng=0).learn(40)
    assert klrl.evaluate(agent, env, 2, rng=0).mean == env.unwrapped.illegal == 0
    assert "step" not in vars(env.unwrapped)


@each_source
@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (lambda env: wrappers.StickyAction(env, 0.5), "StickyAction"),
        (lambda env: RotatesWithMask(wrappers.StickyAction(env, 0.5)), "Rotates|StickyAction"),
        (lambda env: wrappers.TransformAction(env, lambda a: 3 - a, None), "TransformAction"),
        (lambda env: wrappers.TransformAction(env, int, spaces.Discrete(2)), "TransformAction"),
        (lambda env: DropsInfo(Rotates(DropsInfo(env))), "Rotates"),
        (SkipsFrames, "SkipsFrames"),
    ],
)
def test_a_wrapper_that_would_break_the_mask_is_named_before_it_does(source, wrap, name):
    env = wrap(Shifting(source))
    with pytest.raises(ValueError, match=f"wrapper ({name})"):
        klrl.GPFittedQ(env, rng=0).learn(100)
    assert env.unwrapped.illegal == 0 and "step" not in vars(env.unwrapped)


def test_an_outer_method_that_returns_none_waives_the_masks():
    env = DropsInfo(wrappers.StickyAction(Shifting("info"), 0.5))
    env.action_masks = lambda: None
    klrl.GPFittedQ(env, rng=0).learn(40)
    assert env.unwrapped.illegal > 0


def test_a_discretising_wrapper_gives_its_mask_in_info():
    class Torques(gymnasium.Wrapper):
        action_space = spaces.Discrete(3)

        def reset(self, **options):
            return self.env.reset(**options)[0], {"action_mask": [1, 0, 1]}

        def step(self, action):
            return *self.env.step(np.float32([action]))[:4], {"action_mask": [1, 0, 1]}

    env = Torques(Fixed(spaces.Box(0, 2, (1,))))
    explorer(env).learn(40)
    assert env.unwrapped.taken == {(0,), (2,)}


def test_a_mask_is_read_after_a_wrapper_has_moved_the_env():
    class Opponent(gymnasium.Wrapper):
        def reset(self, **options):
            result = self.env.reset(**options)
            self.unwrapped.mask = np.int8([1, 1, 0, 0])
            return result

    env = Opponent(Shifting("method"))
    connected = Interface(env).connect(env)
    connected.reset(0)
    assert connected.legal_actions().tolist() == [True, True, False, False]


@pytest.mark.parametrize("entry", [spaces.MultiBinary(4), spaces.MultiDiscrete([2] * 4)])
def test_predict_obeys_the_observations_mask_also_after_saving(entry, tmp_path):
    env = Shifting("observation")
    env.observation_space = spaces.Dict(x=PLAIN, action_mask=entry)
    explorer(env).save(tmp_path / "agent")
    agent = klrl.load(tmp_path / "agent")
    batch = {"x": np.zeros((4, 1)), "action_mask": np.eye(4, dtype=np.int8)}
    assert agent.predict(batch)[0].tolist() == [0, 1, 2, 3]
    one = {"x": [0.0], "action_mask": np.int8([0, 1, 1, 0])}
    assert {int(agent.predict(one, action_masks=[1, 1, 0, 1])[0]) for _ in range(20)} == {1}
