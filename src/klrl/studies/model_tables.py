"""Statistics and tables for libraries of models.

In `Results`, each of a family's lists holds as many entries for each of its libraries, in turn.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from klrl._checks import Array
from klrl.studies.report import Table
from klrl.studies.statistics import Estimate
from klrl.studies.streams import MARGIN, is_within_margin
from klrl.studies.transfer_tables import Results

_RESAMPLES, _LEVEL = 10_000, 0.05

Methods = dict[str, Any]  # One family's part of the results.


def model_tables(results: Results) -> list[Table]:
    versus = [_nearest_table(results)] if "nearest" in next(iter(results.values())) else []
    return [_first_episode_table(results), *versus, _training_table(results), _old_table(results)]


def trained_method(methods: Methods) -> str:
    """Of the library and scratch, the one whose trained policies do better from the same starts."""
    return max(("library", "scratch"), key=lambda name: _returns(methods, name, "trained").mean())


def _first_episode_table(results: Results) -> Table:
    rows, names = [], list(next(iter(results.values())))
    for family, methods in results.items():
        firsts, trained = [_returns(methods, name) for name in names], _trained_returns(methods)
        shortfall = _estimate((trained - _returns(methods, "library")) / abs(trained.mean()))
        rows.append([family, *(f"{r.mean():.4g}" for r in [*firsts, trained]), f"{shortfall:+.0%}"])
    return Table(
        "New tasks: mean return of the first episode, with every step counted",
        ["Family", *map(str.capitalize, names), "Trained", "Library's shortfall"],
        rows,
        [
            "Trained is a policy's return from the same start, after training with or without the "
            "library, whichever is better.",
            "Brackets are 95% intervals, from a bootstrap of libraries and then of their tasks.",
        ],
    )


def _nearest_table(results: Results) -> Table:
    rng, rows, means, resampled = np.random.default_rng(0), [], [], []
    for family, methods in results.items():
        own, nearest = (
            np.c_[_returns(methods, name), _by_library(methods, methods[name].get("further", []))]
            for name in ("library", "nearest")
        )
        gains = (own - nearest) / abs(_trained_returns(methods).mean())
        rows.append(_verdict(family, _estimate(gains, level=_LEVEL / len(results))))
        means.append(gains.mean())
        resampled.append(_resampled(gains, np.mean, rng))
    if len(results) > 1:
        low, high = np.quantile(np.mean(resampled, axis=0), [_LEVEL / 2, 1 - _LEVEL / 2])
        rows.append(_verdict("All, pooled", Estimate(float(np.mean(means)), low, high)))
    return Table(
        "The first episode: the library's gain over the nearest task, as a share of Trained",
        ["Family", "Gain", "Better"],
        rows,
        [
            "Nearest has the same planner and updates, but the stored code that fits best.",
            "The families' intervals hold together with 95% confidence, by Bonferroni's rule.",
        ],
    )


def _training_table(results: Results) -> Table:
    rows, names = [], ("scratch", "library")
    for family, methods in results.items():
        steps = [_of_tasks(methods, name, _capped_steps) for name in names]
        ends = [_of_tasks(methods, name, lambda trace: trace["curve"][-1]) for name in names]
        medians = [f"{_estimate(each, np.median):.0f}" for each in steps]
        rows.append([family, *medians, *(f"{each.mean():.4g}" for each in ends)])
    return Table(
        f"New tasks: median steps to within {MARGIN:.0%} of scratch's last return; last returns",
        ["Family", "Scratch, steps", "Library, steps", "Scratch, return", "Library, return"],
        rows,
        ["A task that never gets there counts as taking all the steps that scratch had."],
    )


def _old_table(results: Results) -> Table:
    rows = []
    for family, methods in results.items():
        own = methods["library"]
        before, after = (_by_library(methods, own[key]) for key in ("on_arrival", "at_end"))
        worse = f"{np.count_nonzero(~is_within_margin(after, before))} of {after.size}"
        sizes = [np.mean([each[key] for each in own["sizes"]]) for key in ("library", "stored")]
        kilobytes = [f"{size / 1000:,.0f}" for size in sizes]
        rows.append([family, f"{_estimate(after - before):+.3g}", worse, *kilobytes])
    return Table(
        "Old tasks: their gain in return since they arrived; and memory, in kB",
        ["Family", "Gain", f"Over {MARGIN:.0%} worse", "Library", "Each task stored"],
        rows,
        ["A stored task is its agent's model and policy."],
    )


def _capped_steps(trace: dict[str, Any]) -> float:
    return float(min(trace["steps_to_good"], trace["budget"]))


def _trained_returns(methods: Methods) -> Array:
    return _returns(methods, trained_method(methods), "trained")


def _returns(methods: Methods, name: str, episode: str = "first_episode") -> Array:
    return _of_tasks(methods, name, lambda trace: sum(trace[episode]))


def _of_tasks(methods: Methods, name: str, measure: Callable[[dict[str, Any]], float]) -> Array:
    return _by_library(methods, [*map(measure, methods[name]["traces"])])


def _by_library(methods: Methods, values: list[float]) -> Array:
    """Libraries × tasks."""
    libraries = len(methods["library"]["sizes"])
    return np.array(values, float).reshape(libraries, len(values) // libraries)


def _verdict(label: str, gain: Estimate) -> list[str]:
    is_tie = gain.low is None or gain.high is None or gain.low <= 0 <= gain.high
    return [label, f"{gain:+.0%}", "ties" if is_tie else "library" if gain.value > 0 else "nearest"]


def _estimate(
    values: Array, statistic: Callable[..., Any] = np.mean, level: float = _LEVEL
) -> Estimate:
    if values.size < 2:
        return Estimate(float(statistic(values)), None, None)
    resampled = _resampled(values, statistic, np.random.default_rng(0))
    low, high = np.quantile(resampled, [level / 2, 1 - level / 2])
    return Estimate(float(statistic(values)), float(low), float(high))


def _resampled(values: Array, statistic: Callable[..., Any], rng: np.random.Generator) -> Array:
    """The statistic on bootstrap draws of the libraries (rows), and then of their tasks."""
    libraries, tasks = values.shape
    draws = (
        values[rng.integers(libraries, size=(libraries, 1)), rng.integers(tasks, size=values.shape)]
        for _ in range(_RESAMPLES)
    )
    return np.fromiter(map(statistic, draws), float)
