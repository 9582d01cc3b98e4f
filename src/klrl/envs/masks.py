"""Masks of legal actions, in the layouts of sb3-contrib and Gymnasium."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Flags: TypeAlias = NDArray[np.bool_]

# A mask may have either key, in `info` or in a Dict observation.
MASK_KEYS = ("action_mask", "action_masks")
FINITE_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class Mask(NamedTuple):
    """A flag for each whole action if `is_joint`, else a block of flags for each component."""

    flags: Flags
    is_joint: bool


class MaskLayout:
    """The components of a finite action space: the size and first value of each."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        if isinstance(space, spaces.Discrete):
            sizes, starts = [int(space.n)], [int(space.start)]
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec.reshape(-1).tolist(), space.start.reshape(-1).tolist()
        else:
            sizes, starts = [2] * math.prod(space.shape or ()), [0]
        self.sizes, self.starts = tuple(sizes), np.array(starts)
        self.count = math.prod(sizes)
        self._offsets = np.cumsum([0, *sizes[:-1]])

    @cached_property
    def choices(self) -> NDArray[np.intp]:
        """A row for each action: its components, counted from 0, the last changing fastest."""
        return np.array(list(np.ndindex(*self.sizes)))

    def read(self, mask: Any) -> Mask:
        """One mask, in any layout. A flat one is in blocks wherever its length allows."""
        if len(self.sizes) > 1 and (parts := self._components_of(mask)) is not None:
            return Mask(_as_flags(np.concatenate(parts)), False)
        values = np.asarray(mask)
        if len(self.sizes) > 1 and values.shape == self.sizes:
            return Mask(_as_flags(values), True)
        if self._is_sampling_mask(values):
            return Mask(np.stack([values != 1, values != 0], axis=-1).reshape(-1), False)
        if values.size == sum(self.sizes):
            return Mask(_as_flags(values), len(self.sizes) == 1)
        if values.size == self.count and values.squeeze().ndim <= 1:
            return Mask(_as_flags(values), True)
        expected = f"{self.count} values"
        if len(self.sizes) > 1:
            expected = (
                f"{sum(self.sizes)} values, a block for each component, or shape {self.sizes} "
                "to mark whole actions"
            )
        raise ValueError(f"a mask for {self.space} has {expected}, got shape {values.shape}")

    def read_observed(self, entry: Any) -> Mask:
        """An observation's mask. Of several frames, stacked by a wrapper, the last is current."""
        try:
            return self.read(entry)
        except ValueError:
            if not isinstance(entry, np.ndarray) or entry.ndim < 2:
                raise
            return self.read(entry[-1])

    def read_batch(self, masks: Any, rows: int) -> Flags:
        """Joint flags (rows × count), from a mask for each row or one that they share."""
        if self._is_tuple_of_batches(masks, rows):
            masks = np.concatenate(masks, axis=1)
        if isinstance(masks, np.ndarray) and masks.shape == (rows, sum(self.sizes)):
            flags = _as_flags(masks).reshape(masks.shape)
            return np.ascontiguousarray(self.joint(Mask(flags, len(self.sizes) == 1)))
        if isinstance(self.space, spaces.MultiBinary) and self._is_batch_of_sampling_masks(
            masks, rows
        ):
            return self.stack(map(self.read, masks))
        try:
            shared = self.joint(self.read(masks))
        except ValueError:
            if not _has_rows(masks, rows):
                raise
            return self.stack(map(self.read, masks))
        return np.tile(shared, (rows, 1))

    def stack(self, masks: Iterable[Mask]) -> Flags:
        flags = [self.joint(mask) for mask in masks]
        return np.array(flags, dtype=bool).reshape(len(flags), self.count)

    def joint(self, mask: Mask) -> Flags:
        """A flag for each row of `choices`."""
        if mask.is_joint:
            return mask.flags
        return np.asarray(mask.flags[..., self.choices + self._offsets].all(axis=-1))

    def as_sb3(self, mask: Mask) -> Flags:
        """Flat blocks. A joint mask of several components has no such form, and is a grid."""
        return mask.flags.reshape(self.sizes) if mask.is_joint else mask.flags

    def intersect(self, first: Mask, second: Mask) -> Mask:
        if first.is_joint == second.is_joint:
            return Mask(first.flags & second.flags, first.is_joint)
        return Mask(self.joint(first) & self.joint(second), True)

    def allows(self, mask: Mask, action: Any) -> bool:
        choice = np.asarray(action).reshape(-1).astype(np.intp) - self.starts
        if not ((choice >= 0) & (choice < self.sizes)).all():
            return False
        if mask.is_joint:
            return bool(mask.flags.reshape(self.sizes)[tuple(choice)])
        return bool(mask.flags[choice + self._offsets].all())

    def _components_of(self, mask: Any) -> list[NDArray[Any]] | None:
        """The masks in Gymnasium's tuple, which is nested as the space's `nvec` is."""
        if not isinstance(mask, tuple | list):
            return None
        parts = _innermost_sequences(mask)
        if [np.shape(part) for part in parts] != [(size,) for size in self.sizes]:
            return None
        is_grid_too = self.sizes == (2, 2) and not isinstance(mask, tuple)
        if is_grid_too and all(isinstance(part, list) for part in mask):
            raise ValueError(
                f"nested lists are an ambiguous mask for {self.space}; use a tuple for a mask of "
                "each component, or an array to mark whole actions"
            )
        return [np.asarray(part) for part in parts]

    def _is_sampling_mask(self, values: NDArray[Any]) -> bool:
        """In the masks of `MultiBinary.sample`, 0 or 1 fixes a bit, and 2 leaves it free."""
        return (
            isinstance(self.space, spaces.MultiBinary)
            and values.shape == self.space.shape
            and values.dtype.kind in "iu"
            and bool(((values >= 0) & (values <= 2)).all())
        )

    def _is_tuple_of_batches(self, masks: Any, rows: int) -> bool:
        return (
            isinstance(masks, tuple)
            and all(isinstance(part, np.ndarray) for part in masks)
            and [part.shape for part in masks] == [(rows, size) for size in self.sizes]
        )

    def _is_batch_of_sampling_masks(self, masks: Any, rows: int) -> bool:
        """For `MultiBinary(2)`, a batch of two masks with no 2 also looks like a single mask."""
        if not _has_rows(masks, rows) or any(isinstance(mask, tuple) for mask in masks):
            return False
        if not all(self._is_sampling_mask(np.asarray(mask)) for mask in masks):
            return False
        if np.shape(masks) != self.sizes or np.max(masks) == 2:
            return True
        if isinstance(masks, tuple):  # It has an entry for each component.
            return False
        raise ValueError("they could be one a row, or joint; a joint mask must be boolean here")


def mask_key(space: spaces.Space[Any]) -> str | None:
    """The entry of a Dict observation that holds a mask."""
    keys = space.spaces if isinstance(space, spaces.Dict) else ()
    return next((key for key in MASK_KEYS if key in keys), None)


def _has_rows(masks: Any, rows: int) -> bool:
    is_sequence = isinstance(masks, tuple | list) or np.ndim(masks) > 1
    return is_sequence and len(masks) == rows and not any(map(np.isscalar, masks))


def _innermost_sequences(nested: Any) -> list[Any]:
    if isinstance(nested, tuple | list) and any(hasattr(part, "__len__") for part in nested):
        return [inner for part in nested for inner in _innermost_sequences(part)]
    return [nested]


def _as_flags(values: NDArray[Any]) -> Flags:
    if values.dtype.kind != "b" and not (values.dtype.kind in "iuf" and (values >= 0).all()):
        raise ValueError(f"a mask has 1 for a legal action and 0 for an illegal one, got {values}")
    return values.astype(bool).reshape(-1)
