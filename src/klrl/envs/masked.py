"""Tracks an environment's action mask through its wrappers, and rejects illegal actions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from klrl import _core
from klrl.envs.layers import Env, layers_of
from klrl.envs.masks import FINITE_SPACES, MASK_KEYS, Mask, MaskLayout, mask_key

# These pass on each action once and unchanged, and keep `info`.
_PASS_THROUGH_STEPS = {
    gymnasium.Wrapper.step,
    gymnasium.RewardWrapper.step,
    wrappers.NormalizeReward.step,
    wrappers.OrderEnforcing.step,
    wrappers.PassiveEnvChecker.step,
    wrappers.RecordEpisodeStatistics.step,
    wrappers.TimeLimit.step,
}


class MaskedEnv:
    """Resets and steps an environment with finite actions, and knows which are legal now.

    A wrapper may recode or repeat actions, or hide the mask, and its class does not tell. So the
    environment inside such a wrapper gets a `MaskedEnv` too, which sees each call that reaches it.
    """

    def __init__(self, env: Env, outer_owner: Any = None) -> None:
        self.layout = MaskLayout(env.action_space)
        self._env = env
        self._observed_key = mask_key(env.observation_space)
        self._in_info: Any = None  # This is the latest mask found in `info`.
        self._observed: Any = None  # This is the latest mask found in the observation.
        self._owner: Any = None  # This layer has the method `action_masks`.
        # `_wrapper` is the outermost wrapper that may change actions or the mask, and `_inner`
        # tracks the environment inside it.
        self._wrapper: Env | None = None
        self._inner: MaskedEnv | None = None
        for layer in layers_of(env):
            if self._owner is None and callable(getattr(layer, "action_masks", None)):
                self._owner = layer
            self._outermost_owner = self._owner if outer_owner is None else outer_owner
            if isinstance(layer, gymnasium.Wrapper) and _may_change_actions_or_mask(layer):
                self._wrapper = layer
                if isinstance(layer.env.action_space, FINITE_SPACES):
                    self._inner = MaskedEnv(layer.env, self._outermost_owner)
                break

    def reset(self, *, seed: int) -> Any:
        return self._call(lambda: self._env.reset(seed=seed), None)

    def step(self, action: Any) -> Any:
        return self._call(lambda: self._env.step(action), action)

    def mask(self) -> Mask | None:
        """The mask of `action_masks()` or else `info`, intersected with a Dict observation's."""
        in_info, observed, inner = self._in_info, self._observed, self._inner
        if inner is not None:
            # A mask that the wrapper passed on unchanged describes the inner env's actions.
            is_delayed = isinstance(self._wrapper, wrappers.DelayObservation)
            in_info = None if _same_values(in_info, inner._in_info) else in_info
            observed = None if is_delayed or _same_values(observed, inner._observed) else observed
        stated = in_info if self._owner is None else self._owner.action_masks()
        if stated is None and observed is None:
            if inner and self._owner is None and inner.layout.sizes == self.layout.sizes:
                return inner.mask()
            return None
        try:
            masks = [] if stated is None else [self.layout.read(stated)]
            masks += [] if observed is None else [self.layout.read_observed(observed)]
        except ValueError as error:
            raise _core.EnvError(f"{self._env} gave a bad action mask: {error}") from None
        return reduce(self.layout.intersect, masks)

    def _call(self, call: Callable[[], Any], action: Any) -> Any:
        """`call` is the env's `step` with `action`, or if that is None, its `reset`."""
        result = call() if self._inner is None else self._watch(self._inner, call, action)
        if isinstance(result, tuple | list) and len(result) == (2 if action is None else 5):
            info = result[-1] or {}
            self._in_info = next((info[key] for key in MASK_KEYS if key in info), None)
            self._observed = result[0][self._observed_key] if self._observed_key else None
        return result

    def _watch(self, inner: "MaskedEnv", call: Callable[[], Any], chosen: Any) -> Any:
        """Runs `call` while the inner env's `reset` and `step` go through `inner`."""
        reset, step = inner._env.reset, inner._env.step
        may_pass_on = inner.layout.sizes == self.layout.sizes

        def watched_reset(*args: Any, **options: Any) -> Any:
            return inner._call(lambda: reset(*args, **options), None)

        def watched_step(action: Any, *args: Any, **options: Any) -> Any:
            nonlocal may_pass_on
            if chosen is not None and not (may_pass_on and _same_values(action, chosen)):
                self._require_legal(inner, action)
            may_pass_on = False  # A repeated action was chosen for an earlier state.
            return inner._call(lambda: step(action, *args, **options), action)

        attributes = vars(inner._env)
        watched = {"reset": watched_reset, "step": watched_step}
        earlier = {name: attributes[name] for name in watched if name in attributes}
        attributes.update(watched)
        try:
            return call()
        finally:
            del attributes["reset"], attributes["step"]
            attributes.update(earlier)

    def _require_legal(self, inner: "MaskedEnv", action: Any) -> None:
        if self._outermost_owner is not None and self._outermost_owner.action_masks() is None:
            return
        if (mask := inner.mask()) is not None and not inner.layout.allows(mask, action):
            raise ValueError(
                f"env's wrapper {type(self._wrapper).__name__} recodes or repeats actions, and "
                f"would have taken the illegal action {action}; remove it, or wrap it with a "
                "method action_masks() that returns its own legal actions, or None to ignore masks"
            )


def _may_change_actions_or_mask(wrapper: gymnasium.Wrapper[Any, Any, Any, Any]) -> bool:
    step = type(wrapper).step
    if "step" in vars(wrapper) or wrapper.action_space is not wrapper.env.action_space:
        return True
    if step is gymnasium.ObservationWrapper.step:
        return mask_key(wrapper.env.observation_space) is not None
    return step not in _PASS_THROUGH_STEPS


def _same_values(first: Any, second: Any) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same_values, first, second))
    return first is second or np.array_equal(first, second)
