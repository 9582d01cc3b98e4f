"""What every policy shares: `predict`, with its observations and action masks."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._state import Model, entries
from klrl.envs.adapter import Interface
from klrl.envs.legal import observed_masks
from klrl.models.memory import Memory


class Policy(Model, ABC):
    """Anything that acts, with Stable-Baselines3's `predict`."""

    _saved = entries("interface", predict_rng="_predict_rng")

    def __init__(self, interface: Interface, seed: int) -> None:
        self.interface = interface
        self._predict_rng = np.random.default_rng(seed)  # its own, so acting never alters learning

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation, or the actions for a batch, and the next `state`.

        `deterministic=True` leaves out exploration. `action_masks` marks the legal discrete
        actions, as does an observation's entry "action_mask". `state` is the policy's memory, or
        None if it has none. Pass it back at each step, and None or `episode_start` for an
        episode's first.
        """
        rows, is_batch = self.interface.observations.rows(observation)
        masks = self._legal_actions(rows, action_masks)
        with self.lock:
            rng = None if deterministic else self._predict_rng
            actions, state = self._recall_and_act(rows, state, episode_start, masks, rng)
        decoded = self.interface.actions.decode(actions)
        if is_batch:
            return decoded, state
        return decoded[0], state[0] if isinstance(state, np.ndarray) else state

    def _recall_and_act(
        self,
        rows: Array,
        state: Any,
        episode_start: Any,
        masks: Mask | None,
        rng: np.random.Generator | None,
    ) -> tuple[NDArray[Any], Any]:
        if not (memory := self._memory()):
            return self._act(rows, masks, rng), None
        states = memory.states(rows, memory.read(state, episode_start, len(rows)))
        actions = self._act(states, masks, rng)
        return actions, memory.carry(states, self.interface.actions.applied(actions))

    def _memory(self) -> Memory | None:
        """If there is one, `_act` is given its states in place of observations."""
        return None

    @abstractmethod
    def _act(
        self, observations: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        """Action numbers (n) or unclipped vectors (n × size); exploring if `rng` is given."""

    @abstractmethod
    def _actor(self) -> _core.Actor | None:
        """The deterministic policy, if the core can run it. It is used while the lock is held."""

    def _one_row(self, observation: Any, name: str) -> Array:
        try:
            rows, _ = self.interface.observations.rows(observation)
        except ValueError as error:
            raise ValueError(str(error).replace("observation", name, 1)) from None
        if len(rows) != 1:
            raise ValueError(f"{name} must be one observation, got a batch of {len(rows)}")
        return rows.copy()  # a driver may reuse its array

    def _legal_actions(self, rows: Array, action_masks: Any) -> Mask | None:
        actions = self.interface.actions
        if not actions.count:
            if action_masks is not None:
                raise ValueError("action_masks is only for discrete actions")
            return None
        try:
            legal = observed_masks(self.interface, rows)
            if action_masks is not None:
                given = actions.mask_layout.read_batch(action_masks, len(rows))
                legal = given if legal is None else legal & given
        except ValueError as error:
            raise ValueError(f"action_masks do not fit: {error}") from None
        if legal is not None and not legal.any(axis=1).all():
            raise ValueError("action_masks must leave at least one action legal")
        return legal


def best_legal(
    values: Array, legal: Mask | None, epsilon: float, rng: np.random.Generator | None
) -> NDArray[np.intp]:
    """Each row's best legal action, or with chance `epsilon` and an `rng`, a random legal one."""
    if rng is not None:
        explores = rng.random((len(values), 1)) < epsilon
        values = np.where(explores, rng.random(values.shape), values)
    chosen: NDArray[np.intp] = np.where(True if legal is None else legal, values, -np.inf).argmax(1)
    return chosen
