"""Statistics and tables for learners on streams of tasks."""

from typing import Any

import numpy as np

from klrl.studies.report import Table
from klrl.studies.statistics import mean_estimate, median_estimate, share_estimate
from klrl.studies.streams import MARGIN, is_within_margin

# By family, then method. Every method has "traces", in the order of scratch's, and all but scratch
# have "on_arrival", "at_end" and "sizes".
Results = dict[str, dict[str, dict[str, list[Any]]]]


def summarise(results: Results, steps: int) -> list[dict[str, Any]]:
    return [
        {"family": family, "method": method}
        | _speed(result["traces"], methods["scratch"]["traces"], steps)
        | ({} if method == "scratch" else _retention(result))
        for family, methods in results.items()
        for method, result in methods.items()
    ]


def _speed(traces: list[Any], scratch: list[Any], steps: int) -> dict[str, Any]:
    paired = scratch[: len(traces)]
    own, alone = (np.array([t["steps_to_good"] for t in side]) for side in (traces, paired))
    final, final_alone = (np.array([t["curve"][-1] for t in side]) for side in (traces, paired))
    capped = np.minimum(own, steps)
    return {
        "new_tasks": len(traces),
        "median_steps": median_estimate(capped),
        "times_fewer": np.median(np.minimum(alone, steps)) / np.median(capped),
        "mean_steps": mean_estimate(capped),
        "never": share_estimate(np.isinf(own)),
        "return": mean_estimate(final),
        "gain": mean_estimate(final - final_alone),
    }


def _retention(result: dict[str, list[Any]]) -> dict[str, Any]:
    before, after, sizes = (
        np.array(result["on_arrival"]),
        np.array(result["at_end"]),
        result["sizes"],
    )
    return {
        "kept_tasks": len(before),
        "on_arrival": mean_estimate(before),
        "at_end": mean_estimate(after),
        "forgotten": share_estimate(~is_within_margin(after, before)),
        "sizes": {name: np.mean([each[name] for each in sizes]) for name in sizes[0]},
    }


def transfer_tables(summary: list[dict[str, Any]], steps: int) -> list[Table]:
    # One more decimal for each power of ten that the returns fall short of 100.
    typical = min(abs(row["return"].value) for row in summary)
    returns = f".{int(np.clip(2 - np.floor(np.log10(typical + 1e-9)), 0, 6))}f"
    learners = [row for row in summary if row["method"] != "scratch"]
    return [
        _table(
            f"New tasks: steps to come within {MARGIN:.0%} of a policy trained three times as long",
            summary,
            [
                ("Tasks", "new_tasks", "d"),
                ("Median", "median_steps", ".0f"),
                ("Times fewer", "times_fewer", ".1f"),
                ("Mean", "mean_steps", ".0f"),
                ("Never", "never", ".1%"),
            ],
            f"Probes and trials count as steps, and a task that never arrives counts as {steps:,}.",
        ),
        _table(
            f"New tasks: return after {steps:,} steps",
            summary,
            [("Return", "return", returns), ("Gain on scratch", "gain", returns)],
            "Brackets are 95% intervals over tasks. Comparisons with scratch are paired.",
        ),
        _table(
            "Old tasks: return on arrival, and at the end of the stream",
            learners,
            [
                ("Tasks", "kept_tasks", "d"),
                ("On arrival", "on_arrival", returns),
                ("At the end", "at_end", returns),
                (f"Over {MARGIN:.0%} worse", "forgotten", ".1%"),
            ],
            "Fine-tuning and stored policies keep every policy whole.",
        ),
        _memory_table([row for row in learners if row["method"] == "library"]),
    ]


def _table(
    title: str, rows: list[dict[str, Any]], columns: list[tuple[str, str, str]], note: str
) -> Table:
    return Table(
        title,
        ["Family", "Method", *(heading for heading, _, _ in columns)],
        [
            [row["family"], row["method"], *(format(row[key], spec) for _, key, spec in columns)]
            for row in rows
        ],
        [note],
    )


def _memory_table(libraries: list[dict[str, Any]]) -> Table:
    def cells(sizes: dict[str, float]) -> list[str]:
        kilobytes = {name: f"{size / 1000:,.1f}" for name, size in sizes.items()}
        return [
            f"{sizes['tasks']:.0f}",
            kilobytes["acting"],
            kilobytes["residuals"],
            kilobytes["whole"],
            f"{sizes['whole'] / sizes['acting']:.1f}",
            kilobytes["pruned"],
            kilobytes["state"],
        ]

    columns = ["Tasks", "For acting", "Of it residuals", "Whole policies", "Times smaller"]
    return Table(
        "Memory of a library, in kB",
        ["Family", *columns, "Pruned policies", "Full state"],
        [[row["family"], *cells(row["sizes"])] for row in libraries],
        ["Pruned policies share nothing, and are each pruned to the residuals' tolerance."],
    )
