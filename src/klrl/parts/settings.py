"""A learner's hyperparameters, as one frozen object that users can read, change and pass in."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from klrl._checks import as_count, as_real
from klrl._state import Stateful


def setting(
    default: Any,
    *,
    least: float = 0,
    most: float = math.inf,
    above: bool = False,
    below: bool = False,
    whole: bool = False,
) -> Any:
    """A number from `least` to `most`, or strictly `above` the one and `below` the other.

    It is whole if `default` is an int or `whole` is set, and may be None if `default` is.
    """
    whole = whole or isinstance(default, int)
    return field(default=default, metadata={"range": (least, most, above, below), "whole": whole})


@dataclass(frozen=True, kw_only=True)
class Settings(Stateful):
    """A subclass is a frozen dataclass of `setting` fields, which are checked when it is made."""

    def __post_init__(self) -> None:
        for each in fields(self):
            name, value = each.name, getattr(self, each.name)
            if isinstance(each.default, bool) and value not in (True, False):
                raise TypeError(f"{name} must be true or false, got {value!r}")
            if "range" not in each.metadata or value is each.default is None:
                continue
            least, most, above, below = each.metadata["range"]
            check: Any = as_count if each.metadata["whole"] else as_real
            number = check(value, name, minimum=least, maximum=most)
            if (above and number == least) or (below and number == most):
                side = "above" if number == least else "below"
                raise ValueError(f"{name} must be {side} {number:g}, got {number:g}")
            object.__setattr__(self, name, number)

    @classmethod
    def of(cls, settings: Self | None, changes: dict[str, Any]) -> Self:
        """`settings`, or the defaults, with some values changed by name."""
        if not isinstance(settings, cls | None):
            raise TypeError(f"settings must be a {cls.__name__}, got {settings!r}")
        names = [each.name for each in fields(cls)]
        if unknown := changes.keys() - set(names):
            raise TypeError(
                f"there is no option {min(unknown)!r}; the settings are {', '.join(names)}"
            )
        return replace(settings or cls(), **changes)

    def _state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _restore(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state)
