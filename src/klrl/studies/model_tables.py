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
    """Each list in `results` holds as many entries for each of the `libraries`, in turn."""

    def estimate(values: Any, statistic: Callable[[Array], Any] = np.mean) -> Estimate:
        return _over_libraries(np.reshape(values, (libraries, -1)), statistic)

    speed, early, kept = [], [], []
    for family, methods in results.items():
        steps, returns = (
            {method: np.array([*map(get, each["traces"])]) for method, each in methods.items()}
            for get in (lambda t: min(t["steps_to_good"], cap), lambda t: t["after_an_episode"])
        )
        speed.append([family, *(f"{estimate(each, np.median):.0f}" for each in steps.values())])
        references = [trace["reference"] for trace in methods["scratch"]["traces"]]
        means = [np.mean(references), *(each.mean() for each in returns.values())]
        early.append([family, *(f"{mean:.4g}" for mean in means)])
        if "nearest" in methods:
            gain = estimate(returns["library"] - returns["nearest"])
            verdict = (
                "ties"
                if gain.low is None or gain.high is None or gain.low <= 0 <= gain.high
                else "library"
                if gain.low > 0
                else "nearest"
            )
            early[-1] += [f"{gain:+.3g}", verdict]

        own = methods["library"]
        before, after = (np.reshape(own[key], (libraries, -1)) for key in ("on_arrival", "at_end"))
        library, stored = (
            np.mean([each[key] for each in own["sizes"]]) / 1000 for key in ("library", "stored")
        )
        kept.append(
            [
                family,
                f"{estimate((after - before)[:, :_FIRST_TASKS]):+.3g}",
                f"{estimate(after - before):+.3g}",
                f"{np.count_nonzero(~is_within_margin(after, before))} of {after.size}",
                f"{library:,.0f}",
                f"{stored:,.0f}",
            ]
        )

    names = [method.capitalize() for method in methods]
    versus = ["Library less nearest", "Better"] if "nearest" in methods else []
    return [
        Table(
            f"New tasks: median steps to come within {MARGIN:.0%} of {cap:,} steps from scratch",
            ["Family", *names],
            speed,
            [f"Brackets are 95% intervals over {libraries} libraries and their tasks."],
        ),
        Table(
            "New tasks: mean return after one episode",
            ["Family", "Scratch, at its end", *names, *versus],
            early,
            ["Nearest starts from the stored model and policy that best fit the task."]
            * bool(versus),
        ),
        Table(
            "Old tasks: their gain in return since they arrived; and memory, in kB",
            [
                "Family",
                f"The first {_FIRST_TASKS}",
                "All",
                f"Over {MARGIN:.0%} worse",
                "Library",
                "Each task stored",
            ],
            kept,
            ["A stored task is its agent's model and policy."],
        ),
    ]


def _over_libraries(values: Array, statistic: Callable[[Array], Any]) -> Estimate:
    """A bootstrap of the rows, which are libraries, and then of each row's tasks."""
    if values.size < 2:
        return Estimate(float(statistic(values)), None, None)
    rng = np.random.default_rng(0)
    rows = rng.integers(len(values), size=(_RESAMPLES, len(values), 1))
    resampled = values[rows, rng.integers(values.shape[1], size=(_RESAMPLES, *values.shape))]
    low, high = np.quantile([*map(statistic, resampled)], [0.025, 0.975])
    return Estimate(float(statistic(values)), float(low), float(high))
