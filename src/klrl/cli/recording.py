"""Keeps every step of the episodes that `klrl.evaluate` plays."""

import copy
import warnings
from dataclasses import dataclass, field
from typing import Any

import gymnasium

import klrl
from klrl.control.evaluation import CutEpisodesWarning
from klrl.envs.adapter import Env, as_reward


@dataclass(frozen=True)
class Recording:
    """Episodes end to end: each step's observation, the action taken on it, and the reward."""

    observation_space: gymnasium.Space[Any]
    action_space: gymnasium.Space[Any]
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    starts: list[bool] = field(default_factory=list)


def record(policy: object, env: Env, episodes: int, seed: int) -> Recording:
    """Plays the first `episodes` of those that `klrl.evaluate` plays with this seed."""
    recorder = _Recorder(env)
    with warnings.catch_warnings(action="ignore", category=CutEpisodesWarning):
        klrl.evaluate(policy, recorder, episodes, rng=seed)
    return recorder.recording


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.recording = Recording(env.observation_space, env.action_space)

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._observation, self._is_start = copy.deepcopy(result[0]), True  # env may reuse it.
        return result

    def step(self, action: Any) -> Any:
        self.recording.observations.append(self._observation)
        self.recording.actions.append(copy.copy(action))
        self.recording.starts.append(self._is_start)
        result = self.env.step(action)
        self.recording.rewards.append(as_reward(result[1]))
        self._observation, self._is_start = copy.deepcopy(result[0]), False
        return result
