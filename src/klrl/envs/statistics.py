"""The running statistics of Gymnasium's normalising wrappers, on which a policy depends."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from gymnasium import wrappers

from klrl.envs.layers import Env, layers_of

# Each kind of wrapper has a list, with an entry for each such layer from the outside in.
Statistics: TypeAlias = dict[str, list[dict[str, Any]]]

_KINDS: dict[str, tuple[type, str]] = {
    "observations": (wrappers.NormalizeObservation, "obs_rms"),
    "rewards": (wrappers.NormalizeReward, "return_rms"),
}


def statistics_of(env: Env) -> Statistics:
    """A copy. It is empty if `env` has no normalising wrapper."""
    statistics: Statistics = {}
    for kind, wrapper, moments in _normalisers(env):
        entry = {"mean": np.array(moments.mean), "var": np.array(moments.var)}
        if kind == "rewards":
            entry["discounted_reward"] = np.array(wrapper.discounted_reward)
        statistics.setdefault(kind, []).append(entry | {"count": float(moments.count)})
    return statistics


def is_adapting(env: Env) -> bool:
    """Whether an episode changes how later ones are normalised, so that their order matters."""
    return any(wrapper.update_running_mean for _, wrapper, _ in _normalisers(env))


def require_same_normalisers(ours: Statistics, theirs: Statistics, name: str) -> None:
    """Reward normalisers may differ, since a policy does not act on rewards."""
    expected, found = (
        [entry["mean"].shape for entry in each.get("observations", [])] for each in (ours, theirs)
    )
    if expected != found:
        raise ValueError(
            f"{name} has {len(found)} NormalizeObservation wrappers {found or ''}, but the model "
            f"was trained under {len(expected)} {expected or ''}; wrap it the same way"
        )


def restore_unused(env: Env, statistics: Statistics) -> None:
    """Gives `statistics` to the wrappers that have seen no data."""
    for wrapper, moments, entry in _paired(env, statistics):
        if not _has_data(moments.count):
            _assign(wrapper, moments, entry)


@contextmanager
def frozen(env: Env, statistics: Statistics) -> Iterator[None]:
    """Within the block, `env` normalises by fixed `statistics`. Its own are restored afterwards.

    A wrapper keeps its own statistics if there are none to give it, or if its user has frozen them.
    """
    before = statistics_of(env)
    adapting = [wrapper for _, wrapper, _ in _normalisers(env) if wrapper.update_running_mean]
    try:
        for wrapper, moments, entry in _paired(env, statistics):
            is_users_choice = _has_data(moments.count) and not wrapper.update_running_mean
            if _has_data(entry["count"]) and not is_users_choice:
                _assign(wrapper, moments, entry)
        for wrapper in adapting:
            wrapper.update_running_mean = False
        yield
    finally:
        for wrapper in adapting:
            wrapper.update_running_mean = True
        for wrapper, moments, entry in _paired(env, before):
            _assign(wrapper, moments, entry)


def _normalisers(env: Env) -> Iterator[tuple[str, Any, Any]]:
    for layer in layers_of(env):
        for kind, (wrapper_class, attribute) in _KINDS.items():
            if isinstance(layer, wrapper_class):
                yield kind, layer, getattr(layer, attribute)


def _paired(env: Env, statistics: Statistics) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    entries = {kind: iter(statistics.get(kind, [])) for kind in _KINDS}
    for kind, wrapper, moments in _normalisers(env):
        if (entry := next(entries[kind], None)) is not None:
            yield wrapper, moments, entry


def _has_data(count: float) -> bool:
    return count >= 1  # Gymnasium starts the count just above 0.


def _assign(wrapper: Any, moments: Any, entry: dict[str, Any]) -> None:
    entry = copy.deepcopy(entry)
    moments.mean, moments.var, moments.count = entry["mean"], entry["var"], entry["count"]
    if "discounted_reward" in entry:
        wrapper.discounted_reward = entry["discounted_reward"]
