"""The suite's problems: each with its budget of steps, and a return that counts as solving it."""

import os
from dataclasses import dataclass, replace

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import klrl
from klrl.envs.families import spring_mass_tasks


class ControlSuiteTask(gymnasium.Env):
    """A DeepMind Control Suite task on its state, with each action held for two simulator steps."""

    def __init__(self, domain, task):
        os.environ.setdefault("MUJOCO_GL", "disable")
        from dm_control import suite

        self.simulator = suite.load(domain, task)
        bounds = self.simulator.action_spec()
        self.action_space = Box(bounds.minimum, bounds.maximum, dtype=np.float64)
        self.observation_space = Box(-np.inf, np.inf, self.reset()[0].shape, np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.simulator.task.random.seed(self.np_random.integers(2**32))
        return np.hstack([*self.simulator.reset().observation.values()]), {}

    def step(self, action):
        first, second = self.simulator.step(action), self.simulator.step(action)
        observation = np.hstack([*second.observation.values()])
        return observation, first.reward + second.reward, False, second.last(), {}


class Mixer(gymnasium.Env):
    """Every one of many actions should be 0.5x + 0.2."""

    observation_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, size):
        self.action_space = Box(-1, 1, (size,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), 0
        return self.x, {}

    def step(self, action):
        reward = -np.mean((action - 0.5 * self.x - 0.2) ** 2)
        self.x, self.steps = self.np_random.uniform(-1, 1, 1), self.steps + 1
        return self.x, reward, False, self.steps == 50, {}


class Puck(gymnasium.Env):
    """Steer a point to the origin, in the given units. It returns the same array at every step."""

    def __init__(self, size=1, *, scale=1.0, shift=0.0, reward=1.0, force=1.0, bound=1.0, still=0):
        self.size, self.scale, self.shift, self.reward, self.force = (
            size,
            scale,
            shift,
            reward,
            force,
        )
        self.observation_space = Box(-np.inf, np.inf, (2 * size + still,), np.float64)
        self.action_space = Box(-bound * force, bound * force, (size,), np.float32)
        self.shown = np.full(self.observation_space.shape, 7.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v, self.steps = self.np_random.uniform(-1, 1, self.size), 0, 0
        return self.observe(), {}

    def step(self, action):
        assert action.dtype == np.float32
        self.v = 0.8 * self.v + 0.2 * action.astype(float) / self.force
        self.x, self.steps = self.x + 0.5 * self.v, self.steps + 1
        return self.observe(), -self.reward * (self.x @ self.x), False, self.steps == 30, {}

    def observe(self):
        self.shown[: self.size], self.shown[self.size : 2 * self.size] = self.x, self.v
        self.shown[: 2 * self.size] *= self.scale
        self.shown[: 2 * self.size] += self.shift
        return self.shown


def reacher_reward(observations, actions, next_observations):
    """dmc:reacher-easy pays 1 for each simulator step with the finger within 0.06 of the target."""
    return 2.0 * (np.hypot(*next_observations[:, 2:4].T) < 0.06)


gymnasium.register("Mixer-v0", Mixer)
gymnasium.register("Puck-v0", Puck, disable_env_checker=True)


@dataclass(frozen=True)
class Problem:
    env_id: str  # or dmc:DOMAIN-TASK
    steps: int
    solved: float  # scores 1 when normalised, where random actions score 0
    episodes: int = 50
    arguments: tuple = ()  # (name, value) pairs for the environment
    failed: float | None = None  # scores 0 in place of random actions, where those are far too bad
    kernel: klrl.Kernel | None = None  # given to the agent
    reward: str = ""  # MODULE:NAME of a function that GPDyna is given
    # SAC's and TD-MPC2's mean returns after 50,000 steps (Hansen, Su and Wang, 2024). Where the SAC
    # of SimbaV2 (Lee et al., 2025) is much stronger, it stands here.
    published: tuple = ()

    @property
    def name(self):
        arguments = [f"{name}={value}" for name, value in self.arguments[:2]]
        kernel = [type(self.kernel).__name__] if self.kernel else []
        given = ["reward="] if self.reward else []
        return " ".join([self.env_id.rpartition("klrl.envs:")[2], *arguments, *kernel, *given])

    def make(self):
        if self.env_id.startswith("dmc:"):
            return ControlSuiteTask(*self.env_id[4:].split("-"))
        return gymnasium.make(self.env_id, **dict(self.arguments))


def _dmc(task, steps, solved, *published):
    return Problem(f"dmc:{task}", steps, solved, episodes=20, published=published)


def _spring_mass(number, kernel=None):
    """A task of the lifelong study, from 0 at 1.5 times its least cost to 1 at that cost."""
    task, optimum = (each[number] for each in spring_mass_tasks())
    env_id = "klrl.envs:klrl/SpringMass-v0"
    return Problem(env_id, 50_000, 50 * optimum, 1, (*task.items(),), 75 * optimum, kernel)


GROUPS = {
    "smooth": [
        Problem("Pendulum-v1", 300, -160, 1000),
        Problem("CartPole-v1", 2000, 500, 20),
        Problem("MountainCar-v0", 3000, -102, 100),
        Problem("Acrobot-v1", 2000, -82, 100),
        Problem("klrl.envs:klrl/CartPoleSwingUp-v0", 500, -47),
        Problem("plants:CSTR-v0", 4000, -75),
        Problem("InvertedDoublePendulum-v5", 1500, 9100, 20),
        Problem("Reacher-v5", 5000, -4.2, 200),
        _dmc("cartpole-swingup", 2000, 840, 835, 839),
        _dmc("pendulum-swingup", 7500, 800, 818, 724),
        _dmc("reacher-easy", 10_000, 850, 931, 937),
        replace(_dmc("reacher-easy", 4000, 850, 931, 937), reward="problems:reacher_reward"),
        _dmc("ball_in_cup-catch", 10_000, 950, 958, 981),
    ],
    "contacts": [
        Problem("LunarLander-v3", 50_000, 200, 20),
        Problem("Hopper-v5", 50_000, 1500, 10),
        _dmc("cheetah-run", 50_000, 350, 310, 519),
        _dmc("walker-walk", 50_000, 750, 708, 962),
        _dmc("finger-spin", 50_000, 760, 762, 948),
    ],
    # Budgets at which the model-free agents finish learning. These need no optional install.
    "classic": [
        Problem("CartPole-v1", 10_000, 500, 20),
        Problem("MountainCar-v0", 10_000, -102),
        Problem("Acrobot-v1", 10_000, -80),
        Problem("FrozenLake-v1", 10_000, 0.74, 200),
        Problem("CliffWalking-v1", 10_000, -13, 1, (("max_episode_steps", 200),)),
        Problem("klrl.envs:klrl/Pendulum-v0", 20_000, -150, 500),
        Problem("MountainCarContinuous-v0", 30_000, 94, 10),
        Problem("klrl.envs:klrl/SpringMass-v0", 20_000, -6, 1),
        Problem("klrl.envs:klrl/Hovercraft-v0", 20_000, -25, 200),
        Problem("klrl.envs:klrl/CartPoleSwingUp-v0", 20_000, -47),
        Problem("plants:Tank-v0", 20_000, -6, 20, (("integral", True),)),
    ],
    # Fine control, also of light masses, which a rough policy makes unstable; and many actions.
    "precise": [
        _spring_mass(number, kernel)
        for number in (4, 20, 23)
        for kernel in (None, klrl.RBF(15.0), klrl.Polynomial(1))
    ]
    + [Problem("problems:Mixer-v0", 30_000, 0, 5, (("size", 100),), -6)],
    # Run these only to report on defaults that are frozen.
    "set-aside": [
        _dmc("acrobot-swingup", 50_000, 179, 8, 179),
        _dmc("finger-turn_easy", 50_000, 488, 386, 488),
        _dmc("walker-stand", 50_000, 981, 884, 981),
        Problem("Pusher-v5", 50_000, -25, 20),
        Problem("BipedalWalker-v3", 50_000, 300, 10),
    ],
    # The same holds for these, which were chosen later. Swimmer's mark is Gymnasium's threshold.
    "unseen": [
        _dmc("cartpole-swingup_sparse", 10_000, 750),
        _dmc("point_mass-easy", 10_000, 850),
        _dmc("reacher-hard", 10_000, 850),
        _dmc("fish-upright", 10_000, 900),
        Problem("Swimmer-v5", 10_000, 360, 10),
    ],
}
