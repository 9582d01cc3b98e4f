import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import oracles
from klrl import _core

KERNEL = klrl.Matern(1.0, nu=1.5, variance=2.0)


def dictionary_of(points, kernel=KERNEL):
    dictionary = _core.Dictionary(kernel.native, points.shape[1])
    dictionary.admit_in_order(points, 0.0, len(points))
    return dictionary


@pytest.mark.parametrize("m", [1, 3, 4, 5, 24, 25, 70])
def test_features_are_the_whitened_kernel_rows(m, rng):
    points, X = rng.normal(size=(m, 3)), rng.normal(size=(300, 3))
    dictionary = dictionary_of(points)
    assert_allclose(dictionary.features(X), oracles.features(KERNEL, points, X), atol=1e-10)
    weights = rng.normal(size=(m, 2))
    expansion = oracles.gram(KERNEL, X, points) @ dictionary.coefficients(weights)
    assert_allclose(expansion, dictionary.features(X) @ weights, atol=1e-9)


def test_pivoting_takes_one_of_the_most_novel_points_until_none_is_left(rng):
    X, kernel = rng.normal(size=(400, 2)), klrl.RBF(1.0)
    dictionary = dictionary_of(X[:3], kernel)
    chosen = [0, 1, 2, *dictionary.admit_pivots(X, 1e-3, 400)]
    for count in range(3, len(chosen) + 1):
        novelty = 1 - (oracles.features(kernel, X[chosen[:count]], X) ** 2).sum(1)
        if count < len(chosen):
            assert novelty[chosen[count]] >= 0.25 * novelty.max() - 1e-9
    assert novelty.max() <= 1e-3
    assert_allclose(dictionary.features(X), oracles.features(kernel, X[chosen], X), atol=1e-8)


@pytest.mark.parametrize("index", [0, 7, 28, 29])
def test_removal_hands_over_the_rotations_to_the_new_basis(index, rng):
    points, X = rng.normal(size=(30, 3)), rng.normal(size=(10, 3))
    dictionary = dictionary_of(points)
    rotated = dictionary.features(X)
    for i, (c, s) in enumerate(dictionary.remove(index), start=index):
        rotated[:, i : i + 2] = rotated[:, i : i + 2] @ [[c, -s], [s, c]]
    expected = oracles.features(KERNEL, np.delete(points, index, axis=0), X)
    assert_allclose(dictionary.features(X), expected, atol=1e-10)
    assert_allclose(rotated[:, :-1], expected, atol=1e-10)


@pytest.mark.parametrize("m", [1, 2, 8, 9, 16, 17, 33])  # around the edges of registers
def test_removals_in_any_order_keep_the_features_right(m, rng):
    points, X = rng.normal(size=(m, 3)), rng.normal(size=(4, 3))
    for first in range(m):
        dictionary, left, index = dictionary_of(points), points, first
        while len(left) > 1:
            dictionary.remove(index)
            left = np.delete(left, index, axis=0)
            index = rng.integers(len(left))
            if len(left) % 8 <= 1:
                assert_allclose(
                    dictionary.features(X), oracles.features(KERNEL, left, X), atol=1e-9
                )
        dictionary.remove(0)
        assert dictionary.features(X).shape == (4, 0)


def test_change_of_basis_is_the_projection(rng):
    old, new = rng.normal(size=(20, 2)), rng.normal(size=(12, 2))
    weights = rng.normal(size=(20, 1))
    projected = dictionary_of(new).change_of_basis(dictionary_of(old)) @ weights
    # A projection agrees with the function at the new points.
    assert_allclose(
        oracles.features(KERNEL, new, new) @ projected,
        oracles.features(KERNEL, old, new) @ weights,
        atol=1e-8,
    )


def test_duplicates_and_points_of_zero_norm_are_not_admitted():
    points = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 0.0], [2.0, 0.0], [1.0, 1.0]])
    assert_array_equal(dictionary_of(points, klrl.Linear()).points, points[[1, 4]])


def test_state_restores_exactly_and_is_checked(rng):
    X = rng.normal(size=(40, 2))
    dictionary = dictionary_of(X)
    assert_array_equal(pickle.loads(pickle.dumps(dictionary)).features(X), dictionary.features(X))
    state = dictionary.state()
    with pytest.raises(ValueError, match="factor"):
        _core.Dictionary.from_state(state | {"factor": state["factor"][:-1]})


# Both sides of a panel and of a block of columns; a rank past one group of layers; and one that
# outgrows the room that the features start with.
@pytest.mark.parametrize(
    ("n", "size"),
    [*((n, n) for n in (1, 5, 6, 7, 11, 12, 13, 23, 24, 25, 143, 145)), (450, 400), (40_000, 130)],
)
@pytest.mark.parametrize("known", [0, 5])
def test_pivoting_leaves_the_cholesky_factor_of_its_points(n, size, known, rng):
    X, probes = rng.normal(size=(known + n, 4)), rng.normal(size=(5, 4))
    dictionary = dictionary_of(X[:known])
    chosen = dictionary.admit_pivots(X[known:], 0.0, known + size)
    assert len(set(chosen)) == size
    points = np.vstack([X[:known], X[known:][chosen]])
    assert_array_equal(dictionary.points, points)
    assert_allclose(
        dictionary.features(probes), oracles.features(KERNEL, points, probes), atol=1e-9
    )
