import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import oracles
from klrl.selection.likelihood import predictive_likelihood
from klrl.selection.priors import KernelFamily, LogUniform
from klrl.selection.sampler import Sampler

pytestmark = pytest.mark.portable

RANGES = {"a": (0.1, 10), "b": ([0.1, 1], [1, 100])}


def closeness(candidate):
    return -np.square(np.log([candidate["a"] / 3, *(candidate["b"] / [0.2, 40])])).sum()


def sampler(count=25, temperature=None, perturbation=0.0):
    settings = {"temperature": temperature, "perturbation": perturbation}
    return Sampler(LogUniform(RANGES), n_particles=count, seed=0, **settings)


def test_it_finds_the_peak_whatever_the_scale_of_the_score():
    result = klrl.smc(closeness, RANGES, generations=20, rng=0)
    assert_allclose([result.best["a"], *result.best["b"]], [3, 0.2, 40], rtol=0.1)
    assert result.score == closeness(result.best)
    scaled = klrl.smc(lambda c: 1e9 * closeness(c), RANGES, generations=20, rng=0)
    assert_array_equal(scaled.parameters, result.parameters)


def test_the_centre_survives_noise(rng):
    result = klrl.smc(lambda c: closeness(c) + rng.normal(0, 0.3), RANGES, generations=40, rng=1)
    assert closeness(result.centre) > -0.3


def test_the_predictive_likelihood_finds_the_column_that_matters(rng):
    X = rng.uniform(-2, 2, (60, 2))
    score = predictive_likelihood(X, np.sin(3 * X[:, 0]) + rng.normal(0, 0.1, 60), noise=0.01)
    best = klrl.smc(score, KernelFamily(klrl.RBF(), expanded=2), generations=5, rng=0).best
    assert 0.4 < best.length_scale[0] < 1.2 and best.length_scale[1] > 4


def test_a_family_can_search_the_variance_and_the_noise(rng):
    x = rng.uniform(-4, 4, 80)
    y = 20 * np.sin(2 * x) + rng.normal(0, 2, 80)
    family = KernelFamily(klrl.RBF(), variances=(0.01, 1e4), noise=(1e-3, 100))
    result = klrl.smc(predictive_likelihood(x, y), family, generations=25, perturbation=0.2, rng=0)
    best = klrl.fit_kernel(klrl.RBF(), x, y)
    assert result.score > best.log_likelihood - 1
    assert result.best.noise == pytest.approx(best.noise, rel=0.3)
    assert result.best.kernel.variance > 100


def test_each_part_has_its_own_lengths_and_variance():
    kernel = klrl.Periodic(period=7) * klrl.RationalQuadratic() + 1
    built = KernelFamily(kernel, variances=(1, 2)).build([2, 3, 4, 5, 6])
    assert built == klrl.Periodic(2, 7, 4) * klrl.RationalQuadratic(3, 1, 5) + 6


def test_workers_do_not_change_the_result():
    with parallel_config(backend="threading"):
        results = [klrl.smc(closeness, RANGES, n_jobs=n, generations=3, rng=2) for n in (1, 3)]
    assert_array_equal(*(result.generations[-1].parameters for result in results))


@pytest.mark.parametrize("temperature", [None, 0.5])
def test_weights_and_systematic_resampling(rng, temperature):
    run, scores = sampler(temperature=temperature), rng.normal(size=25)
    before, parents = run.parameters, run.advance(scores)
    expected = np.exp(scores / 0.5 if temperature else 4 * scores.argsort().argsort() / 24)
    assert_allclose(run.generations[0].weights, expected / expected.sum())
    assert (abs(np.bincount(parents, minlength=25) - 25 * expected / expected.sum()) < 1).all()
    assert_array_equal(run.parameters, before[parents])


def test_ties_share_a_weight_and_minus_infinity_has_none():
    run = sampler(4)
    assert set(run.advance([-np.inf, 1, 1, -np.inf])) == {1, 2}
    assert run.generations[0].effective_size == pytest.approx(2)


KERNELS = [
    klrl.RBF(0.7, 2.0),
    klrl.Matern([1, 2, 3], nu=1.5),
    klrl.Linear(0.5),
    klrl.Polynomial(3, 0.5, 2.0),
    klrl.Polynomial(2, 0.0),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("expanded", [None, 3])
def test_a_family_stretches_the_inputs_of_any_kernel(rng, kernel, expanded):
    family, X = KernelFamily(kernel, expanded=expanded), rng.normal(size=(6, 3))
    factors = family.sample(5, rng)[0]
    assert len(factors) == (expanded or 1)
    assert_allclose(family.build(factors)(X), oracles.gram(kernel, X / factors), rtol=1e-9)


def test_each_part_has_its_own_factors():
    family = KernelFamily(klrl.RBF(dims=[0, 2]) * (klrl.Delta(dims=1) + 0.5), expanded=3)
    expected = klrl.RBF([2, 3], dims=[0, 2]) * (klrl.Delta(1 / 16, dims=1) + 0.5)
    assert family.build([2, 3, 4]) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": {"a": (0, 1)}}, r"prior\['a'\] must be \(low, high\)"),
        ({"prior": {}}, "at least one"),
        ({"prior": 3}, "prior must be"),
        ({"score": 3}, "score must be a function"),
        ({"score": lambda c: None}, "one number"),
        ({"score": lambda c: np.nan}, "NaN"),
        ({"score": lambda c: -np.inf}, "every particle"),
        ({"n_particles": 1}, "n_particles"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        klrl.smc(**{"score": closeness, "prior": RANGES} | arguments)
