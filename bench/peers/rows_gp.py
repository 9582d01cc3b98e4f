"""The online GP in 8 dimensions, and GP-SARSA. Times are for one sample or step.

"Predict then learn" calls klrl from Python for every row, while dlib loops in C++. dlib's filter
has no noise model, so its answer is good if its error is at most twice klrl's.
"""

import copy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import numpy_sarsa
from dlib_krls import Krls
from harness import Case, Row
from numpy_gp import NumpyGP

import klrl

DIMENSION, LENGTH, NOISE, NOVELTY = 8, 2.0, 1e-2, 1e-3


def observe(rng: np.random.Generator, X: Any) -> Any:
    return np.sin(X.sum(axis=1) / 3) + np.sqrt(NOISE) * rng.normal(size=len(X))


def full_models(size: int) -> tuple[klrl.OnlineGP, NumpyGP, Krls]:
    """Each filter after the same `size` points, all of them admitted."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(size, DIMENSION))
    y = observe(rng, points)
    gp = klrl.OnlineGP(klrl.RBF(LENGTH), NOISE, novelty=NOVELTY, max_size=size).update(points, y)
    krls = Krls(DIMENSION, LENGTH, NOVELTY, size)
    krls.predict_update(points, y)
    assert gp.size == krls.size == size
    return gp, NumpyGP(points, y, LENGTH, NOISE), krls


def near(points: Any, n: int) -> tuple[Any, Any]:
    """Samples too close to the dictionary to be admitted."""
    rng = np.random.default_rng(1)
    X = rng.choice(points, n) + 0.01 * rng.normal(size=(n, DIMENSION))
    return X, observe(rng, X)


def row_by_row(gp: klrl.OnlineGP, rows: list[tuple[Any, Any]]) -> list[Any]:
    step = gp.predict_update
    return [step(x, y) for x, y in rows]


def as_accurate(y: Any, answer: Any, ours: Any) -> bool:
    """The NumPy filter must give klrl's numbers; dlib's, an array, only a similar error."""
    theirs, ours = np.ravel(answer), np.ravel(ours)
    if isinstance(answer, list):
        return np.allclose(theirs, ours, atol=1e-6) and bool(np.std(ours - y) < np.std(y))
    return bool(np.linalg.norm(theirs - y) <= 2 * np.linalg.norm(ours - y))


def predict_then_learn(size: int) -> Case:
    gp, numpy_gp, krls = full_models(size)
    X, y = near(gp.points, 100_000 // size)
    rows = list(zip(X[:, None], y[:, None], strict=True))
    peers = {"NumPy": partial(numpy_gp.by_rows, X, y), "dlib": partial(krls.predict_update, X, y)}
    return Case(partial(row_by_row, gp, rows), peers, partial(as_accurate, y), len(X))


def one_call(size: int) -> Case:
    gp, _, krls = full_models(size)
    X, y = near(gp.points, 100_000 // size)
    peers = {"dlib": partial(krls.predict_update, X, y)}
    return Case(partial(gp.predict_update, X, y), peers, partial(as_accurate, y), len(X))


def blocks(method: str) -> Case:
    gp, numpy_gp, _ = full_models(500)
    X, y = near(gp.points, 2000)

    def peer() -> Any:
        getattr(numpy_gp, method)(X, y)
        return numpy_gp.predict(X[:10])

    agrees = partial(np.allclose, atol=1e-6)
    return Case(lambda: gp.update(X, y).predict(X[:10]), {"NumPy": peer}, agrees, len(X))


def evictions() -> Case:
    gp, _, krls = full_models(100)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, DIMENSION))
    y = observe(rng, X)
    rows = list(zip(X[:, None], y[:, None], strict=True))
    copied = copy.deepcopy(gp)
    # Every row must be admitted, and so evict another.
    assert all(np.array_equal(copied.update(x, target).points[-1:], x) for x, target in rows)
    peers = {"dlib": lambda: copy.deepcopy(krls).predict_update(X, y)}
    return Case(lambda: row_by_row(copy.deepcopy(gp), rows), peers, partial(as_accurate, y), len(X))


class RecordStarts(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.starts: list[tuple[float, float]] = []

    def reset(self, **options: Any) -> Any:
        observation, info = super().reset(**options)
        self.starts.append(tuple(observation.tolist()))
        return observation, info


def sarsa() -> Case:
    """Greedy learning from the same starts. The first episodes must have the same returns."""
    env, lengths = gymnasium.make("klrl.envs:klrl/MountainCar-v0"), [0.42, 0.035]
    settings: dict[str, Any] = {"gamma": 1.0, "novelty": 0.01, "max_size": 65}
    kernels = {"kernel": klrl.RBF(lengths), "action_kernel": klrl.RBF(1.0)}

    def learn(env: Any) -> klrl.GPSARSA:
        agent = klrl.GPSARSA(env, noise=1.0, epsilon=0, rng=0, **kernels, **settings)
        return agent.learn(total_timesteps=20_000)

    def ours() -> tuple[Any, int]:
        agent = learn(env)
        return agent.history.returns, agent.size

    def agrees(answer: Any, ours: Any) -> bool:
        same_work = (
            np.isclose(sum(answer[0]), sum(ours[0]), rtol=0.02) and answer[1] == ours[1] == 65
        )
        return bool(same_work) and np.array_equal(answer[0][:5], ours[0][:5])

    recorded = RecordStarts(env)
    steps = learn(recorded).num_timesteps
    peer = partial(numpy_sarsa.learn, recorded.starts, lengths, 1.0, **settings)
    return Case(ours, {"NumPy": peer}, agrees, steps)


ROWS = [
    *(
        Row(
            f"gp-step-{m}",
            f"Online GP, predict then learn, size {m}",
            partial(predict_then_learn, m),
        )
        for m in (32, 100, 500)
    ),
    Row(
        "gp-stream",
        "The same at size 32, all rows in one call, against dlib",
        partial(one_call, 32),
    ),
    Row(
        "gp-block",
        "Online GP, `update` at size 500, against a per-sample loop",
        partial(blocks, "by_rows"),
    ),
    Row("gp-block-blas3", "The same, against NumPy in blocks", partial(blocks, "by_blocks")),
    Row("gp-evict", "Online GP, an eviction at every step, size 100", evictions),
    Row("gp-sarsa", "GP-SARSA step on Mountain Car, 65 points", sarsa),
]
