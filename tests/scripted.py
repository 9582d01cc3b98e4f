"""A supervised agent whose learner is told what to propose, on a plant that it knows exactly."""

from dataclasses import replace

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import klrl
from klrl import _core
from klrl.agents.experience import Experience
from klrl.agents.recorder import Recorder
from klrl.agents.supervision.agent import SupervisedAgent
from klrl.agents.supervision.rules import Rules
from klrl.agents.supervision.settings import SupervisorSettings
from klrl.control.fixed_policy import FixedPolicy
from klrl.models.memory import TapMemory
from klrl.models.replay import Replay
from klrl.parts.bounds import ActionBounds

NO_MEMORY = TapMemory(2, np.zeros(1))
RANGE = np.array([[-2.0, -1.2], [2.0, 1.2]])


class Heater(gymnasium.Env):
    """y′ = y + (gain·u − y)/10, with a new setpoint every 25 steps. It pays −(y′ − setpoint)²."""

    observation_space, action_space = Box(-9, 9, (2,), np.float64), Box(-9, 9, (1,), np.float64)

    def __init__(self, gain=1.0, setpoint=None, penalty_at=None):
        self.gain, self.fixed, self.penalty_at, self.total_steps = gain, setpoint, penalty_at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.y, self.steps = 0.0, 0
        return self._observation(), {}

    def step(self, action):
        self.y += (self.gain * float(action[0]) - self.y) / 10 + self.np_random.normal(0, 0.005)
        self.steps, self.total_steps = self.steps + 1, self.total_steps + 1
        reward = -((self.y - self.setpoint) ** 2) - 1e3 * (self.total_steps == self.penalty_at)
        return self._observation(), reward, False, self.steps == 200, {}

    def _observation(self):
        if self.steps % 25 == 0:
            self.setpoint = self.np_random.uniform(-1, 1) if self.fixed is None else self.fixed
        return np.array([self.y, self.setpoint])


def feedforward(observation):
    """The baseline: the input that would hold the setpoint."""
    return observation[1:]


def proportional(gain, bias=0.0):
    """u = setpoint + gain·(setpoint − y) + bias. A gain of 0 is the baseline's, and 20 rings."""
    function = _core.KernelFunction(
        klrl.RBF().native,
        _core.Scaler(2),
        np.empty((0, 2)),
        np.empty((0, 1)),
        np.array([bias]),
        np.array([[-gain], [1 + gain]], np.float64),
    )
    return FixedPolicy(function, NO_MEMORY, RANGE)


class HeaterModel:
    memory = NO_MEMORY

    def __init__(self, gain=1.0):
        self.gain = gain

    def changes(self, states, actions):
        return np.c_[(self.gain * actions[:, 0] - states[:, 0]) / 10, np.zeros(len(states))]

    def payoffs(self, states, actions, next_states):
        return -np.square(next_states[:, 0] - states[:, 1]), np.zeros(len(states))


class ScriptedLearner(Rules):
    is_trained, noise = False, np.zeros(1)

    def __init__(self, policy, model, settings):
        self.policy, self.model, self.settings = policy, model, settings
        bounds = ActionBounds(np.array([-9.0]), np.array([9.0]))
        self.recorder = Recorder(_core.Buffer(2, 0, 1, 2500), bounds)
        self.state = [0]  # the steps at the last update

    @property
    def update_is_due(self):
        return self.recorder.buffer.added >= self.state[0] + 250

    def add_log(self, log):
        return self.recorder.add_log(log)

    def experience(self):
        buffer = self.recorder.buffer
        return Experience(buffer.latest(buffer.size), buffer.added, {}, None, 0, 0, 0)

    def replay(self, experience):
        replay = Replay.of(experience.buffer, self.recorder.bounds)
        return replace(replay, first_step=experience.steps - len(replay))

    def compute_update(self, state, experience):
        return [experience.steps], {}

    def adopt(self, state):
        self.state = state

    def proposal(self, state):
        return self.policy, self.model


class ScriptedAgent(SupervisedAgent):
    _action_kind = "continuous"

    def __init__(self, policy, model=None, baseline=feedforward, rng=0, **settings):
        super().__init__(Heater(), rng=rng)
        model = model or HeaterModel()
        self.learner = ScriptedLearner(policy, model, SupervisorSettings(**settings))
        self._supervise(baseline)

    def _handed_out(self, law, *, is_unproven=False):
        options = {"observed_range": law.observed_range, "is_unproven": is_unproven}
        return klrl.KernelPolicy(law.function, self.interface, np.zeros(1), 0, **options)
