"""Follows a task's code from one step to the next."""

from typing import Any

import numpy as np

from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.lifelong.models.coding import (
    CHANGE_RATIO,
    CONFIRMING_STEPS,
    MIN_RUN,
    Code,
    fit_code,
    latest_change,
    typical_errors,
)
from klrl.parts.functions import even_sample

_WINDOW = 200  # The code is refitted at each of this many steps. Later ones add little.
_RECENT = 2 * CONFIRMING_STEPS
_SEARCH_GAP = 5  # The search for a change is slow, so it runs at most once in this many steps.


class Tracker(Stateful, saved_as="CodeTracker"):
    """Holds the evidence of the first steps since the task last changed, and of the latest ones.

    A few steps in a state that the library knows badly look just like a change. So the code follows
    a suspected change at once, and the earlier steps are kept until more have confirmed it.
    """

    _saved = entries("evidence", "fit", "steps", "changed_at", "suspected")

    def __init__(self, evidence: Array, steps: int) -> None:
        """`evidence` is of the steps up to number `steps`, and may go back before the first."""
        evidence = evidence[latest_change(evidence) :]
        self.evidence = evidence[np.sort(even_sample(len(evidence), _WINDOW))]
        self.fit: tuple[Any, ...] = tuple(fit_code(self.evidence))
        self.steps, self.changed_at = steps, 0
        self.suspected = 0  # So many of the latest rows seem to come after a change.

    @property
    def code(self) -> Code:
        return Code(*self.fit)

    @property
    def is_settled(self) -> bool:
        return len(self.evidence) > _WINDOW and not self.suspected

    def add(self, evidence: Array) -> bool:
        """Takes one more step's evidence, or no rows. Returns whether that confirms a change."""
        self.steps += 1
        self.evidence = np.concatenate([self.evidence, evidence])
        if len(self.evidence) > _WINDOW + _RECENT:
            self.evidence = np.delete(self.evidence, _WINDOW, axis=0)
        self.suspected += len(evidence) * bool(self.suspected)
        if self.steps % _SEARCH_GAP == 0 and (self.suspected or self._is_surprised()):
            change = latest_change(self.evidence, MIN_RUN)
            self.suspected = change and len(self.evidence) - change
            self.fit = tuple(fit_code(self.evidence[change:]))
            if self.suspected >= CONFIRMING_STEPS:
                self.changed_at = max(self.steps - self.suspected, 0)
                self.evidence, self.suspected = self.evidence[change:], 0
                return True
        elif not self.is_settled:
            self.fit = tuple(fit_code(self.evidence[-self.suspected :], self.code.mean))
        return False

    def _is_surprised(self) -> bool:
        if len(self.evidence) < 2 * MIN_RUN:
            return False
        errors = typical_errors(self.code.mean, self.evidence[-MIN_RUN:])
        return bool((errors > CHANGE_RATIO * self.code.errors).any())
