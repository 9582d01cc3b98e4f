"""Observations, actions and rewards against time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from gymnasium import spaces

from klrl._checks import Array
from klrl.cli.output import printable
from klrl.cli.recording import Recording
from klrl.studies.report import new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Signals: TypeAlias = dict[str, Array]

_MOST_PANELS = {"observation": 10, "action": 4}
_LINES_PER_PANEL = 4
# Signals share a panel only if each spans this share of its height.
_MIN_PANEL_SHARE = 0.5
# A signal that changes in at most this share of the steps is treated as a setpoint.
_SETPOINT_CHANGE_RATE = 0.05


def episode_figure(recording: Recording, title: str) -> "Figure":
    """Stacked panels. Signals with similar ranges, such as a level and its target, share one."""
    panels: list[tuple[str, Signals]] = []
    for name, space, values in [
        ("observation", recording.observation_space, recording.observations),
        ("action", recording.action_space, recording.actions),
    ]:
        signals = dict(_signals(name, space, values))
        groups = _grouped(signals)[: _MOST_PANELS[name]]
        panels += [(name, group) for group in groups]
        if (count := sum(map(len, groups))) < len(signals):
            title += f", {count} of {len(signals)} {name} values"
    panels.append(("reward", {"reward": np.array(recording.rewards)}))

    figure, _ = new_figure(len(panels), sharex=True)
    figure.set_size_inches(10, 0.8 + 1.5 * len(panels))
    starts = np.flatnonzero(recording.starts)[1:]
    steps = np.insert(np.arange(len(recording.rewards)), starts, starts)
    for axes, (name, signals) in zip(figure.axes, panels, strict=True):
        style = "default" if name == "observation" else "steps-post"
        for signal in signals.values():  # A NaN breaks the line between episodes.
            axes.plot(steps, np.insert(signal, starts, np.nan), linewidth=1.1, drawstyle=style)
        labels = map(printable, signals)
        legend = axes.legend(axes.lines, labels, loc=(1.01, 0.1), frameon=False, fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
        for start in starts:
            axes.axvline(start, color="grey", linestyle=":", linewidth=1)
        axes.grid(alpha=0.25)
        axes.margins(x=0.005)
    figure.axes[-1].set_xlabel("Step")
    figure.suptitle(printable(title), parse_math=False, size="medium")
    return figure


def _signals(name: str, space: spaces.Space[Any], values: list[Any]) -> Iterator[tuple[str, Array]]:
    """A discrete value is drawn as its number."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _signals(f"{name}[{key}]", part, [value[key] for value in values])
        return
    if space.shape is None:
        values = [spaces.flatten(space, value) for value in values]
    columns = np.array([np.ravel(value) for value in values], float).T
    for index, column in enumerate(columns):
        yield (name if len(columns) == 1 else f"{name}[{index}]"), column


def _grouped(signals: Signals) -> list[Signals]:
    groups: list[Signals] = []
    for label, values in signals.items():
        for group in groups:
            if len(group) < _LINES_PER_PANEL and _are_alike([*group.values(), values]):
                group[label] = values
                break
        else:
            groups.append({label: values})
    return groups


def _are_alike(signals: list[Array]) -> bool:
    """Whether each would fill half of a shared panel. A setpoint need only lie within it."""
    moving = [
        each
        for each in signals
        if np.count_nonzero(np.diff(each)) > _SETPOINT_CHANGE_RATE * len(each)
    ]
    spans = [np.ptp(each) for each in moving or signals]
    return bool(min(spans) >= _MIN_PANEL_SHARE * np.ptp(signals))
