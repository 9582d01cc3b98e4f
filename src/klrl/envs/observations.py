"""Observations of any flattenable space, as rows of numbers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from klrl._checks import Array, as_array
from klrl._state import Stateful
from klrl.envs.masks import mask_key
from klrl.envs.space_state import build_space, describe_space

MAX_OBSERVATION_SIZE = 1000


class Observations(Stateful, saved_as="Observations"):
    """Flattens the observations of `space` to `size` values."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._fields = describe_space(space)
        self.space = space
        self.size: int = spaces.flatdim(space)
        if any(map(_is_image, leaves(space))):
            raise ValueError(
                f"env observes images, which klrl's kernels do not suit; wrap it to give at most "
                f"{MAX_OBSERVATION_SIZE} features"
            )
        if not 0 < self.size <= MAX_OBSERVATION_SIZE:
            raise ValueError(
                f"env's observations flatten to {self.size} values, and the limit is "
                f"{MAX_OBSERVATION_SIZE}"
            )

    @property
    def flat_shape(self) -> tuple[int, ...]:
        """A `Box`'s own shape, or else that of a flattened observation."""
        return self.space.shape if isinstance(self.space, spaces.Box) else (self.size,)

    def flatten(self, observation: Any, *, checked: bool = True) -> Any:
        """One observation's values, in any numeric type and shape."""
        if isinstance(self.space, spaces.Box):
            return observation
        try:
            one = _checked(self.space, observation) if checked else observation
            return spaces.flatten(self.space, one)
        except (TypeError, ValueError, LookupError) as error:
            raise self._mismatch(error) from None

    def masks_in(self, rows: Array) -> list[Any] | None:
        """Each row's mask of legal actions, if observations have an entry for one."""
        if (key := mask_key(self.space)) is None:
            return None
        whole: list[Any] = [spaces.unflatten(self.space, row) for row in rows]
        return [observation[key] for observation in whole]

    def rows(self, observation: Any) -> tuple[Array, bool]:
        """One observation or a batch as a matrix, and whether it was a batch."""
        if isinstance(self.space, spaces.Box):
            values = as_array(observation, "observation")
            if self.space.shape not in (values.shape, values.shape[1:]):
                raise ValueError(
                    f"observation must have shape {self.space.shape}, or be a batch of those, "
                    f"got {values.shape}"
                )
            return values.reshape(-1, self.size), values.shape != self.space.shape
        try:
            batch = _split_batch(self.space, observation)
        except (TypeError, ValueError, LookupError) as error:
            raise self._mismatch(error) from None
        flat = [self.flatten(one) for one in ([observation] if batch is None else batch)]
        return as_array(np.reshape(flat, (len(flat), self.size)), "observation"), batch is not None

    def _mismatch(self, error: Exception) -> ValueError:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        return ValueError(f"observation does not fit {self.space}: {cause}")

    def _state(self) -> dict[str, Any]:
        return self._fields

    def _restore(self, state: dict[str, Any]) -> None:
        Observations.__init__(self, build_space(state))


def _checked(space: spaces.Space[Any], value: Any) -> Any:
    """Validates `value`, since Gymnasium's `flatten` would mis-encode a number out of range."""
    match space:
        case spaces.Discrete():
            number, start = np.asarray(value).item(), int(space.start)
            if not start <= number < start + int(space.n) or number != int(number):
                raise ValueError(f"got {number}")
            return int(number)
        case spaces.MultiDiscrete():
            values = np.reshape(value, space.shape)
            offsets = values - space.start.astype(np.float64)
            if not ((offsets >= 0) & (offsets < space.nvec)).all() or (offsets % 1).any():
                raise ValueError(f"got {values}")
            return values.astype(space.dtype)
        case spaces.Box() | spaces.MultiBinary():
            return np.reshape(value, space.shape)
        case spaces.Dict():
            return {key: _checked(part, value[key]) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(_checked(*pair) for pair in zip(space.spaces, value, strict=True))
        case spaces.OneOf():
            index = _checked(spaces.Discrete(len(space)), value[0])
            return index, _checked(space[index], value[1])
    return value


def entry_columns(space: spaces.Space[Any]) -> dict[Any, range]:
    """Where each entry of a Dict or Tuple lies in the flattened observation."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {}
    columns, start = {}, 0
    for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        columns[key] = range(start, start + spaces.flatdim(part))
        start = columns[key].stop
    return columns


def leaves(space: spaces.Space[Any]) -> Iterator[spaces.Space[Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.values() if isinstance(space, spaces.Dict) else space:
            yield from leaves(part)
    else:
        yield space


def _is_image(space: spaces.Space[Any]) -> bool:
    return (
        isinstance(space, spaces.Box)
        and len(space.shape) >= 2
        and (
            space.high.size > MAX_OBSERVATION_SIZE
            or (space.dtype == np.uint8 and (space.high == 255).all())
        )
    )


def _split_batch(space: spaces.Space[Any], observation: Any) -> list[Any] | None:
    """The observations of a batch, laid out as a vector environment's; None for a single one."""
    if isinstance(observation, list) and all(
        isinstance(one, Mapping | tuple) for one in observation
    ):
        return observation
    leaf, value = space, observation
    while isinstance(leaf, spaces.Dict | spaces.Tuple):
        key: Any = next(iter(leaf.keys())) if isinstance(leaf, spaces.Dict) else 0
        leaf, value = leaf[key], value[key]
    if leaf.shape is None or np.ndim(value) == len(leaf.shape):
        return None
    return list(iterate(batch_space(space, len(value)), observation))
