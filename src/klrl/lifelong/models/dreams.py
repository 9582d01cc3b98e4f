"""Episodes that are simulated in a library's model of a task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl.envs.actions import Actions
from klrl.lifelong.models.task import payoff_inputs
from klrl.models.memory import TapMemory
from klrl.parts.bounds import ActionBounds

_NOISE_CORRELATION = 0.7


class Dreams(NamedTuple):
    """The first three arrays are steps × episodes, and `observations` has one more step."""

    observations: Array
    actions: Array
    rewards: Array  # They are 0 after an episode's end.
    lengths: NDArray[np.intp]
    ended: Mask
    states: Array  # The states of all the episodes are stacked in rows.

    @property
    def returns(self) -> Array:
        returns: Array = self.rewards.sum(axis=0)
        return returns

    def cut(self, limits: NDArray[np.intp]) -> "Dreams":
        """Truncate each episode to its limit of steps."""
        is_whole = self.lengths <= limits
        return self._replace(lengths=np.minimum(self.lengths, limits), ended=self.ended & is_whole)

    def add_to(self, buffer: _core.Buffer, action_count: int) -> None:
        legal = np.ones(action_count, bool)
        for episode, (length, ended) in enumerate(zip(self.lengths, self.ended, strict=True)):
            seen, earned = self.observations[:, episode], self.rewards[:, episode]
            for t, action in enumerate(self.actions[:length, episode]):
                taken, last = action.argmax()[None] if action_count else action, t == length - 1
                buffer.append(
                    seen[t], legal, taken, earned[t], seen[t + 1], legal, last & ended, last
                )


class Dreamer(NamedTuple):
    change: _core.KernelFunction
    payoffs: _core.KernelFunction  # It predicts the reward and the probability of termination.
    residuals: Array  # Noisy episodes add samples of these errors on real steps.
    memory: TapMemory
    actions: Actions
    ranges: Array  # 2 × [observation, reward]
    horizon: int

    def returns(self, policies: list[_core.KernelFunction], starts: Array) -> Array:
        """Noise-free returns (policies × starts). The policies share each call of the model."""

        def outputs(states: Array) -> Array:
            blocks = states.reshape(len(policies), len(starts), -1)
            return np.vstack([policy(x) for policy, x in zip(policies, blocks, strict=True)])

        tiled = np.tile(starts, (len(policies), 1))
        dreams = self.run(outputs, tiled, np.zeros(len(tiled)), np.random.default_rng(0))
        return dreams.returns.reshape(len(policies), -1)

    def run(
        self,
        policy: Callable[[Array], Array],
        starts: Array,
        noise: Array,
        rng: np.random.Generator,
    ) -> Dreams:
        """Simulate an episode from each start. `noise` is each episode's σ, as a share of half the
        actions' range, or its probability of a random discrete action.
        """
        memory, space, count = self.memory, self.actions, len(starts)
        sigma, is_noisy = (
            np.outer(noise, ActionBounds(space.low, space.high).unit),
            noise[:, None] > 0,
        )
        carried, red_noise = np.zeros((count, 1 + memory.size)), np.zeros_like(sigma)
        lengths, ended = np.zeros(count, np.intp), np.zeros(count, bool)
        seen, visited, taken, earned = [starts], [], [], []
        for _ in range(self.horizon):
            states = memory.states(seen[-1], carried) if memory.size else seen[-1]
            outputs = policy(states)
            if space.count:
                is_random = rng.random((count, 1)) < noise[:, None]
                outputs = np.where(is_random, rng.random(outputs.shape), outputs).argmax(axis=1)
            elif is_noisy.any():
                fresh = np.sqrt(1 - _NOISE_CORRELATION**2) * rng.standard_normal(red_noise.shape)
                red_noise = _NOISE_CORRELATION * red_noise + fresh
                outputs += sigma * red_noise
            actions = space.applied(outputs)
            changes = self.change(np.hstack([states, actions]))
            if is_noisy.any():
                changes += is_noisy * self.residuals[rng.integers(len(self.residuals), size=count)]
            rewards, endings = self.payoffs(payoff_inputs(seen[-1], actions, changes)).T

            seen.append((seen[-1] + changes).clip(*self.ranges[:, :-1]))
            visited.append(states[~ended])
            taken.append(actions)
            earned.append(rewards.clip(*self.ranges[:, -1]) * ~ended)
            carried = memory.carry(states, actions) if memory.size else carried
            lengths, ended = lengths + ~ended, ended | (endings > 0.5)
            if ended.all():
                break
        return Dreams(
            np.array(seen), np.array(taken), np.array(earned), lengths, ended, np.vstack(visited)
        )
