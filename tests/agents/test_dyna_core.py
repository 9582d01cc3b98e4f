"""The core's imagined steps and value gradients, against plain NumPy and finite differences."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import expit

import klrl
from helpers import threads
from klrl import _core
from klrl.agents.dyna.improvement import better_scores

D, A, STEPS, REACH, GAMMA = 3, 2, 60, 0.7, 0.9
MATERN = klrl.Matern(1.3, nu=2.5)


def random_function(rng, inputs, outputs, scale=1.0, kernel=MATERN, size=21):
    scaler = _core.Scaler(rng.normal(size=inputs), rng.normal(size=(inputs, inputs)) / inputs)
    weights, slopes = (scale * rng.normal(size=(rows, outputs)) for rows in (size, inputs))
    points, offset = rng.normal(size=(size, inputs)), scale * rng.normal(size=outputs)
    return _core.KernelFunction(kernel.native, scaler, points, weights, offset, slopes / 3)


def slowly(function, x):
    centred = x - function.scaler.centre
    t = 5**0.5 / 1.3 * cdist(centred @ function.scaler.metric, function.points)
    linear = centred @ function.slopes if function.slopes.size else 0
    return function.offset + (1 + t + t * t / 3) * np.exp(-t) @ function.coefficients + linear


def central_differences(function, x, step=1e-6):
    moves = step * np.eye(x.shape[1])
    return np.stack([function(x + move) - function(x - move) for move in moves], 1) / (2 * step)


def stacks(*functions):
    return [each and _core.KernelStack([each]) for each in functions]


class World:
    """A random model and replay, with the core's simulator and a slow one."""

    def __init__(self, seed, *, discrete=False, width=1.5):
        rng = self.rng = np.random.default_rng(seed)
        self.change = random_function(rng, D + A, D, 0.05)
        self.reward, self.ending_reward = (random_function(rng, 2 * D + A, 1) for _ in range(2))
        odds = random_function(rng, D, 1, 0.3)
        self.ending = _core.KernelFunction.from_state(odds.state() | {"offset": np.array([-3.0])})
        self.legal = random_function(rng, D, A, 0.3) if discrete else None
        self.policy, self.value = random_function(rng, D, A, 0.2), random_function(rng, D, 1)
        self.width, self.discrete, self.units = width, discrete, rng.uniform(0.3, 1, D)
        self.real = SimpleNamespace(
            states=rng.uniform(-1, 1, (STEPS, D)),
            actions=np.eye(A)[rng.integers(A, size=STEPS)],
            rewards=rng.normal(size=STEPS),
            terminated=np.arange(STEPS) % 30 == 29,
            continues=np.arange(STEPS) % 15 != 14,
            legal=np.eye(A, dtype=bool)[rng.integers(A, size=STEPS)][:, : A * discrete],
        )
        self.real.next_states = self.real.states + 0.1 * rng.normal(size=(STEPS, D))
        ranges = [np.outer([-width, width], np.full(n, k)) for n, k in ((D, 1), (A, 1), (2, 3))]
        functions = stacks(self.change, self.reward, self.ending, self.ending_reward, self.legal)
        self.parts = *functions, *ranges
        self.model = _core.WorldModel(*self.parts)
        self.simulator = _core.Simulator(
            self.model, **vars(self.real), units=self.units, reach=REACH, discrete=discrete
        )

    def roll_out(self, paths=37, length=9, noise=0.1, tolerance=0.3, restarts=0.05, **options):
        sigma, starts = np.full(1 if self.discrete else A, noise), list(range(STEPS))
        return _core.roll_out(
            self.simulator,
            self.policy,
            self.real.states,
            starts,
            paths,
            length,
            sigma,
            tolerance,
            restarts,
            5,
            **options,
        )

    def payoffs(self, states, actions, reached):
        inputs = np.hstack([reached - states, actions, reached])
        ending = expit(slowly(self.ending, reached))
        return np.hstack([slowly(self.reward, inputs), ending, slowly(self.ending_reward, inputs)])

    def predicted(self, states, actions):
        return states + slowly(self.change, np.hstack([states, actions]))

    def step(self, states, actions, anchors, nearness):
        """The next states, expected rewards and chances of ending."""
        real, ended = self.real, self.real.terminated[:, None]
        misses = real.next_states - self.predicted(real.states, real.actions)
        reached = self.predicted(states, actions) + nearness[:, None] * misses[anchors]
        reached = reached.clip(-self.width, self.width)
        paid = np.c_[real.rewards, real.terminated, real.rewards]
        paid -= self.payoffs(real.states, real.actions, real.next_states)
        paid *= np.c_[~ended, np.ones(STEPS), ended]
        payoffs = self.payoffs(states, actions, reached) + nearness[:, None] * paid[anchors]
        most = 3 * self.width
        reward, ending, last = payoffs.clip([-most, 0, -most], [most, 1, most]).T
        return reached, (1 - ending) * reward + ending * last, ending


@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("size", [0, 7, 300])
@pytest.mark.parametrize(
    "kernel",
    [
        klrl.RBF(0.8, variance=2.0),
        klrl.Matern(1.5, nu=1.5, variance=0.5),
        MATERN,
        klrl.RBF([1.0, 2.0, 3.0]),
        klrl.RationalQuadratic() + klrl.Linear(),
    ],
    ids=repr,
)
def test_pull_back_is_the_gradient_of_weighted_outputs(kernel, size, outputs):
    rng = np.random.default_rng(size)
    function = random_function(rng, D, outputs, kernel=kernel, size=size)
    x, weights = rng.normal(size=(70, D)), rng.normal(size=(70, outputs))
    expected = central_differences(lambda at: (function(at) * weights).sum(axis=1), x)
    assert_allclose(function.pull_back(x, weights), expected, rtol=1e-5, atol=1e-6)
    gradients = function.gradients(x).reshape(70, outputs, D)
    assert_allclose(np.einsum("no,nod->nd", weights, gradients), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_stack_sets_its_functions_side_by_side(is_mixed):
    rng = np.random.default_rng(0)
    parts = [
        random_function(rng, D, outputs, size=size) for outputs, size in [(1, 9), (3, 0), (1, 40)]
    ]
    mixing = rng.normal(size=(5, 4)) if is_mixed else np.eye(5)
    stack = _core.KernelStack(parts, mixing) if is_mixed else _core.KernelStack(parts)
    x, weights = rng.normal(size=(30, D)), rng.normal(size=(30, mixing.shape[1]))
    assert_allclose(stack(x), np.hstack([slowly(part, x) for part in parts]) @ mixing, atol=1e-10)
    expected = central_differences(lambda at: (stack(at) * weights).sum(axis=1), x)
    assert_allclose(stack.pull_back(x, weights), expected, rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="same inputs"):
        _core.KernelStack([*parts, random_function(rng, D + 1, 1)])


def test_slopes_are_saved_and_act_step_by_step():
    function = random_function(np.random.default_rng(0), 3, 1)
    x = np.random.default_rng(1).normal(size=(9, 3))
    assert_allclose(_core.KernelFunction.from_state(function.state())(x), slowly(function, x))
    agent = klrl.KernelPG("klrl.envs:klrl/Pendulum-v0")
    buffer, actor = _core.Buffer(3, 0, 1, 20), _core.GaussianActor(function, np.zeros(1))
    _core.collect(actor, agent.interface.connect(agent.env), buffer, 0, 0, 1, 20)
    assert_allclose(buffer.actions, slowly(function, buffer.observations[buffer.states]))


def test_a_penalty_gives_the_whitened_regression():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 2)), rng.normal(size=(50, 2))
    features, penalty, regression = MATERN(x, x[:9]), MATERN(x[:9]), _core.Regression()
    regression.add(features)
    regression.factorize(0.3, penalty)
    expected = np.linalg.solve(features.T @ features + 0.3 * penalty, features.T @ y)
    assert_allclose(regression.fit(features, y), expected, rtol=1e-7)
    assert_allclose(_core.lower_factor(penalty), np.linalg.cholesky(penalty), atol=1e-12)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_each_imagined_step_is_the_model_plus_faded_residuals(seed, discrete):
    world = World(seed, discrete=discrete, width=1.0)
    visits = _core.KernelFunction(
        MATERN.native,
        _core.Scaler(np.zeros(D), np.eye(D)),
        world.real.states,
        np.ones((STEPS, 1)),
        np.zeros(1),
    )
    paths = world.roll_out(bonus=_core.Bonus(visits, 0.7))
    gaps = (paths.states - world.real.states[paths.anchors]) * world.units
    nearness = (paths.anchors >= 0) * np.exp(-np.square(gaps).sum(axis=1) / (2 * REACH**2))
    reached, rewards, endings = world.step(paths.states, paths.actions, paths.anchors, nearness)
    assert_allclose(paths.nearness, nearness, atol=1e-12)
    assert_allclose(paths.outputs, slowly(world.policy, paths.states), atol=1e-10)
    assert_allclose(paths.next_states, reached, atol=1e-10)
    assert_allclose(paths.endings, endings, atol=1e-10)
    bonus = 0.7 / np.sqrt(1 + slowly(visits, reached)[:, 0])
    assert_allclose(paths.rewards, rewards + bonus, atol=1e-9)

    going, rejoining = np.flatnonzero(paths.continues), np.flatnonzero(paths.rejoins)
    assert len(going) and len(rejoining) and not (paths.continues + paths.rejoins)[8::9].any()
    assert_array_equal(paths.states[going + 1], paths.next_states[going])
    assert_array_equal(paths.states[rejoining + 1], world.real.states[paths.anchors[rejoining] + 1])
    assert world.real.continues[paths.anchors[rejoining]].all()


def test_the_tolerance_sets_how_far_paths_leave_the_replay():
    world = World(0)
    tied, free = (world.roll_out(tolerance=t, restarts=0) for t in (0, np.inf))
    assert not tied.continues.any()
    assert_array_equal(tied.states, world.real.states[tied.anchors])
    assert free.continues.mean() > 0.7
    later = world.roll_out(tolerance=np.inf, restarts=0, earlier=free)
    assert (later.states[::9] == free.next_states[8::9]).all(axis=1).mean() > 0.7


def test_a_path_may_start_where_no_step_has_been():
    world, start = World(0), np.full((1, D), 1.25)
    paths = _core.roll_out(world.simulator, world.policy, start, [-1], 8, 6, np.zeros(A), 9, 0, 0)
    assert_array_equal(paths.states[::6], start.repeat(8, axis=0))
    assert not paths.nearness.any() and not paths.rejoins.any()


def shoot(world, states, guess=None, legal=None, sequences=64, horizon=4, noise=1.0):
    guess = np.empty((len(states), 0)) if guess is None else guess.reshape(len(states), -1)
    plans = _core.shoot(
        _core.Simulator(world.model, world.discrete),
        world.policy,
        world.value,
        states,
        guess,
        np.empty((0, 0)) if legal is None else legal,
        sequences=sequences,
        horizon=horizon,
        knots=3,
        noise=np.full(A, noise),
        span=10,
        gamma=GAMMA,
        seed=0,
    )
    return plans.reshape(len(states), horizon, A)


def sequence_returns(world, states, plans):
    returns, discounts, none = 0, 1, np.zeros(len(states), int)
    for actions in plans.swapaxes(0, 1):
        states, rewards, endings = world.step(states, actions, none, 0.0 * none)
        returns, discounts = returns + discounts * rewards, discounts * GAMMA * (1 - endings)
    return returns + discounts * slowly(world.value, states)[:, 0]


@pytest.mark.parametrize("seed", range(3))
def test_without_noise_a_plan_is_the_better_of_the_policy_and_the_guess(seed):
    world, own = World(seed), []
    states, none = world.real.states, np.zeros(STEPS, int)
    for _ in range(4):
        own.append(slowly(world.policy, states).clip(-1.5, 1.5))
        states = world.step(states, own[-1], none, 0.0 * none)[0]
    states, own, guess = (
        world.real.states,
        np.stack(own, 1),
        world.rng.uniform(-1, 1, (STEPS, 4, A)),
    )
    leads = sequence_returns(world, states, guess) - sequence_returns(world, states, own)
    assert (leads > 0).any() and (leads < 0).any()
    expected = np.where(leads[:, None, None] > 0, guess, own)
    assert_allclose(shoot(world, states, guess, sequences=2), expected, atol=1e-9)
    assert_allclose(shoot(world, states, noise=0), own, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_noise_finds_better_plans_within_the_bounds(seed):
    world = World(seed)
    states = world.real.states
    plans, own = shoot(world, states), shoot(world, states, noise=0)
    gains = sequence_returns(world, states, plans) - sequence_returns(world, states, own)
    assert gains.min() > -1e-9 and (gains > 1e-3).mean() > 0.7
    assert np.abs(plans).max() == 1.5
    with threads(3):
        assert_array_equal(shoot(world, states), plans)


def test_a_discrete_plan_begins_with_a_legal_action():
    world = World(1, discrete=True)
    plans = shoot(world, world.real.states, legal=world.real.legal * 1.0, noise=5)
    assert_array_equal(np.sort(plans, axis=2), np.broadcast_to([0, 1], plans.shape))
    assert_array_equal(plans[:, 0], world.real.legal)


def test_imagined_actions_are_legal_and_real_states_keep_their_masks():
    world = World(1, discrete=True)
    paths = world.roll_out(noise=0.5)
    assert_array_equal(paths.actions.sum(axis=1), 1)
    assert (paths.legal[paths.actions > 0] == 1).all()
    is_real = paths.nearness == 1
    assert_array_equal(paths.legal[is_real], world.real.legal[paths.anchors[is_real]])


def test_imagined_returns_follow_the_model_alone():
    world, starts = World(2), np.arange(0, STEPS, 5)
    states, survival, expected = world.real.states[starts], 1, 0
    for _ in range(20):
        actions = slowly(world.policy, states).clip(-1.5, 1.5)
        states, rewards, endings = world.step(states, actions, starts, 0.0 * starts)
        expected, survival = expected + survival * rewards, survival * (1 - endings)
    found = _core.imagined_returns(world.simulator, world.policy, world.real.states[starts], 20)
    assert_allclose(found, expected, atol=1e-8)


def test_action_values_look_one_step_ahead():
    world = World(3)
    paths = world.roll_out()
    actions, corrections = (world.rng.normal(size=(37 * 9, n)) for n in (A, D))
    reached, rewards, endings = world.step(paths.states, actions, paths.anchors, paths.nearness)
    later = slowly(world.value, reached)[:, 0] + (corrections * (reached - paths.next_states)).sum(
        1
    )
    found = _core.action_values(world.simulator, paths, actions, world.value, corrections, GAMMA)
    assert_allclose(found, rewards + GAMMA * (1 - endings) * later, atol=1e-9)


@pytest.mark.parametrize("decay", [0.0, 0.6, 1.0])
def test_value_gradients_differentiate_the_lambda_return(decay):
    world, length = World(4, width=100), 5
    world.ending = (
        None  # its slope is tested below, as later steps weigh it by V and not by returns
    )
    functions = stacks(world.change, world.reward, None, world.ending_reward, None)
    ranges = [np.outer([-100, 100], np.ones(n)) for n in (D, A, 2)]
    real = vars(world.real) | {"terminated": np.zeros(STEPS, bool)}
    world.simulator = _core.Simulator(
        _core.WorldModel(*functions, *ranges),
        **real,
        units=world.units,
        reach=REACH,
        discrete=False,
    )
    paths = world.roll_out(length=length, noise=0, tolerance=np.inf, restarts=0)
    residuals = paths.next_states - world.predicted(paths.states, paths.actions)

    def lambda_return(states, actions, t=0):
        reached = world.predicted(states, actions) + residuals[t::length]
        later = slowly(world.value, reached)
        if t + 1 < length:
            later += decay * (lambda_return(reached, slowly(world.policy, reached), t + 1) - later)
        return slowly(world.reward, np.hstack([reached - states, actions, reached])) + GAMMA * later

    firsts = paths.states[::length]
    expected = central_differences(
        lambda a: lambda_return(firsts, a)[:, 0], paths.actions[::length]
    )
    arguments = world.simulator, paths, world.policy, world.value, decay * paths.continues, GAMMA
    assert_allclose(_core.value_gradients(*arguments, 1e9)[0][::length], expected, atol=1e-5)
    assert not _core.value_gradients(*arguments, 0)[1].any()


def test_value_gradients_include_the_chance_and_reward_of_ending():
    world = World(5, width=100)
    paths = world.roll_out(tolerance=np.inf, restarts=0, length=30)
    free, none = paths.anchors < 0, np.zeros_like(paths.states)
    expected = central_differences(
        lambda a: _core.action_values(world.simulator, paths, a, world.value, none, GAMMA),
        paths.actions,
    )
    found, _ = _core.value_gradients(
        world.simulator, paths, world.policy, world.value, none[:, 0], GAMMA, 3
    )
    assert free.sum() > 100
    assert_allclose(found[free], expected[free], atol=1e-5)


def test_threads_change_nothing():
    world, results = World(6), []
    for count in (1, 3):
        with threads(count):
            paths = world.roll_out(paths=300, length=12)
            gradients = _core.value_gradients(
                world.simulator, paths, world.policy, world.value, paths.continues, GAMMA, 3
            )
            results.append([paths.states, paths.rewards, *gradients])
    np.testing.assert_equal(*results)


def test_parts_that_do_not_fit_are_refused():
    world = World(7)
    with pytest.raises(ValueError, match="no step 60"):
        _core.roll_out(
            world.simulator, world.policy, np.zeros((1, D)), [STEPS], 1, 1, np.ones(A), 1, 0, 0
        )
    with pytest.raises(ValueError, match="other states or actions"):
        _core.imagined_returns(world.simulator, world.value, world.real.states, 5)
    with pytest.raises(ValueError, match="other paths"):
        world.roll_out(paths=5, earlier=world.roll_out())
    with pytest.raises(ValueError, match="columns"):
        world.model.predict(np.zeros((4, D + 1)), np.zeros((4, A - 1)))


def test_a_given_reward_replaces_the_models_and_its_residuals():
    def reward(states, actions, reached):
        return 4 * states[:, 0] + actions[:, 1] * reached[:, 1]

    world = World(0)
    world.simulator = _core.Simulator(
        world.model,
        **vars(world.real),
        units=world.units,
        reach=REACH,
        discrete=False,
        reward=reward,
    )
    paths = world.roll_out(paths=200)
    expected = reward(paths.states, paths.actions, paths.next_states).clip(-4.5, 4.5)
    assert_allclose(paths.rewards, expected, atol=1e-12)


def test_a_column_with_a_period_wraps_round():
    world, periods = World(0, width=1.0), np.r_[2.0, np.zeros(D - 1)]
    real = world.real
    real.next_states[:, 0] = (real.next_states[:, 0] + 1) % 2 - 1
    model = _core.WorldModel(*world.parts, periods)
    world.simulator = _core.Simulator(
        model, **vars(real), units=world.units, reach=REACH, discrete=False
    )
    paths = world.roll_out(paths=200)
    misses = (real.next_states - world.predicted(real.states, real.actions) + 1) % 2 - 1
    reached = world.predicted(paths.states, paths.actions)[:, 0]
    reached += paths.nearness * misses[paths.anchors, 0]
    assert (np.abs(reached) > 1).any()
    assert_allclose(paths.next_states[:, 0], (reached + 1) % 2 - 1, atol=1e-9)


def test_actions_that_all_tie_gain_no_score():
    class Flat:
        paths = SimpleNamespace(outputs=np.zeros((4, 3)), legal=np.ones((4, 3)))

        def __call__(self, actions):
            return np.full(4, 0.1)  # The mean of three of these is not 0.1.

    assert not better_scores(Flat(), 0.4).targets.any()
