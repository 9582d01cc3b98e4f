"""What the reader found in a log."""

from dataclasses import dataclass

from klrl._state import Stateful, entries
from klrl.models.tables import Names

LEAST_UNEXPLAINED = 0.01


@dataclass(frozen=True)
class LogReport(Stateful, saved_as="LogReport"):
    """What `add_transitions` found in the latest log. Print it for a summary.

    - `rows`: how many were given, with those that were set aside.
    - `episodes`: the unbroken stretches that the other rows make.
    - `gaps`: the breaks between those that `terminated` and `truncated` do not mark.
    - `set_aside`: the number of rows that were left out, for each reason.
    - `estimated_endings`: the terminated rows whose final observation had to be estimated.
    - `turned_round`: whether the log came newest first.
    - `interpolated`: the observations' columns that look linearly interpolated, by name, or by
      position if they have no names.
    - `unexplained`: for each column of the actions, the share of its variance that recent
      observations and actions do not explain.
    - `observation_names`, `action_names`: the columns in the order that the agent uses, or None if
      no log has named them.
    """

    _saved = entries(
        "rows",
        "episodes",
        "gaps",
        "set_aside",
        "estimated_endings",
        "turned_round",
        "interpolated",
        "unexplained",
        "observation_names",
        "action_names",
    )

    rows: int
    episodes: int
    gaps: int
    set_aside: dict[str, int]
    estimated_endings: int
    turned_round: bool
    interpolated: tuple[str | int, ...]
    unexplained: tuple[float, ...]
    observation_names: Names | None
    action_names: Names | None

    @property
    def shows_action_effects(self) -> bool:
        """Whether every action varies enough by itself for the log to show what it does."""
        return min(self.unexplained) >= LEAST_UNEXPLAINED

    def __str__(self) -> str:
        sizes = counted(self.rows, "row"), counted(self.episodes, "episode")
        lines = [f"A log of {sizes[0]}, in {sizes[1]}, with {counted(self.gaps, 'gap')}."]
        if self.turned_round:
            lines.append("It came newest first, and was turned round.")
        lines += [f"Set aside: {counted(n, 'row')} {why}." for why, n in self.set_aside.items()]
        if self.estimated_endings:
            endings = counted(self.estimated_endings, "ending")
            lines.append(f"The final observation was missing at {endings}, and was estimated.")
        if self.interpolated:
            listed = ", ".join(f"column {column!r}" for column in self.interpolated)
            lines.append(f"Readings look linearly interpolated in {listed}.")
        names = self.action_names or range(len(self.unexplained))
        shares = ", ".join(
            f"{share:.1%} in action {name!r}"
            for name, share in zip(names, self.unexplained, strict=True)
        )
        verdict = "can" if self.shows_action_effects else "cannot"
        lines.append(f"It {verdict} show what the actions do. Unexplained variance: {shares}.")
        return "\n".join(lines)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
