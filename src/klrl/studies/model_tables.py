"""Statistics and tables for libraries of models."""

from collections.abc import Callable
from typing import Any

import numpy as np

from klrl._checks import Array
from klrl.studies.report import Table
from klrl.studies.statistics import Estimate
from klrl.studies.streams import MARGIN, is_within_margin
from klrl.studies.transfer_tables import Results

_RESAMPLES, _FIRST_TASKS = 2000, 4


def model_tables(results: Results, libraries: int, cap: int) -> list[Table]:
    """Each list in `results` holds as many entries for each of the `libraries`, in turn.

    `cap` is the steps of a run from scratch, and stands for a task that never gets good.
    """
    return [
        _steps_table(results, libraries, cap),
        _returns_table(results, libraries),
        _old_tasks_table(results, libraries),
    ]


def _steps_table(results: Results, libraries: int, cap: int) -> Table:
    rows, names = [], _methods(results)
    for family, methods in results.items():
        steps = {name: _traced(each, "steps_to_good") for name, each in methods.items()}
        capped = {name: each.clip(max=cap) for name, each in steps.items()}
        medians = [f"{_estimate(each, libraries, np.median):.0f}" for each in capped.values()]
        never = [str(np.isinf(each).sum()) for name, each in steps.items() if name != "scratch"]
        rows.append([family, *medians, f"{'; '.join(never)} of {len(steps['library'])}"])
        if "nearest" in methods:
            saved = _estimate(capped["nearest"] - capped["library"], libraries)
            rows[-1] += [f"{saved:+.0f}", _winner(saved)]
    versus = ["Mean saved on nearest", "Better"] if "nearest" in names else []
    return Table(
        f"New tasks: median steps to come within {MARGIN:.0%} of {cap:,} steps from scratch",
        ["Family", *map(str.capitalize, names), "Never", *versus],
        rows,
        [f"Brackets are 95% intervals over {libraries} libraries and their tasks."],
    )


def _returns_table(results: Results, libraries: int) -> Table:
    rows, names = [], _methods(results)
    for family, methods in results.items():
        early = {name: _traced(each, "after_an_episode") for name, each in methods.items()}
        ends = [_traced(methods[name], "curve")[:, -1] for name in ("scratch", "library")]
        rows.append([family, *(f"{each.mean():.4g}" for each in [*early.values(), *ends])])
        if "nearest" in methods:
            gain = _estimate(early["library"] - early["nearest"], libraries)
            rows[-1] += [f"{gain:+.3g}", _winner(gain)]
    versus = ["Library less nearest", "Better"] if "nearest" in names else []
    return Table(
        "New tasks: mean return after one episode",
        ["Family", *map(str.capitalize, names), "Scratch at last", "Library at last", *versus],
        rows,
        ["Nearest starts from the stored model and policy that best fit the task."] * bool(versus),
    )


def _old_tasks_table(results: Results, libraries: int) -> Table:
    rows = []
    for family, methods in results.items():
        own = methods["library"]
        before, after = (np.reshape(own[key], (libraries, -1)) for key in ("on_arrival", "at_end"))
        sizes = [np.mean([each[key] for each in own["sizes"]]) for key in ("library", "stored")]
        rows.append(
            [
                family,
                f"{_estimate((after - before)[:, :_FIRST_TASKS], libraries):+.3g}",
                f"{_estimate(after - before, libraries):+.3g}",
                f"{np.count_nonzero(~is_within_margin(after, before))} of {after.size}",
                *(f"{size / 1000:,.0f}" for size in sizes),
            ]
        )
    gains = [f"The first {_FIRST_TASKS}", "All", f"Over {MARGIN:.0%} worse"]
    return Table(
        "Old tasks: their gain in return since they arrived; and memory, in kB",
        ["Family", *gains, "Library", "Each task stored"],
        rows,
        ["A stored task is its agent's model and policy."],
    )


def _methods(results: Results) -> list[str]:
    return list(next(iter(results.values())))


def _traced(method: dict[str, Any], key: str) -> Array:
    return np.array([trace[key] for trace in method["traces"]], float)


def _winner(gain: Estimate) -> str:
    if gain.low is None or gain.high is None or gain.low <= 0 <= gain.high:
        return "ties"
    return "library" if gain.low > 0 else "nearest"


def _estimate(
    values: Array, libraries: int, statistic: Callable[[Array], Any] = np.mean
) -> Estimate:
    """The statistic, with an interval from a bootstrap of libraries and then of their tasks."""
    if values.size < 2:
        return Estimate(float(statistic(values)), None, None)
    values, rng = values.reshape(libraries, -1), np.random.default_rng(0)
    rows = rng.integers(libraries, size=(_RESAMPLES, libraries, 1))
    resampled = values[rows, rng.integers(values.shape[1], size=(_RESAMPLES, *values.shape))]
    low, high = np.quantile([*map(statistic, resampled)], [0.025, 0.975])
    return Estimate(float(statistic(values)), float(low), float(high))
