import numpy as np
import pytest

import klrl


def pytest_report_header():
    return f"klrl: {klrl.build_info()}"


@pytest.fixture
def rng():
    return np.random.default_rng(0)
