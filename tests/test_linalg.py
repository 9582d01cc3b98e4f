import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from helpers import threads
from klrl import _core

# Both sides of a strip, a packet and a panel at every vector width.
EDGES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 16, 17, 23, 24, 25]


def every_form(a, b):
    yield _core.matmul(a, b, False, False)
    yield _core.matmul(a.T.copy(), b, True, False)
    yield _core.matmul(a, b.T.copy(), False, True)


def test_products_are_exact_on_whole_numbers_at_every_edge(rng):
    across_blocks = [(513, 257, 145), (512, 256, 144), (1, 300, 150), (150, 300, 1), (7, 35, 1201)]
    across_blocks += [(151, 37, 3), (300, 19, 8)]
    for rows, depth, columns in [*itertools.product(EDGES, [0, 1, 19], EDGES), *across_blocks]:
        a, b = rng.integers(-9, 9, (rows, depth)), rng.integers(-9, 9, (depth, columns))
        for found in every_form(1.0 * a, 1.0 * b):
            assert_array_equal(found, a @ b)


def test_an_entry_does_not_depend_on_its_place_or_on_threads(rng):
    a, b = rng.normal(size=(100, 1100)), rng.normal(size=(1100, 30))
    with threads(3):
        whole = _core.matmul(a, b, False, False)
    for part in every_form(a[5:12], b[:, 3:8].copy()):
        assert_array_equal(part, whole[5:12, 3:8])


@pytest.mark.parametrize("m", [*EDGES, 32, 33, 150])
def test_solves_match_lapack(m, rng):
    a = rng.normal(size=(m, m))
    positive, general = a @ a.T + np.eye(m), a - np.diag(a.diagonal()) * (m > 1)
    for columns in [0, 1, 5, 13, 49, 97]:
        b = rng.normal(size=(m, columns))
        assert_allclose(_core.solve_positive(positive, b), np.linalg.solve(positive, b), atol=1e-10)
        assert_allclose(_core.solve_general(general, b), np.linalg.solve(general, b), atol=1e-8)


def test_an_indefinite_system_and_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="positive definite"):
        _core.solve_positive(np.diag(np.r_[np.ones(40), -1]), np.ones((41, 1)))
    with pytest.raises(ValueError, match="shapes"):
        _core.matmul(np.ones((2, 3)), np.ones((2, 3)), False, False)


@pytest.mark.parametrize("rows, columns", [(513, 145), (1300, 419), (3000, 200)])
def test_the_gram_of_many_rows_is_exact_on_whole_numbers(rows, columns, rng):
    features, roots = rng.integers(-9, 9, (rows, columns)), rng.integers(0, 4, rows)
    regression = _core.Regression()
    regression.add(1.0 * features)
    regression.add(1.0 * features, 1.0 * roots**2)
    expected = features.T * (1.0 + roots**2) @ features
    assert_array_equal(regression.state()["gram"], np.triu(expected))


@pytest.mark.parametrize("outputs", [1, 2, 7])
def test_a_regression_rounds_alike_on_any_number_of_threads(outputs, rng):
    features, targets = rng.normal(size=(2001, 403)), rng.normal(size=(2001, outputs))
    found = []
    for count in (1, 2, 3):
        with threads(count):
            regression = _core.Regression()
            regression.add(features)
            regression.factorize(0.0)
            found.append(_core.matmul(features, regression.fit(features, targets)))
        assert_array_equal(found[-1], found[0])
    assert_allclose(found[0], features @ np.linalg.lstsq(features, targets)[0], atol=1e-12)
