"""The parts of a library of models, each against a direct calculation."""

from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
from klrl.lifelong.models import folding
from klrl.lifelong.models.atoms import fit_atoms
from klrl.lifelong.models.coding import errors_of, fit_code, latest_change
from klrl.lifelong.models.features import Rows, pruned_features
from klrl.lifelong.models.task import Steps
from klrl.lifelong.models.tracker import Tracker
from klrl.models.features import Features
from klrl.models.regression import OutputGPs

pytestmark = pytest.mark.portable

TINY = klrl.GPDyna.Settings(model_size=20, min_size=20, sweeps=1, first_update=100)


@cache
def library():
    learner = klrl.LifelongPG(agent=TINY, max_size=30, task_states=90, rng=0)
    for mass in (0.6, 0.8, 1.0, 1.2, 1.4):
        learner.learn(gymnasium.make("klrl.envs:klrl/Pendulum-v0", mass=mass), 200)
    return learner.library.models


def evidence_of(code, steps, rng, noise=0.05):
    atoms = rng.normal(size=(steps, 2, len(code)))
    return np.dstack([atoms @ code + noise * rng.normal(size=(steps, 2)), atoms])


@pytest.mark.parametrize("seed", range(5))
def test_a_code_meets_the_lassos_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    evidence = evidence_of(np.r_[1.0, -2, np.zeros(8)], 9, rng, noise=0.5)
    errors = errors_of(start := rng.normal(size=10), evidence)
    weights = 1 / 3 / ((np.median(np.abs(errors), axis=0) + 0.01) ** 2 + (errors / 4) ** 2)
    code, atoms = fit_code(evidence, start), evidence[..., 1:]
    slopes = np.einsum("so,sok->k", weights * errors_of(code.mean, evidence), atoms)
    assert_allclose(slopes[code.mean != 0], np.sign(code.mean[code.mean != 0]), atol=0.05)
    assert (np.abs(slopes) <= 1.05).all() and (code.mean == 0).any()
    assert_allclose(code.precision, np.eye(10) + np.einsum("so,sok,sol->kl", weights, atoms, atoms))


def test_draws_of_a_code_have_its_covariance_which_steps_reduce():
    rng = np.random.default_rng(0)
    evidence, spreads = evidence_of(np.array([1.0, -1]), 50, rng, noise=0.5), []
    for steps in (0, 5, 50):
        code = fit_code(evidence[:steps])
        covariance = np.cov([code.draw(rng) for _ in range(2000)], rowvar=False)
        assert_allclose(covariance @ code.precision, np.eye(2), atol=0.25)
        spreads.append(np.trace(covariance))
    assert spreads[0] > 3 * spreads[1] > 4 * spreads[2]


@pytest.mark.parametrize("seed", range(10))
def test_a_change_is_found_and_wild_steps_are_not_one(seed):
    rng = np.random.default_rng(seed)
    before, after = (evidence_of(np.array(code), 150, rng) for code in ([1.0, 0], [0.0, 1]))
    before[::25, 0, 0] += 30
    assert latest_change(before) == 0
    assert_allclose(fit_code(before).mean, [1, 0], atol=0.05)
    assert latest_change(np.concatenate([before, after])) == pytest.approx(150, abs=5)

    tracker = Tracker(before[:0], 0)
    confirmed = [tracker.add(row[None]) for row in [*before, *after[:25]]]
    assert_allclose(tracker.code.mean, [0, 1], atol=0.15)  # It follows before it is sure.
    confirmed += [tracker.add(row[None]) for row in after[25:]]
    assert sum(confirmed) == 1 and tracker.changed_at == pytest.approx(150, abs=5)


def test_the_coded_model_is_the_sum_of_the_mean_and_the_atoms():
    known = library()
    steps = known.tasks["task-0"].steps
    evidence = known.evidence(steps)
    code = fit_code(evidence)
    reached, rewards, _ = known.model(code, known.memory).native.predict(*steps[:2])
    errors = (steps.outputs[:, :3] - (reached - steps.states)) / known.atoms.functions[0].units
    assert np.median(np.abs(errors - errors_of(code.mean, evidence)[:, :3])) < 1e-6
    assert np.corrcoef(rewards, steps.outputs[:, 3])[0, 1] > 0.95


def test_the_pruned_pool_fits_a_local_detail_better_than_an_even_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (600, 2))
    y = np.exp(-4 * np.square(x - 1).sum(axis=1, keepdims=True))
    even = Features.spanning(x, np.eye(2), 40, 20.0, rng)
    pruned = pruned_features([Rows(x, y), Rows(x, 2 * y)], np.eye(2), 40, rng)
    errors = [np.linalg.lstsq(features(x), y)[1].item() for features in (even, pruned)]
    assert len(pruned.pool) == 40 and errors[1] < errors[0] / 1.5


def test_a_residual_does_not_carry_a_narrow_slope_far():
    """An unmeasured load changed when the second input moved by a hair."""
    rng = np.random.default_rng(0)
    anchors = rng.uniform(-1, 1, (400, 2))
    x = np.column_stack([rng.uniform(-1, 1, 200), np.repeat([0, 0.02], 100)])
    y = 0.3 * x[:, :1] + 5 * x[:, 1:]
    fitted = OutputGPs.fit(None, x, y, 20, TINY, rng, anchors=anchors)
    assert np.abs(fitted(x) - y).max() < 0.15
    assert np.abs(fitted(anchors)).max() < 0.7  # the slope of 5 would give 5


def fitted_atoms(tasks, refits):
    """Rows are [state (2), action, change (2), reward, ending]."""
    steps = [Steps(*np.hsplit(rows, [2, 3])) for rows in tasks]
    settings, rng = klrl.LifelongDyna.Settings(max_size=30), np.random.default_rng(0)
    atoms, codes = None, np.empty((len(tasks), 0))
    for _ in range(1 + refits):
        atoms = fit_atoms(atoms, steps, codes, settings, rng)
        fits = [fit_code(atoms.evidence(each)) for each in steps]
        codes = np.array([fit.mean for fit in fits]) * atoms.deviations
    return fits


def plant(gain, rng):
    x = rng.uniform(-1, 1, (300, 3))
    changes = np.column_stack([gain * x[:, 2], 0.1 * rng.normal(size=300)])
    return np.column_stack([x, changes, np.sin(6 * (x[:, 1] + changes[:, 1])), np.zeros(300)])


def test_the_atoms_learn_which_inputs_matter():
    rng = np.random.default_rng(0)
    fits = fitted_atoms([plant(gain, rng) for gain in (0.5, 1, 1.5, 2)], 0)
    assert max(fit.errors[-1] for fit in fits) < 0.1  # The reward reads one input of five.


def test_impacts_do_not_bend_the_atoms():
    rng = np.random.default_rng(0)
    tasks = [plant(gain, rng) for gain in (0.5, 1, 1.5, 2)]
    for rows in tasks:
        rows[::20, 3] += 5
    errors = [fitted_atoms(tasks, refits)[0].errors[0] for refits in (0, 2)]
    assert errors[1] < errors[0] / 3


def test_a_large_library_keeps_fewer_steps_of_each_task():
    task, rng = next(iter(library().tasks.values())), np.random.default_rng(0)
    for count, kept in [(20, 90), (40, 45), (500, 18)]:
        large = replace(library(), tasks=dict.fromkeys(range(count), task))
        rows = folding._thinned(large, rng).tasks[0].packed
        places = [np.flatnonzero((task.packed == row).all(axis=1))[0] for row in rows]
        assert len(places) == kept and places == sorted(set(places))
