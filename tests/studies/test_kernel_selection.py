import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from klrl.studies.grid_search import MAX_GRID_POINTS, grid_points
from klrl.studies.kernel_selection import CONTROL, FULL_METHOD, GRIDS, Comparison, Outcome
from klrl.studies.mountain_car import FULL
from klrl.studies.runs import Run

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("study", ["mountain_car", "sailboat", "capture_go"])
def test_every_method_gets_the_same_steps_and_the_report_is_written(monkeypatch, tmp_path, study):
    module = import_module(f"klrl.studies.{study}")
    tiny = replace(module.QUICK, steps=6000, seeds=1, episodes=2)
    monkeypatch.setattr(module, "QUICK", tiny)
    report = module.reproduce(Run(quick=True, checkpoints=tmp_path / "checkpoints"))
    report.write(tmp_path)

    data = json.loads((tmp_path / "results.json").read_text())
    methods = data.get("tactical", data)["methods"]
    assert [row[0] for row in report.tables[0].rows] == list(methods) and len(methods) == 7
    assert all(6000 <= method["steps"][0] < 7000 for method in methods.values())
    assert methods[CONTROL]["kernels"][0] in [methods[grid]["kernels"][0] for grid in GRIDS]
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_the_table_says_where_selection_does_not_beat_the_grid():
    scores = {
        GRIDS[0]: [0, 0, 0, 0, 0],
        GRIDS[1]: [5, 5, 5, 5, 5],
        FULL_METHOD: [6, 7, 8, 7, 6],
        "mixed": [6, 7, 8, 1, 2],
        CONTROL: [4, 4, 4, 4, 9],
    }
    outcomes = {name: [Outcome([s], 0, None, None) for s in row] for name, row in scores.items()}
    table = Comparison(replace(FULL, seeds=5), outcomes).table()
    assert [row[-1] for row in table.rows] == ["", "", "yes", "not clearly", "no"]


@pytest.mark.parametrize(
    ("axes", "count", "levels"), [(2, 25, 5), (3, 27, 3), (26, MAX_GRID_POINTS, 3)]
)
def test_a_grid_spans_its_ranges_with_distinct_points(rng, axes, count, levels):
    points = grid_points([(0.25, 4)] * axes, rng)
    assert np.unique(points, axis=0).shape == (count, axes)
    assert np.unique(points) == pytest.approx(np.geomspace(0.25, 4, levels))
