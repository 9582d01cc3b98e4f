import copy
import importlib
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import TimeLimit, TransformReward
from numpy.testing import assert_allclose, assert_array_equal

import klrl
from helpers import assert_same_state, ctrl_c, run_python
from klrl import _core, capi
from klrl.envs.adapter import Interface
from klrl.envs.compiled import NUMBA_SIGNATURES, RUNNING, TERMINATED, TRUNCATED, CompiledEnv

pytestmark = pytest.mark.portable

ROOT = Path(__file__).parents[1]

CALLERS = """
def gram(capi.Kernel kernel, const double[:, ::1] x, const double[:, ::1] y):
    cdef double[:, ::1] out = np.empty((len(x), len(y)))
    with nogil:
        capi.gram(kernel, &x[0, 0], x.shape[0], &y[0, 0], y.shape[0], x.shape[1], &out[0, 0])
    return np.asarray(out)

def matvec(capi.Kernel kernel, const double[:, ::1] x, const double[:, ::1] y,
           const double[:, ::1] w):
    cdef double[:, ::1] out = np.empty((len(x), w.shape[1]))
    with nogil:
        capi.matvec(kernel, &x[0, 0], x.shape[0], &y[0, 0], y.shape[0], x.shape[1], &w[0, 0],
                    w.shape[1], &out[0, 0])
    return np.asarray(out)

def komp(capi.Kernel kernel, const double[:, ::1] x, double[:, ::1] w, double tol, Py_ssize_t most):
    cdef Py_ssize_t[::1] indices = np.empty(len(x), np.intp)
    cdef double error
    with nogil:
        most = capi.komp(kernel, &x[0, 0], x.shape[0], x.shape[1], &w[0, 0], w.shape[1], tol, most,
                         &indices[0], &error)
    return np.asarray(indices[:most]), np.asarray(w[:most]), error

def lasso(const double[:, ::1] x, const double[::1] y, double alpha):
    cdef double[::1] coef = np.empty(x.shape[1])
    cdef double gap
    with nogil:
        converged = capi.lasso(&x[0, 0], x.shape[0], x.shape[1], &y[0], alpha, 1e-8, &coef[0], &gap)
    return np.asarray(coef), gap, converged

def gp_update(capi.OnlineGP gp, const double[:, ::1] x, const double[:, ::1] y):
    with nogil:
        capi.gp_update(gp, &x[0, 0], &y[0, 0], x.shape[0], NULL, NULL)

def gp_predict_with_the_gil(capi.OnlineGP gp, const double[:, ::1] x):
    cdef double[:, ::1] means = np.empty((len(x), gp.outputs))
    cdef double[::1] stds = np.empty(len(x))
    capi.gp_predict(gp, &x[0, 0], x.shape[0], &means[0, 0], &stds[0])
    return np.asarray(means), np.asarray(stds)
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The manual's example, the example environment and CALLERS, built as a user's module."""
    folder = tmp_path_factory.mktemp("cython")
    manual = (ROOT / "docs/cython.md").read_text("utf-8")
    parts = re.findall(r"^```cython\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    parts += [(ROOT / "docs/examples/puck.pyx").read_text("utf-8"), CALLERS]
    (folder / "users_module.pyx").write_text("\n".join(parts), "utf-8")
    command = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "users_module.pyx"]
    subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": "-O0 -g0"}, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("users_module")


def test_the_documented_example(user):
    series = np.sin(0.3 * np.arange(300))
    predicted, model = user.follow(series)
    gp = klrl.OnlineGP(klrl.RBF(2.0), 1e-4)
    expected = gp.predict_update(
        np.lib.stride_tricks.sliding_window_view(series[:-1], 3), series[3:]
    )
    assert_allclose(predicted[3:], expected, atol=1e-7)
    assert_allclose(model.predict([series[:3]]), [series[3]], atol=1e-2)


def test_a_kernel_written_in_cython_runs_without_the_gil_and_a_python_one_is_refused(user, rng):
    class Cauchy(klrl.CustomKernel):
        parameters: ClassVar = {"width": 1.0}
        compiled = user.__pyx_capi__["cauchy"]

    class Dot(klrl.CustomKernel):
        gram = staticmethod(np.inner)

    X = rng.normal(size=(9, 2))
    expected = klrl.RationalQuadratic(np.sqrt(2))(X)
    assert_allclose(user.gram(capi.Kernel(Cauchy(width=2.0)), X, X), expected)
    for wrap in (capi.Kernel, lambda kernel: capi.OnlineGP(klrl.OnlineGP(kernel), 2)):
        with pytest.raises(TypeError, match="without the GIL"):
            wrap(Dot())


def test_primitives_give_what_python_gives(user, rng):
    kernel = klrl.RBF([1.0, 2.0]) + 0.1 * klrl.Linear()
    handle, X, Y, W = capi.Kernel(kernel), *rng.normal(size=(3, 60, 2))
    assert_allclose(user.gram(handle, X[:7], Y), kernel(X[:7], Y), atol=1e-14)
    assert_allclose(user.matvec(handle, X[:7], Y, W), kernel.matvec(X[:7], Y, W), atol=1e-13)
    for tol, most in [(0.5, 60), (0.0, 5)]:
        expected = klrl.komp(kernel, X, W, tol, max_size=most)
        for ours, theirs in zip(user.komp(handle, X, W.copy(), tol, most), expected, strict=True):
            assert_allclose(ours, theirs)
    y = X[:, 0] + Y[:, 0]
    coef, gap, converged = user.lasso(X, y, 0.1)
    assert_allclose(coef, klrl.lasso(X, y, 0.1).coef)
    assert converged
    assert gap <= 1e-8 * np.mean(y**2) / 2


def test_a_gp_handle_works_on_a_copy(user, rng):
    X, Y = rng.normal(size=(2, 80, 2))
    model = klrl.OnlineGP(klrl.RBF(), max_size=20).update(X[:30], Y[:30])
    handle = capi.OnlineGP(model, 2, 2)
    user.gp_update(handle, X[30:], Y[30:])
    assert model.n_samples == 30
    assert_same_state(handle.model(), model.update(X[30:], Y[30:]))
    np.testing.assert_equal(user.gp_predict_with_the_gil(handle, X), model.predict(X, True))


def test_threads_take_turns_on_a_gp_handle(user, rng):
    X, Y = rng.normal(size=(2, 500, 2))
    handle = capi.OnlineGP(klrl.OnlineGP(klrl.RBF(0.5), max_size=50), 2, 2)

    def feed(_):
        user.gp_update(handle, X, Y)
        return user.gp_predict_with_the_gil(handle, X)[0]

    with ThreadPoolExecutor(3) as pool:
        assert np.isfinite(list(pool.map(feed, range(12)))).all()
    assert handle.model().n_samples == 12 * 500


def test_errors_and_ctrl_c_reach_the_caller(user, rng):
    X, handle = rng.normal(size=(10**6, 2)), capi.Kernel(klrl.RBF([1.0, 1.0, 1.0]))
    gp = capi.OnlineGP(klrl.OnlineGP(klrl.RBF(0.05), max_size=200), 2, 2)
    spoiled = np.full((3, 2), np.nan)
    for error, message, call in [
        (ValueError, "length_scale has 3", lambda: user.gram(handle, X[:3], X[:3])),
        (ValueError, "y must be finite", lambda: user.gram(handle, X[:3], spoiled)),
        (ValueError, "tol", lambda: user.komp(handle, X[:3], X[:3].copy(), -1, 3)),
        (ValueError, "alpha", lambda: user.lasso(X[:3], np.ones(3), np.nan)),
        (ValueError, "y must be finite", lambda: user.gp_update(gp, X[:3], spoiled)),
        (TypeError, "kernel", lambda: user.gram(None, X[:3], X[:3])),
        (TypeError, "gp", lambda: user.gp_update(None, X[:3], X[:3])),
        (TypeError, "kernel", lambda: capi.Kernel("rbf")),
        (TypeError, "model", lambda: capi.OnlineGP(klrl.RBF(), 2)),
        (ValueError, "3 columns", lambda: capi.OnlineGP(gp.model(), 3, 2)),
    ]:
        with pytest.raises(error, match=message):
            call()
    with ctrl_c():
        user.gp_update(gp, X, X)
    assert 0 < gp.model().n_samples < len(X)


def puck(reset="users_module:reset", step="users_module:step", **options):
    sizes = {"observation_size": 2, "state_size": 2, "random_size": 1}
    return CompiledEnv(
        reset, step, **{"actions": Box(-1, 1, (1,)), "parameters": [2.0]} | sizes | options
    )


def trajectory(env, actions, seed=3):
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


def test_a_cython_environment_follows_its_equations(user):
    check_env(puck(), skip_render_check=True)
    pushes = [0.5, -1.0, 7.0]
    states = [(4 * np.random.default_rng(3).random() - 2, 0.0)]
    for push in np.clip(pushes, -1, 1):
        velocity = 0.9 * states[-1][1] + 0.5 * push / 2.0
        states.append((states[-1][0] + 0.2 * velocity, velocity))
    by_capsule = puck(user.__pyx_capi__["reset"], user.__pyx_capi__["step"])
    for env in (puck(), pickle.loads(pickle.dumps(by_capsule)), copy.deepcopy(puck())):
        assert_allclose(trajectory(env, pushes), states)


def test_agents_run_it_natively_unless_it_is_wrapped(user):
    limited = TimeLimit(puck(), 20)
    wrapped = TransformReward(limited, lambda reward: 2 * reward)
    assert isinstance(Interface(limited).connect(limited), _core.CallbackEnvironment)
    agent = klrl.KernelPG(limited, rng=0).learn(total_timesteps=1000)
    returns = klrl.evaluate(agent, limited, 10, rng=1).returns
    assert_allclose(klrl.evaluate(agent, wrapped, 10, rng=1).returns, 2 * returns, rtol=1e-4)


def test_wrong_functions_and_options_are_refused(user):
    short = numba.cfunc("int32(float64)")(lambda x: 1)
    for error, message, options in [
        (TypeError, "step=.* has the signature", {"step": "users_module:reset"}),
        (ValueError, "cdef api", {"step": "users_module:follow"}),
        (ValueError, "cdef api", {"reset": "reset"}),
        (ValueError, "no Cython module", {"reset": _core.capi_table}),
        (TypeError, "reset must be", {"reset": user.follow}),
        (TypeError, "reset must be", {"reset": 140_000_000}),
        (TypeError, "step must be", {"step": None}),
        (TypeError, "step takes 1 arguments", {"step": lambda action: 1}),
        (TypeError, "step must be a cfunc with", {"step": short}),
        (ValueError, "actions", {"actions": Discrete(3, start=-1)}),
        (ValueError, "Discrete actions", {"legal_actions": pile_legal_actions}),
        (ValueError, "parameters", {"parameters": [np.nan]}),
        (MemoryError, "GB", {"state_size": 10**15}),
    ]:
        with pytest.raises(error, match=message):
            puck(**options)


# Take 1, 2 or 3 from a pile. parameters = (start, fault).
@numba.cfunc(NUMBA_SIGNATURES["reset"])
def pile_reset(parameters, random, state, observation):
    state[0] += parameters[0]
    observation[0] = state[0]
    return RUNNING


@numba.cfunc(NUMBA_SIGNATURES["step"])
def pile_step(parameters, random, action, state, observation, reward):
    fault = parameters[1]
    state[0] -= action[0] + 1
    if fault != 1:
        observation[0] = state[0]
    if fault != 2:
        reward[0] = -1.0
    if fault == 3:
        return 0
    return TRUNCATED if fault == 4 else TERMINATED if state[0] <= 0 else RUNNING


@numba.cfunc(NUMBA_SIGNATURES["legal_actions"])
def pile_legal_actions(parameters, state, legal):
    for action in range(3):
        legal[action] = 7 * (action < state[0])
    return RUNNING


@numba.cfunc(NUMBA_SIGNATURES["afterstates"])
def pile_afterstates(parameters, observation, afterstates, legal):
    for action in range(3):
        afterstates[action] = observation[0] - action - 1
        legal[action] = action < observation[0]
    return RUNNING


def pile(start=5, fault=0, reset=pile_reset, **functions):
    sizes = {"observation_size": 1, "state_size": 1}
    return CompiledEnv(
        reset, pile_step, actions=Discrete(3), parameters=[start, fault], **sizes, **functions
    )


def test_masks_afterstates_and_endings():
    env = pile(legal_actions=pile_legal_actions, afterstates=pile_afterstates)
    assert env.reset(seed=0)[0] == env.reset(seed=0)[0] == 5
    observation, *_, info = env.step(2)
    states, legal = env.afterstates(observation)
    assert_array_equal([info["action_mask"], legal], [[1, 1, 0]] * 2)
    assert_array_equal(states[legal, 0], [1, 0])
    assert env.step(1)[1:4] == (-1, True, False)
    cut = pile(fault=4)
    assert cut.reset()[1] == {}
    assert cut.step(0)[1:4] == (-1, False, True)
    assert cut.afterstates is None


@pytest.mark.parametrize("wrapper", [lambda env: env, gymnasium.Wrapper], ids=["native", "wrapped"])
def test_an_agent_learns_on_afterstates(wrapper):
    env = wrapper(pile(8, legal_actions=pile_legal_actions, afterstates=pile_afterstates))
    assert Interface(env).connect(env).afterstates(np.array([2.0]))[1].tolist() == [1, 1, 0]
    agent = klrl.GPSARSA(env, rng=0).learn(total_timesteps=3000)
    assert klrl.evaluate(agent, env, 3, rng=0).mean >= -4


@pytest.mark.parametrize(("fault", "message"), [(1, "observation"), (2, "reward"), (3, "raises")])
def test_a_broken_contract_is_an_env_error(fault, message):
    env = pile(fault=fault)
    env.reset()
    with pytest.raises(klrl.EnvError, match=message):
        env.step(0)


def test_copies_are_independent_and_outlive_the_original():
    def reset(parameters, random, state, observation):
        observation[0] = state[0] = 9.0
        return RUNNING

    env = pile(reset=reset)
    first, second = env.native.clone(), env.native.clone()
    del env
    for native in (first, second):
        native.reset(0)
    first.step_discrete(2)
    assert (first.observation(), second.observation()) == (6, 9)


def test_numba_functions_reach_another_process():
    printed = run_python(f"""
        import pickle
        env = pickle.loads({pickle.dumps(pile(7))!r})
        print(env.reset()[0], env.step(1)[0])
    """)
    assert printed == "[7.] [5.]"
