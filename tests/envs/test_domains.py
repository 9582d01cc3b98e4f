import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

NAMES = ["MountainCar", "Sailboat", "CaptureGo"]
PASS = 25


def make(name, **params):
    return gymnasium.make(f"klrl.envs:klrl/{name}-v0", **params)


def random_play(env, steps=150):
    env.action_space.seed(0)
    observation, info = env.reset(seed=0)
    rows = []
    for _ in range(steps):
        action = env.action_space.sample(info.get("action_mask"))
        observation, reward, terminated, _, info = env.step(action)
        assert observation in env.observation_space
        rows.append([*observation, reward])
        if terminated:
            _, info = env.reset()
    return np.array(rows)


@pytest.mark.parametrize("name", NAMES)
def test_gymnasium_accepts_it(name):
    env = make(name).unwrapped
    check_env(env)
    assert copy.deepcopy(env).params == env.params


@pytest.mark.parametrize("name", NAMES)
def test_each_parameter_changes_the_trajectory(name):
    reference = random_play(make(name))
    for parameter, value in make(name).unwrapped.params.items():
        changed = "tactical" if parameter == "opponent" else 2 * value
        assert not np.allclose(random_play(make(name, **{parameter: changed})), reference)


@pytest.mark.parametrize("seed", range(6))
def test_mountain_car_follows_gymnasium_from_a_random_start(seed):
    ours, theirs = make("MountainCar"), gymnasium.make("MountainCar-v0").unwrapped
    observation, _ = ours.reset(seed=seed)
    theirs.state = np.random.default_rng(seed).uniform([-1.2, -0.07], [0.5, 0.07])
    terminated = False
    while not terminated:
        action = 2 * int(observation[1] > 0)
        observation, reward, terminated, _, _ = ours.step(action)
        expected, *outcome, _, _ = theirs.step(action)
        assert_allclose(observation, expected, atol=1e-7)
        assert [reward, terminated] == outcome


def test_sailboat_follows_its_equations(rng):
    env = make("Sailboat")
    features = env.unwrapped.action_features
    (heading, turn, speed), _ = env.reset(seed=3)
    assert (len(features), turn, speed) == (427, 0, 0)
    gusts = []
    for step, action in enumerate(rng.integers(427, size=1000), 1):
        rudder, thrust = np.sin(np.radians(features[action, 0])), features[action, 1]
        sail = max(0, 1 - np.exp((np.pi / 6) ** 2 - heading**2)) if thrust > 0 else 0.1
        new, reward, terminated, truncated, _ = env.step(action)
        gusts.append(new[1] - 0.8 * turn - 0.05 * (0.2 + abs(speed)) * rudder)
        speed = 0.9 * speed + 0.1 * (thrust * sail - 0.5 * abs(rudder) * speed)
        heading, turn = (heading + new[1] + np.pi) % (2 * np.pi) - np.pi, new[1]
        assert np.allclose(
            [new[0], new[2], reward], [heading, speed, speed * np.cos(heading) - 0.05 * thrust**2]
        )
        assert (terminated, truncated) == (False, step == 1000)
    assert_allclose([np.mean(gusts), np.std(gusts)], [0, 0.01], atol=1e-3)


def liberties(board, colour):
    """For each stone of this colour, the liberties of its group; −1 elsewhere."""
    grid, counts = board.reshape(5, 5), np.full((5, 5), -1)
    labels, groups = ndimage.label(grid == colour)
    for group in (labels == label + 1 for label in range(groups)):
        counts[group] = (ndimage.binary_dilation(group) & (grid == 0)).sum()
    return counts.ravel()


def moves(board, colour):
    """The board after each legal placement."""
    found = {}
    for point in np.flatnonzero(board == 0):
        after = board.copy()
        after[point] = colour
        after[liberties(after, -colour) == 0] = 0
        if liberties(after, colour)[point]:
            found[point] = after
    return found


def tactical_replies(board):
    replies = moves(board, -1)
    captures = [after for after in replies.values() if (after > 0).sum() < (board > 0).sum()]
    in_atari = liberties(board, -1) == 1
    escapes = [after for after in replies.values() if (liberties(after, -1)[in_atari] > 1).any()]
    return captures or escapes or list(replies.values())


@pytest.mark.parametrize("opponent", ["random", "tactical"])
def test_capture_go_follows_the_rules(rng, opponent):
    env, outcomes, suicides = make("CaptureGo", opponent=opponent), set(), 0
    for game in range(6):
        (board, info), terminated = env.reset(seed=game), False
        while not terminated:
            expected = moves(board, 1) | {PASS: board}
            afterstates, legal = env.unwrapped.afterstates(board)
            assert_array_equal(np.flatnonzero(legal), list(expected))
            assert_array_equal(info["action_mask"], legal)
            assert_array_equal(afterstates[legal], list(expected.values()))
            suicides += (board == 0).sum() + 1 - legal.sum()

            action = rng.choice(list(expected))
            after, before = expected[action], board
            board, reward, terminated, _, info = env.step(action)
            if won := (after < 0).sum() < (before < 0).sum():
                replies = [after]
            else:
                replies = moves(after, -1).values()
                replies = tactical_replies(after) if opponent == "tactical" else replies
            assert any((board == reply).all() for reply in replies)
            lost = (board > 0).sum() < (after > 0).sum()
            assert (reward, terminated) == (int(won) - int(lost), won or lost)
        outcomes.add(reward)
    assert opponent == "tactical" or (outcomes == {1, -1} and suicides)


def test_an_illegal_move_loses_and_two_passes_draw():
    env = make("CaptureGo")
    env.reset(seed=0)
    env.step(12)
    assert env.step(12)[1:3] == (-1, True)
    env.reset(seed=0)
    while not (outcome := env.step(PASS))[2]:
        pass
    assert outcome[1] == 0 and not moves(outcome[0], -1)
