import copy
import pickle
from typing import ClassVar

import cloudpickle
import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import oracles
from helpers import copies_of, run_python, threads
from klrl.sklearn import OnlineGPRegressor

pytestmark = pytest.mark.portable


class Bell(klrl.CustomKernel):
    parameters: ClassVar = {"width": 1.0}

    @staticmethod
    def gram(X, Y, width):
        return np.exp(-np.square((X[:, None] - Y) / width).sum(axis=-1) / 2)


class CompiledBell(klrl.CustomKernel):
    parameters: ClassVar = {"width": 1.0}

    @numba.cfunc(klrl.CustomKernel.NUMBA_SIGNATURE)
    def compiled(x, y, d, parameters):
        total = 0.0
        for k in range(d):
            total += ((x[k] - y[k]) / parameters[0]) ** 2
        return np.exp(-total / 2)


both = pytest.mark.parametrize("kind", [Bell, CompiledBell])


@both
def test_values_and_derivatives_are_the_built_in_kernels(kind, rng):
    own = kind(2.0, width=0.7, dims=[2, 0]) * klrl.Linear() + 1
    built_in = klrl.RBF(0.7, 2.0, dims=[2, 0]) * klrl.Linear() + 1
    X, Y, W = rng.normal(size=(11, 3)), rng.normal(size=(270, 3)), rng.normal(size=(11, 270))
    assert_allclose(own(X, Y), oracles.gram(built_in, X, Y), atol=1e-13)
    assert_allclose(own(X.astype(np.float32)), built_in(X), atol=1e-5)
    assert_allclose(own.diag(X), built_in.diag(X))
    assert_allclose(own.gradient(X, Y, W.T), built_in.gradient(X, Y, W.T), atol=1e-6)
    found, expected = own.parameter_gradient(X, Y, W), built_in.parameter_gradient(X, Y, W)
    expected["k1__k1__width"] = expected.pop("k1__k1__length_scale")
    assert found == pytest.approx(expected, abs=1e-6)


@both
def test_every_primitive_takes_one_on_several_threads(kind, rng):
    X = rng.uniform(-3, 3, (700, 2))
    y = np.sin(X[:, 0]) + 0.1 * rng.normal(size=700)

    def results(kernel):
        gp = klrl.OnlineGP(kernel, max_size=60).update(X, y)
        kept = klrl.komp(kernel, X, y, max_size=30)
        estimate = OnlineGPRegressor(kernel, 0.01).fit(X, y).predict(X)
        return [*gp.predict(X, True), kernel.matvec(X, X[kept.indices], kept.weights), estimate]

    with threads(3):
        assert_allclose(results(kind()), results(klrl.RBF()), atol=1e-4)
    fit, expected = (klrl.fit_kernel(k, X[:60], y[:60]) for k in (kind(), klrl.RBF(2.0)))
    assert fit.log_likelihood >= expected.log_likelihood - 1e-3


@both
def test_a_model_saves_and_copies_with_its_kernel(kind, rng, tmp_path):
    x = rng.normal(size=20)
    gp = klrl.OnlineGP(kind(width=0.5) + klrl.RBF()).update(x, x)
    for restored in copies_of(gp, tmp_path):
        assert restored.kernel == gp.kernel
        assert_array_equal(restored.predict(x), gp.predict(x))
    assert copy.deepcopy(kind(3.0)) == pickle.loads(pickle.dumps(kind(3.0))) == 3 * kind()


def test_a_pickle_carries_the_class_and_a_file_names_it(tmp_path):
    class Brownian(klrl.CustomKernel):
        gram = staticmethod(lambda X, Y: np.minimum(X, Y.T))

    gp = klrl.OnlineGP(Brownian(), 1e-9).update([2.0], [4.0])
    gp.save(tmp_path / "gp.klrl")
    (tmp_path / "gp.pickle").write_bytes(cloudpickle.dumps(gp))
    output = run_python(f"""
        import pickle, klrl
        try:
            klrl.load({str(tmp_path / "gp.klrl")!r})
        except ValueError as error:
            print(error)
        print(pickle.load(open({str(tmp_path / "gp.pickle")!r}, "rb")).predict([1.0]).round(6))
    """)
    assert "Brownian is not defined" in output and output.endswith("[2.]")


def test_classes_of_one_name_stay_apart():
    def make(level):
        class Flat(klrl.CustomKernel):
            gram = staticmethod(lambda X, Y: np.full((len(X), len(Y)), level))

        return Flat

    low, high = make(1.0), make(5.0)
    assert copy.deepcopy(low() + high())([0.0]).item() == 6


def test_a_learner_takes_a_compiled_kernel_and_refuses_a_python_one(tmp_path):
    agent = klrl.GPFittedQ("CartPole-v1", kernel=CompiledBell(width=3.0), rng=0).learn(300)
    observation = np.array([0.1, 0.0, -0.05, 0.2])
    for restored in copies_of(agent, tmp_path):
        assert restored.kernel == agent.kernel
        assert restored.predict(observation, deterministic=True) == agent.predict(
            observation, deterministic=True
        )
    with pytest.raises(TypeError, match="Bell needs a `compiled` function"):
        klrl.GPFittedQ("CartPole-v1", kernel=klrl.RBF() + Bell())


@pytest.mark.parametrize(
    ("gram", "error", "message"),
    [
        (lambda X, Y: np.ones(len(X)), ValueError, "must return shape"),
        (lambda X, Y: np.nan * X @ Y.T, ValueError, "must be finite"),
        (lambda X, Y: -X @ Y.T, ValueError, "not positive semidefinite"),
        (lambda X, Y: 1 / 0, ZeroDivisionError, "by zero"),
    ],
)
def test_a_faulty_function_raises_and_nothing_is_learned(gram, error, message):
    gp = klrl.OnlineGP(type("Faulty", (klrl.CustomKernel,), {"gram": staticmethod(gram)})())
    with pytest.raises(error, match=message):
        gp.update([1.0, 2.0], [1.0, 2.0])
    assert gp.n_samples == 0


def test_bad_definitions_are_refused():
    with pytest.raises(TypeError, match="must define `gram` or `compiled`"):
        klrl.CustomKernel()
    with pytest.raises(TypeError, match="no parameter 'height'"):
        Bell(height=1.0)
    with pytest.raises(ValueError, match="width must be positive"):
        Bell(width=0.0)
    with pytest.raises(TypeError, match=r"Plain\.compiled must be a numba cfunc"):
        type("Plain", (klrl.CustomKernel,), {"compiled": print})()


def test_an_override_that_the_core_would_ignore_is_refused():
    class Louder(klrl.RBF):
        def __call__(self, X, Y=None):
            return 2 * super().__call__(X, Y)

    for use in (klrl.OnlineGP, lambda k: k + 1, lambda k: klrl.komp(k, [0.0], [1.0])):
        with pytest.raises(TypeError, match=r"overrides __call__.*CustomKernel"):
            use(Louder())
