"""The compiled C and ONNX Runtime act as `predict` does, over whole episodes."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from numpy.testing import assert_allclose, assert_array_equal

import klrl
import specimens
from exported import STRICT, OnnxPolicy, open_exported
from klrl.kernels.base import _KINDS
from klrl.models.memory import Tap
from random_policies import BOX, Sampled, random_policy

pytestmark = pytest.mark.portable

TAPS = [
    Tap("action", 0, 1),
    Tap("action", 0, 2),
    Tap("action", 1, 0, 8),
    Tap("change", 2, 1),
    Tap("change", 2, 2),
    Tap("change", 0, 0, 5),
]
KERNELS = [
    klrl.RBF([0.7, 1.3, 2.0], 1.7),
    klrl.Matern(1.1, nu=0.5) + klrl.Matern(0.9, 1.5, 0.3) + klrl.Matern([1, 2], dims=[2, 0]),
    klrl.RationalQuadratic(1.2, 0.7, 2.1) * klrl.Periodic([0.8, 1.4], 2.3, dims=[1, 2]),
    (klrl.Polynomial(3, 0.3, 0.1) + 0.7) * (klrl.Linear(0.3, dims=1) + klrl.RBF(dims=[0, 1])),
    klrl.Constant(0.3),
]


@pytest.fixture(params=["policy.c", "policy.onnx"])
def path(request, tmp_path):
    return tmp_path / request.param


def assert_acts_alike(policy, path, env, episodes=2, masks=None, raw=None):
    """Each keeps its own memory. Returns the actions."""
    exported, actions = open_exported(path), []
    is_single = env.action_space.dtype == np.float32 or raw
    close = {"rtol": 1e-5, "atol": 1e-5} if is_single else {"rtol": 1e-11, "atol": 1e-11}
    for seed in range(episodes):
        observation, _ = env.reset(seed=seed)
        state, memory, is_over = None, np.zeros(exported.memory_size), False
        while not is_over:
            legal = masks and masks()
            action, state = policy.predict(observation, state, None, True, action_masks=legal)
            flat = raw() if raw else spaces.flatten(env.observation_space, observation)
            theirs, memory = exported(memory, flat, None if legal is None else legal.reshape(-1))
            assert_allclose(theirs, np.reshape(action, -1), **close)
            assert_allclose(memory, [1] if state is None else state, **close)
            observation, _, terminated, truncated, _ = env.step(action)
            is_over = terminated or truncated
            actions.append(theirs)
    return np.array(actions)


def check(env, path, **options):
    policy = random_policy(env, **options)
    policy.export(path)
    return assert_acts_alike(policy, path, env)


NO_KERNEL_POLICY = "online-gp", "gp", "gp-sparse", "gp-mpc", "mpc-policy", "dynamics-model"


@pytest.mark.parametrize(
    "name", [name for name in specimens.MAKERS if name not in NO_KERNEL_POLICY]
)
def test_every_agent(name, tmp_path):
    model = specimens.MAKERS[name]()
    model = model.candidate if getattr(model, "defers", False) else model
    policy = model.policy("first") if hasattr(model, "tasks") else getattr(model, "policy", model)
    env = gymnasium.make(specimens.ENVS.get(name, specimens.PENDULUM), max_episode_steps=100)
    for path in (tmp_path / "policy.c", tmp_path / "policy.onnx"):
        result = policy.export(path)
        assert (result.size, result.error) == (len(policy.points), 0)
        assert result.size > 0 or name == "gp-dyna-log"  # After 60 steps, idling may still be best.
        assert_acts_alike(policy if hasattr(model, "tasks") else model, path, env)


@pytest.mark.parametrize("env_id", [specimens.PENDULUM, "CartPole-v1"])
def test_gp_dyna_with_a_memory(env_id, tmp_path):
    agent = klrl.GPDyna(env_id, memory=2, model_size=20, max_size=20, rng=0).learn(400)
    assert agent.policy.memory.size > 0
    for path in (tmp_path / "policy.c", tmp_path / "policy.onnx"):
        agent.policy.export(path)
        assert_acts_alike(agent, path, gymnasium.make(env_id, max_episode_steps=100))


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.basic_kernels()[0].kind_name)
def test_every_kernel(kernel, path):
    assert len(np.unique(check(Sampled(), path, kernel=kernel, slopes=True))) > 20


def test_the_delta_kernel(path):
    env = Sampled(spaces.MultiDiscrete([2, 3]))
    kernel = klrl.Delta(0.6) + klrl.Delta(dims=[3, 4])
    assert len(np.unique(check(env, path, kernel=kernel, size=4), axis=0)) > 2


@pytest.mark.parametrize("alpha", [1e-100, 1e-12, 1e6, 1e12, 1e18, 1e100])
def test_a_rational_quadratic_of_any_alpha(alpha, path):
    assert len(np.unique(check(Sampled(), path, kernel=klrl.RationalQuadratic(1.2, alpha)))) > 1


def test_factors_that_are_nearly_one_are_kept(path):
    check(Sampled(), path, kernel=klrl.RationalQuadratic(1 + 2e-8, 0.5 + 1e-8, 1 + 3e-8, dims=0))


def test_a_delta_kernel_is_refused_where_rounding_would_decide_it(path):
    env = Sampled(spaces.MultiDiscrete([2, 3]))
    taps, normalised = [Tap("change", 0, 0, 5)], wrappers.NormalizeObservation(Sampled())
    for policy, message in [
        (random_policy(env, klrl.RBF() * klrl.Delta(dims=1), full_metric=True), "full metric"),
        (random_policy(env, klrl.Delta(), taps=taps), "remembered"),
        (random_policy(normalised, klrl.Delta()), "would normalise"),
    ]:
        with pytest.raises(ValueError, match=f"Delta kernel .* {message}"):
            policy.export(path, normalise=message == "would normalise")
    assert not path.exists()
    check(env, path, kernel=klrl.RBF() * klrl.Delta(dims=[0, 1]), taps=taps)


def test_no_kind_of_kernel_goes_untested():
    tested = {part.kind_name for kernel in KERNELS for part in kernel.basic_kernels()}
    assert set(_KINDS) == tested | {"delta", "sum", "product", "custom"}


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": 0, "slopes": True, "taps": TAPS},
        {"taps": []},
        {"taps": TAPS, "full_metric": True, "slopes": True},
    ],
    ids=["constant", "linear", "no taps", "everything"],
)
def test_the_functions_terms_and_memory(options, path):
    check(Sampled(), path, **options)


def test_actions_are_clipped_before_they_are_remembered(path):
    low, high = np.array([[-0.1, -np.inf], [0.2, -0.3]]), np.array([[0.3, np.inf], [np.inf, 0.1]])
    actions = check(Sampled(actions=spaces.Box(low, high, dtype=float)), path, taps=TAPS)
    assert (actions == low.ravel()).any() and (actions == high.ravel()).any()


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3], [1, 2]], start=[[5, -1], [7, 0]]),
        spaces.MultiBinary(3),
    ],
    ids=lambda space: type(space).__name__,
)
def test_discrete_actions(actions, path):
    taken = check(Sampled(actions=actions), path, taps=TAPS, kernel=klrl.Matern(0.7), slopes=True)
    assert len(np.unique(taken, axis=0)) > 2


def test_the_first_of_equal_actions_is_taken(path):
    klrl.GPFittedQ("CartPole-v1").policy.export(path)
    assert open_exported(path)([0], np.ones(4))[0] == 0


@pytest.mark.parametrize(
    ("actions", "entry", "masks"),
    [
        (spaces.Discrete(3, start=1), spaces.MultiBinary(3), [[1, 0, 0], [0, 1, 1], [0, 0, 1]]),
        (spaces.Discrete(2), spaces.Box(0, 1, (2, 2)), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(5), [[1, 0, 0, 1, 1], [0, 1, 1, 0, 0]]),
        (spaces.MultiDiscrete([2, 2]), spaces.MultiBinary([2, 2]), [np.eye(2), 1 - np.eye(2)]),
        (spaces.MultiBinary(3), spaces.Box(0, 2, (3,), np.int8), [[0, 1, 2], [1, 0, 0]]),
        (
            spaces.MultiDiscrete([2, 3]),
            spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)]),
            [([1, 0], [0, 1, 1]), ([0, 1], [1, 0, 0])],
        ),
    ],
    ids=["flags", "stacked frames", "blocks", "joint", "for sampling", "tuple"],
)
def test_an_observed_mask_is_obeyed(actions, entry, masks, path, rng):
    space = spaces.Dict({"a": spaces.Discrete(2), "action_mask": entry, "z": BOX})
    env = wrappers.TransformObservation(
        Sampled(space, actions),
        lambda observation: observation | {"action_mask": masks[rng.integers(len(masks))]},
        space,
    )
    assert len(np.unique(check(env, path), axis=0)) > 1


def test_the_callers_mask_is_obeyed(path, rng):
    env = Sampled(actions=spaces.MultiDiscrete([2, 3]))
    policy = random_policy(env, taps=TAPS)
    policy.export(path, masked=True)
    assert_acts_alike(policy, path, env, masks=lambda: rng.permutation(6).reshape(2, 3) < 2)
    if path.suffix == ".c":
        assert_acts_alike(policy, path, env)
    action, memory = open_exported(path)(np.arange(7), np.zeros(3), np.zeros(6))
    assert np.isnan(action).all()
    assert_array_equal(memory, np.arange(7))


@pytest.mark.parametrize("actions", [None, spaces.Discrete(3)], ids=["continuous", "discrete"])
def test_a_bad_reading_gives_nan_and_leaves_the_memory(actions, path):
    random_policy(Sampled(actions=actions), taps=TAPS).export(path)
    exported = open_exported(path)
    for reading in (np.nan, np.inf):
        action, memory = exported(np.arange(7), [0, reading, 0])
        assert np.isnan(action).all()
        assert_array_equal(memory, np.arange(7))


def test_a_huge_reading_is_merely_far_away(path):
    policy = random_policy(Sampled())
    action, _ = open_exported(policy.export(path).path)([0], [0, 1e200, 0])
    assert_array_equal(action, policy.predict([0, 1e200, 0], deterministic=True)[0])


def test_a_wild_reading_is_clipped_before_it_is_remembered(path):
    taps = [Tap("change", 0, 0, 8), Tap("change", 1, 1)]
    policy = random_policy(Sampled(), taps=taps)
    policy.memory = policy.memory.limited_to(np.array([[-1.0, -1, -np.inf], [1, 1, np.inf]]))
    exported, memory, state = open_exported(policy.export(path).path), np.zeros(3), None
    for observation in ([0.1, 0.2, 0], [3.4e38, -3.4e38, 0], [0.1, 0.2, 0], [0.1, 0.2, 0]):
        action, memory = exported(memory, observation)
        expected, state = policy.predict(observation, state, deterministic=True)
        assert_allclose(action, expected, atol=1e-12)
        assert_allclose(memory, state, atol=1e-12)
        assert np.abs(memory).max() <= 3


def test_onnx_takes_a_batch(tmp_path, rng):
    policy = random_policy(Sampled(), kernel=KERNELS[3], taps=TAPS, slopes=True)
    session = OnnxPolicy(policy.export(tmp_path / "policy.onnx").path).session
    state = np.zeros((5, 7))
    for step in range(5):
        state[step] = 0  # that row's episode starts
        observations = rng.uniform(-1, 1, (5, 3))
        theirs = session.run(None, {"observation": observations, "memory": state})
        actions, state = policy.predict(observations, state, deterministic=True)
        assert_allclose(np.hstack(theirs), np.hstack([actions, state]), atol=1e-11)


def test_a_normaliser_is_built_in_or_warned_of(path):
    inner = Sampled(spaces.Box(100, 120, (3,), float))
    env = wrappers.NormalizeObservation(first := wrappers.NormalizeObservation(inner))
    for seed in range(20):
        env.reset(seed=seed)
    env.update_running_mean = first.update_running_mean = False
    policy = random_policy(env, taps=TAPS)
    with pytest.warns(UserWarning, match="normalise=True"):
        policy.export(path)
    assert "NORMALISED" in open_exported(path).description
    assert_acts_alike(policy, path, env)
    policy.export(path, normalise=True)
    assert "raw" in open_exported(path).description
    assert_acts_alike(policy, path, env, raw=lambda: inner.observation)


def test_a_key_in_the_header_stays_text(path):
    key = "*/ #error é /* ??/\n"
    check(Sampled(spaces.Dict({key: BOX, "level": spaces.Discrete(2)})), path)
    assert "#error" in open_exported(path).description


def test_c_plus_plus_links_two_policies(tmp_path):
    policies = {name: random_policy(Sampled(), seed=len(name)) for name in ("pump", "valve")}
    program = "#include <cstdio>\n"
    for (name, policy), language in zip(policies.items(), ("c", "c++"), strict=True):
        policy.observed_range = np.array([[0, 0, -np.inf], [1, len(name) / 10, np.inf]])
        policy.export(tmp_path / f"{name}.c")
        command = ["cc", "-x", language, *STRICT, f"-Dklrl_act={name}", "-c", f"{name}.c"]
        subprocess.run(command, cwd=tmp_path, check=True)
        program += f'extern "C" void {name}(double*, const double*, double*);\n'
        program += f'extern "C" int {name}_in_range(const double*);\n'
    program += """int main() {
      double memory[1] = {}, observation[3] = {0.1, 0.2, 0.3}, action[4];
      pump(memory, observation, action), valve(memory, observation, action + 2);
      for (double value : action) std::printf("%.17g ", value);
      observation[1] = 0.45;
      return pump_in_range(observation) || !valve_in_range(observation);
    }"""
    (tmp_path / "main.cpp").write_text(program)
    subprocess.run(["c++", "main.cpp", "pump.o", "valve.o"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "a.out").split()
    expected = [each.predict([0.1, 0.2, 0.3], deterministic=True)[0] for each in policies.values()]
    assert_allclose(np.array(printed, float), np.concatenate(expected))


class Laplace(klrl.CustomKernel):
    @staticmethod
    def gram(X, Y):
        return np.exp(-np.abs(X[:, None] - Y).sum(axis=2))


def one_hot_mask():
    space = spaces.Dict({"action_mask": spaces.MultiDiscrete([2, 2])})
    return random_policy(Sampled(space, spaces.Discrete(2)))


def stacked_after_normalising():
    env = wrappers.FrameStackObservation(wrappers.NormalizeObservation(Sampled()), 2)
    return random_policy(env)


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: random_policy(Sampled(), kernel=klrl.RBF() + Laplace()), {}, "Laplace is a Cus"),
        (lambda: random_policy(Sampled(), klrl.RationalQuadratic(1, 1e308)), {}, "alpha is betw"),
        (one_hot_mask, {}, "one-hot"),
        (stacked_after_normalising, {"normalise": True}, "saw 3 values"),
        (None, {"masked": True}, "only for discrete"),
        (None, {"max_size": -1}, "max_size"),
        (None, {"tol": np.nan}, "tol"),
        (None, {"observations": np.zeros((30, 3))}, "also give max_size"),
        (None, {"tol": 1, "observations": np.zeros((30, 2))}, "observations must be a batch"),
        (None, {"tol": 1, "observations": np.zeros(3)}, "at least 20"),
        (None, {"tol": 1, "observations": np.zeros((30, 3)), "episode_starts": [1]}, "30 obs"),
        (None, {"tol": 1, "episode_starts": [1]}, "needs the observations"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(make, options, message, path):
    policy = make() if make else random_policy(Sampled())
    with pytest.raises(ValueError, match=message):
        policy.export(path, **options)
    assert not list(path.parent.iterdir())


def test_an_unknown_format_or_a_missing_extra_is_refused(tmp_path, monkeypatch):
    policy = random_policy(Sampled())
    monkeypatch.delitem(sys.modules, "klrl.control.export.onnx_graph", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    for name, message in [("policy.py", r"\.c or \.onnx"), ("policy.onnx", "'onnx' extra")]:
        with pytest.raises(ValueError, match=message):
            policy.export(tmp_path / name)
    assert not list(tmp_path.iterdir())
