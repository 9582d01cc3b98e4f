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
from klrl.lifelong.models.dreams import Dreams
from klrl.lifelong.models.features import Rows, pruned_features
from klrl.lifelong.models.regression import SharedFunction, combined
from klrl.lifelong.models.task import Steps
from klrl.models.features import Features
from klrl.parts.functions import fit_function

pytestmark = pytest.mark.portable

TINY = klrl.GPDyna.Settings(model_size=20, min_size=20, sweeps=1, first_update=100)


@cache
def library():
    learner = klrl.LifelongPG(agent=TINY, max_size=30, dreamed_steps=0, task_states=90, rng=0)
    for mass in (0.6, 0.8, 1.0, 1.2, 1.4):
        learner.learn(gymnasium.make("klrl.envs:klrl/Pendulum-v0", mass=mass), 200)
    return learner.library.models


def test_a_code_meets_the_lassos_optimality_conditions():
    atoms, zeros = library().atoms, 0
    for task in library().tasks.values():
        code, _, explained, precisions = atoms.coded(task.steps)
        weighted = combined(explained, -code) * precisions / np.sqrt(len(precisions))
        slopes = (explained[1:] * weighted).sum(axis=(1, 2)) * atoms.deviations
        assert_allclose(slopes[code != 0], np.sign(code[code != 0]), atol=0.05)
        assert (np.abs(slopes) <= 1.05).all()
        zeros += np.count_nonzero(code == 0)
    assert zeros > 0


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
    features = Features.spanning(anchors, np.eye(2), 20, 20.0, rng)
    function = SharedFunction(features, np.zeros(1), np.ones(1), np.zeros((1, 23, 1)))
    x = np.column_stack([rng.uniform(-1, 1, 200), np.repeat([0, 0.02], 100)])
    y = 0.3 * x[:, :1] + 5 * x[:, 1:]
    fitted = function.of_task(np.empty(0), Rows(x, y), anchors)
    assert np.abs(fitted(x) - y).max() < 0.15
    assert np.abs(fitted(anchors)).max() < 0.7  # the slope of 5 would give 5


def fitted_atoms(tasks, refits):
    """Rows are [state (2), action, change (2), reward, ending]."""
    steps = [Steps(*np.hsplit(rows, [2, 3])) for rows in tasks]
    settings, rng = klrl.LifelongDyna.Settings(max_size=30), np.random.default_rng(0)
    atoms, codes, units = None, np.empty((len(tasks), 0)), np.vstack(tasks)[:, 3:].std(axis=0)
    for _ in range(1 + refits):
        atoms = fit_atoms(atoms, steps, codes, [np.eye(3), np.eye(5)], units, settings, rng)
        codes = np.array([atoms.coded(each).code for each in steps])
    return atoms, codes, steps


def plant(gain, rng):
    x = rng.uniform(-1, 1, (300, 3))
    changes = np.column_stack([gain * x[:, 2], 0.1 * rng.normal(size=300)])
    return np.column_stack([x, changes, np.sin(6 * (x[:, 1] + changes[:, 1])), np.zeros(300)])


def test_the_atoms_learn_which_inputs_matter():
    rng = np.random.default_rng(0)
    tasks = [plant(gain, rng) for gain in (0.5, 1, 1.5, 2)]
    errors = []
    for refits in (0, 3):
        atoms, _, steps = fitted_atoms(tasks, refits)
        errors.append(np.mean([atoms.coded(each).errors[-1] for each in steps]))
    assert errors[1] < errors[0] / 3


def test_impacts_do_not_bend_the_atoms():
    rng = np.random.default_rng(0)
    tasks = [plant(gain, rng) for gain in (0.5, 1, 1.5, 2)]
    for rows in tasks:
        rows[::20, 3] += 5
    errors = []
    for refits in (0, 2):
        atoms, codes, steps = fitted_atoms(tasks, refits)
        misses = combined(atoms.coded(steps[0]).explained, -codes[0])
        errors.append(np.median(np.abs(misses[:, 0])))
    assert errors[1] < errors[0] / 3


def test_a_resampled_task_loses_a_third_of_its_steps_in_runs():
    task = replace(next(iter(library().tasks.values())), packed=np.arange(150.0)[:, None])
    kept = np.isin(task.packed, task.resampled(np.random.default_rng(0)).packed).reshape(15, 10)
    assert kept.all(axis=1).sum() == 10 and kept.sum() == 100


def test_a_codes_policy_follows_a_trend_in_the_tasks_policies():
    known, tasks = library(), {}
    states = np.vstack([task.steps.states for task in known.tasks.values()])
    gains = np.linspace(-1, 1, len(known.tasks))
    for (name, task), gain in zip(known.tasks.items(), gains, strict=True):
        policy = fit_function(klrl.RBF(), task.policy.scaler, states, gain * states[:, :1], 50)
        tasks[name] = replace(task, policy=policy)
    coded = replace(known, tasks=tasks, codes=gains[:, None]).coded_policy(np.array([1.4]), policy)
    assert np.polyfit(states[:, 0], coded(states)[:, 0], 1) == pytest.approx([1.4, 0], abs=0.06)


def test_a_large_library_keeps_fewer_steps_of_each_task():
    task, rng = next(iter(library().tasks.values())), np.random.default_rng(0)
    for count, kept in [(32, 90), (64, 45), (500, 30)]:
        large = replace(library(), tasks=dict.fromkeys(range(count), task))
        rows = folding._thinned(large, rng).tasks[0].packed
        places = [np.flatnonzero((task.packed == row).all(axis=1))[0] for row in rows]
        assert len(places) == kept and places == sorted(set(places))


def test_a_dream_that_is_cut_short_has_not_ended():
    dreams = Dreams(None, None, None, np.array([5, 9, 9]), np.array([True, True, False]), None)
    cut = dreams.cut(np.array([5, 6, 20]))
    assert (cut.lengths.tolist(), cut.ended.tolist()) == ([5, 6, 9], [True, False, False])
