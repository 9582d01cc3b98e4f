import sys

import numpy as np
import pytest

import klrl


def pytest_report_header():
    return f"klrl: {klrl.build_info()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("memory") and sys.platform != "linux":
        pytest.skip("only Linux has /proc, and enforces RLIMIT_AS")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
