import copy
import pickle
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.utils import EzPickle
from numpy.testing import assert_array_equal

from klrl.envs.copies import Parcel, dump_env, load_env
from klrl.envs.pendulum import PendulumEnv

pytestmark = pytest.mark.portable

COPIERS = {
    "bytes": lambda env: load_env(dump_env(env)),
    "thread's parcel": lambda env: Parcel(env, "env").open(),
    "worker's parcel": lambda env: pickle.loads(pickle.dumps(Parcel(env, "env"))).open(),
}
each_copier = pytest.mark.parametrize("copier", COPIERS.values(), ids=COPIERS)


def outcomes(env, seed=0):
    env.action_space.seed(0)
    rows = [[*env.reset(seed=seed)[0], 0]]
    for _ in range(5):
        observation, reward, *_ = env.step(env.action_space.sample())
        rows.append([*observation, reward])
    return np.array(rows)


def pendulum_with_bonus(bonus, **params):
    class WithBonus(PendulumEnv):
        def __init__(self, bonus, **params):
            super().__init__(**params)
            self.bonus = bonus

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + self.bonus, *rest

    return WithBonus(bonus, **params)


@pytest.mark.parametrize("copier", [*COPIERS.values(), copy.deepcopy])
def test_a_subclass_of_a_built_in_keeps_its_arguments_and_its_generator(copier):
    env = wrappers.NormalizeObservation(pendulum_with_bonus(10.0, g=3.0))
    env.unwrapped.bonus += 1
    outcomes(env)
    copied = copier(env)
    assert copied.unwrapped.params == env.unwrapped.params
    assert_array_equal(outcomes(copied, seed=None), outcomes(env, seed=None))


def test_a_deep_copy_of_a_built_in_goes_on_with_the_episode():
    env = gymnasium.make("klrl.envs:klrl/Sailboat-v0")
    outcomes(env)
    np.testing.assert_equal(copy.deepcopy(env).step(5), env.step(5))


@each_copier
@pytest.mark.parametrize("handle", [dict, threading.Lock])
def test_what_ezpickle_would_forget_is_kept(copier, handle):
    class Simulator(gymnasium.Env, EzPickle):
        observation_space = action_space = spaces.Box(-9, 9, (1,))

        def __init__(self, level):
            EzPickle.__init__(self, level)
            self.level, self.handle, self.itself = level, handle(), self

    class Tuned(Simulator):
        def __init__(self, *, gain):
            super().__init__(2)
            self.gain = gain

    env = Tuned(gain=5)
    env.level = 3
    copied = copier(env)
    assert (copied.gain, copied.level, copied.itself) == (5, 3, copied)
    assert type(copied.handle) is type(env.handle) and copied.handle is not env.handle


@each_copier
@pytest.mark.parametrize(
    ("module", "env_id"), [("mujoco", "Hopper-v5"), ("Box2D", "LunarLander-v3")]
)
def test_gymnasiums_simulators_keep_changed_physics(copier, module, env_id):
    pytest.importorskip(module)
    env = gymnasium.make(env_id)
    before = outcomes(env)
    if module == "mujoco":
        env.unwrapped.model.opt.gravity[2] = -3.0
    else:
        env.unwrapped.gravity = -3.0
    assert not np.allclose(outcomes(env), before)
    assert_array_equal(outcomes(copier(env)), outcomes(env))


def test_a_copy_shares_no_closure_and_leaves_the_class_alone():
    resets, seen = [], []

    class Counting(gymnasium.Wrapper):
        def reset(self, **options):
            resets.append(1)
            return super().reset(**options)

    env = Counting(wrappers.TransformReward(PendulumEnv(), lambda r: seen.append(r) or r))
    outcomes(Parcel(env, "env").open())
    env.reset()
    assert (len(resets), seen) == (2, [])


@each_copier
def test_an_env_that_cannot_be_pickled_is_refused(copier):
    env = PendulumEnv()
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match=r"^env cannot be pickled.*lock"):
        copier(env)
