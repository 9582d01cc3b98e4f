"""The compiled model, filter and solver, against plain NumPy and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

import klrl
from klrl import _core
from klrl.control.mpc import MPC
from klrl.models.identification.narx import Narx
from klrl.parts.bounds import ActionBounds

P, A, M, ORDER, DEPTH = 2, 2, 1, 2, 5
SIZE = P + A + M
OBSERVED = 5  # two outputs, their setpoints, and a measured disturbance


def random_model(rng, points=0, pole=0.8):
    near = [0, 1, 2, 3]
    cells = np.array([*near, 4, SIZE, SIZE + 1, 2 * SIZE + 2, (DEPTH - 1) * SIZE + 3], np.intc)
    weights = 0.05 * rng.normal(size=(P, len(cells)))
    weights[range(P), range(P)] += pole - 1
    weights[:, 2:4] += 0.3 * np.eye(2)
    width = len(near) if points else 0
    return Narx(
        A,
        width,
        np.array([0, 1, 4], np.intc),
        cells,
        centre=rng.normal(size=SIZE),
        unit=rng.uniform(0.5, 2, SIZE),
        seen=np.array([[-4.0, -4, -1, -1, -4], [4, 4, 1, 1, 4]]),
        constants=0.02 * rng.normal(size=P),
        weights=weights,
        metrics=0.4 * rng.normal(size=(P, width, width)),
        locations=rng.normal(size=(P, points, width)),
        coefficients=0.05 * rng.normal(size=(P, points)),
        trends=0.02 * rng.normal(size=(P, width)),
        gains=np.array([[0.6, 0.2, 0.1], [0.9, -0.1, 0.05]]),
        persistence=np.array([0.95, 1.0]),
        noise=np.full(P, 0.1),
    )


def plain_step(model, window, disturbances):
    """The next window, newest row first, and the next disturbances."""
    x = window.ravel()[model.cells]
    changes = model.constants + model.weights @ x + disturbances
    near = x[: model.gp_inputs]
    held = near.clip(*model.seen[:, model.cells[: model.gp_inputs] % SIZE])
    for j in range(P if model.points else 0):
        r = np.sqrt(5) * np.linalg.norm(model.metrics[j] @ held - model.locations[j], axis=1)
        changes[j] += model.coefficients[j] @ ((1 + r + r * r / 3) * np.exp(-r))
        changes[j] += model.trends[j] @ (near - held)
    window = np.vstack([window[0], window[:-1]])
    window[0, :P] += changes
    return window, model.persistence * disturbances


def plain_errors(model, rows, ages):
    errors = np.zeros((len(rows), P))
    for t, row in enumerate(rows):
        if ages[t] == 0:
            window, disturbances = np.tile(row, (DEPTH, 1)), np.zeros(P)
        elif ages[t] < DEPTH:
            window = np.vstack([row, window[:-1]])
        else:
            window, disturbances = plain_step(model, window, disturbances)
            errors[t] = row[:P] - window[0, :P]
            window[:ORDER, :P] += model.gains[:, :ORDER].T * errors[t]
            window[0, P:], disturbances = row[P:], disturbances + model.gains[:, -1] * errors[t]
    return errors


@pytest.mark.parametrize("points", [0, 3])
@pytest.mark.parametrize("seed", range(3))
def test_prediction_errors_and_their_derivatives(seed, points):
    rng = np.random.default_rng(seed)
    model, ages = random_model(rng, points), np.r_[0:170, 0:3, 0:20].astype(np.intc)
    rows, weights = 0.7 * rng.normal(size=(len(ages), SIZE)), rng.uniform(0, 2, (len(ages), P))
    table = model.parameters
    free = np.flatnonzero(rng.random(table.size) < 0.7).astype(np.intc)
    found = _core.prediction_errors(model.native, rows, ages, DEPTH, free, weights, False)
    errors = plain_errors(model, rows, ages)
    np.testing.assert_allclose(found.errors, errors, atol=1e-11)

    def moved(place):
        nudged = model.with_parameters(
            table + 1e-7 * (np.arange(table.size) == place).reshape(P, -1)
        )
        nothing = free[:0], weights
        return _core.prediction_errors(nudged.native, rows, ages, DEPTH, *nothing, False).errors

    jacobian = np.array([(errors - moved(place)).ravel() / 1e-7 for place in free]).T
    weighted = jacobian.T * weights.ravel()
    np.testing.assert_allclose(found.gram, weighted @ jacobian, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(found.gradient, weighted @ errors.ravel(), rtol=1e-4, atol=1e-3)


def some_state(model, rng):
    observations = model.centre[[0, 1, 0, 1, 4]] + 0.5 * rng.normal(size=(8, OBSERVED))
    actions = model.raw(0.3 * rng.normal(size=(8, A)), P)
    return model.along(observations, actions, np.arange(8) > 0)[-1]


def plain_path(model, state, inputs, measured):
    """The scaled outputs after each of the scaled inputs."""
    own = state[OBSERVED + 1 :]
    window, disturbances, path = own[:-P].reshape(DEPTH, SIZE).copy(), own[-P:], []
    for applied, read in zip(inputs, measured, strict=True):
        window[0, P:] = *applied, read
        window, disturbances = plain_step(model, window, disturbances)
        path.append(window[0, :P])
    return np.array(path)


@pytest.mark.parametrize("points", [0, 3])
def test_a_free_run_follows_the_equations(rng, points):
    model = random_model(rng, points)
    state, drivers = some_state(model, rng), 1.5 * rng.normal(size=(30, A + M))
    path = model.native.run(state[None, OBSERVED + 1 :], drivers.reshape(1, -1)).reshape(-1, P)
    np.testing.assert_allclose(path, plain_path(model, state, drivers[:, :A], drivers[:, A]))


def test_filtering_a_step_at_a_time_is_filtering_along(rng):
    model, follows = random_model(rng, 3), np.arange(12) % 7 > 0
    observations, actions = rng.normal(size=(12, OBSERVED)), rng.normal(size=(12, A))
    states, carried = [], None
    for observation, action, goes_on in zip(observations, actions, follows, strict=True):
        states.append(model.states(observation[None], model.read(carried, not goes_on, 1)))
        carried = model.carry(states[-1], action[None])
    np.testing.assert_array_equal(np.vstack(states), model.along(observations, actions, follows))


def law_for(model, horizon=14, limit=None, max_move=np.inf):
    limits = {} if limit is None else {1: (None, limit)}
    objective = klrl.Tracking(
        [0, 1], [2, 3], scales=[1, 2], move_cost=0.3, measured=4, limits=limits
    )
    bounds = ActionBounds(*model.raw(np.array([[-0.9] * A, [0.9] * A]), P))
    return MPC(model, objective, bounds, np.full(A, max_move), np.full((1, P), 0.05), horizon)


@pytest.mark.parametrize(
    ("points", "pole", "has_limit", "max_move"),
    [
        (0, 0.8, False, np.inf),
        (0, 1.0, False, 0.2),
        (0, 1.05, False, np.inf),
        (0, 0.8, True, np.inf),
        (0, 0.8, True, 0.3),
        (3, 0.8, False, np.inf),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_plan_costs_what_a_general_optimisers_does(seed, points, pole, has_limit, max_move):
    rng = np.random.default_rng(seed)
    model = replace(random_model(rng, points, pole), persistence=np.ones(P))
    state = some_state(model, rng)
    forecast = state[2:5] + 0.3 * rng.normal(size=(4, 3)) + [0, 1.5 * has_limit, 0]
    limit = model.raw(state[OBSERVED + 1 : OBSERVED + 3], 0)[1] + 0.5 if has_limit else None
    law = law_for(model, limit=limit, max_move=max_move)
    ahead = np.vstack([state[2:5], forecast])[np.arange(law.horizon).clip(max=4)]
    times, last, arrays = law.arrays["times"], model.last_inputs(state[None]), law.arrays

    def actions_of(knots):
        columns = knots.reshape(-1, A).T
        return np.array([np.interp(np.arange(law.horizon), times, each) for each in columns]).T

    def moves_of(knots):
        return np.diff(actions_of(knots), axis=0, prepend=last)

    def cost(knots):
        measured = model.scaled(ahead[:, 2:], P + A)[:, 0]
        path = plain_path(model, state, model.scaled(actions_of(knots), P), measured)
        excess = (path - (arrays["limits"][P:] - arrays["margins"][:P])).clip(min=0)
        errors = (model.raw(path, 0) - ahead[:, :2]) / [1, 2]
        moves = moves_of(knots) / law.bounds.unit
        return (
            (errors**2).sum() + 0.3 * (moves**2).sum() + (arrays["limit_weights"] * excess**2).sum()
        )

    path = model.raw(law.native.path(state[None], forecast), 0)
    planned, size = path[times, P : P + A].ravel(), cost(np.tile(last[0], len(times)))
    moves = {"type": "ineq", "fun": lambda z: min(max_move, 9) ** 2 - moves_of(z).ravel() ** 2}
    bounds = [*zip(law.bounds.low, law.bounds.high, strict=True)] * len(times)
    best = optimize.minimize(
        lambda z: cost(z) / size,
        planned,
        method="SLSQP",
        bounds=bounds,
        constraints=moves,
        tol=1e-9,
    )
    assert cost(planned) == pytest.approx(cost(best.x), rel=0.03 if points else 3e-3)
    assert np.abs(moves_of(planned)).max() <= 1.01 * max_move
    action = law.output_at(state, forecast)
    np.testing.assert_allclose(action, law.bounds.clip(planned[:A]), atol=5e-3)
    assert (np.abs(action - last) <= max_move + 1e-12).all()


def test_arrays_that_do_not_fit_are_refused(rng):
    model = random_model(rng, 3)
    with pytest.raises(ValueError, match="do not fit each other"):
        _ = replace(model, weights=model.weights[:, 1:]).native
    with pytest.raises(ValueError, match="beyond the model's order"):
        _ = replace(model, gains=model.gains[:, 1:]).native
    with pytest.raises(ValueError, match="too few columns"):
        model.along(np.zeros((3, 4)), np.zeros((3, A)), np.ones(3, bool))
    with pytest.raises(ValueError, match="forecast does not fit"):
        law_for(model).output_at(some_state(model, rng), np.zeros((2, 2)))
