import json

import numpy as np
import pytest
from scipy import stats

from klrl.studies.report import to_json
from klrl.studies.runs import Run
from klrl.studies.statistics import Estimate, mean_estimate, median_estimate

pytestmark = pytest.mark.portable


@pytest.mark.parametrize("count", [2, 10, 200])
def test_mean_interval_is_students(count, rng):
    samples = rng.normal(size=count)
    estimate = mean_estimate(samples)
    expected = stats.t.interval(0.95, count - 1, samples.mean(), stats.sem(samples))
    assert (estimate.low, estimate.high) == pytest.approx(expected, rel=1e-5)


def test_median_interval_covers_the_truth(rng):
    estimates = [median_estimate(rng.normal(size=21)) for _ in range(100)]
    assert sum(estimate.low < 0 < estimate.high for estimate in estimates) >= 88


def test_json_is_strict():
    data = {"a": np.array([1.0, np.nan]), "b": Estimate(1.0, None, None)}
    assert json.loads(to_json(data)) == {
        "a": [1, None],
        "b": {"value": 1, "low": None, "high": None},
    }


def test_a_stopped_run_goes_on_from_its_checkpoints(tmp_path):
    done = []

    def square(x, fail_at):
        if x == fail_at:
            raise OSError("stopped")
        done.append(x)
        return np.array([x * x])

    run = Run(checkpoints=tmp_path)
    with pytest.raises(OSError, match="stopped"):
        run.map("squares", square, [(x, 2) for x in range(4)])
    assert np.ravel(run.map("squares", square, [(x, -1) for x in range(4)])).tolist() == [
        0,
        1,
        4,
        9,
    ]
    assert done == [0, 1, 2, 3]
