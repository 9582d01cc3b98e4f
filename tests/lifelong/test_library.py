"""The paper's equations, against dense oracles in the dual form that the paper uses."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import klrl
import oracles
from klrl import _core

KERNEL = klrl.Matern(1.5, nu=1.5)
ATOMS, MU, LAMBDA, RHO = 3, 0.02, 1e-3, 1e-2


def make_task(rng, actions, states=15, max_states=100):
    dictionary = _core.Dictionary(KERNEL.native, 2)
    dictionary.admit_in_order(rng.normal(size=(6, 2)), 0.0, 6)
    return _core.TaskSummary(
        dictionary,
        rng.normal(size=(6, actions)),
        rng.normal(size=(states, 2)),
        rng.random(states),
        max_states,
    )


def expansion(task):
    dictionary = task.dictionary
    return dictionary.points, dictionary.coefficients(task.policy_weights)


def atoms_of(library):
    """points × atoms × actions."""
    return library.atom_coefficients().reshape(library.size, ATOMS, -1)


def library_of(tasks, scale=1.0):
    actions = tasks[0].actions.shape[1]
    library = _core.SkillLibrary(KERNEL.native, 2, np.full(actions, scale), ATOMS, MU, LAMBDA, RHO)
    for task in tasks:
        library.grow(task, 0.0, 1000)
        library.seed_atom(task)
    return library


def hessian_products(task, first, second, rho=RHO):
    """⟨k(a, ·), H·k(b, ·)⟩ for points a of `first` and b of `second`."""
    left, right = (
        oracles.gram(KERNEL, first, task.states),
        oracles.gram(KERNEL, task.states, second),
    )
    return left * task.weights @ right + rho * oracles.gram(KERNEL, first, second)


def squared_distance(task, points, coefficients):
    """|f − θ|²_H."""
    own_points, own = expansion(task)
    both, difference = np.vstack([points, own_points]), np.vstack([coefficients, -own])
    return np.sum(difference * (hessian_products(task, both, both) @ difference))


def code_by_enumeration(library, task):
    """Equation 22, by trying every pattern of signs."""
    pool, atoms, (points, theta) = library.points, atoms_of(library), expansion(task)
    gram = np.einsum("ika,ij,jla->kl", atoms, hessian_products(task, pool, pool), atoms)
    target = np.einsum("ika,ij,ja->k", atoms, hessian_products(task, pool, points), theta)
    codes = []
    for signs in map(np.array, itertools.product([-1, 0, 1], repeat=ATOMS)):
        code, on = np.zeros(ATOMS), signs != 0
        code[on] = np.linalg.solve(gram[on][:, on], target[on] - MU / 2 * signs[on])
        codes.append(code)
    return min(codes, key=lambda s: s @ gram @ s - 2 * s @ target + MU * np.abs(s).sum())


@pytest.fixture(params=[1, 2], ids=["one action", "two actions"])
def tasks(request, rng):
    return [make_task(rng, request.param) for _ in range(5)]


def test_equation_22_and_the_objective(tasks):
    library, losses = library_of(tasks[:3]), []
    for task in tasks:
        code = code_by_enumeration(library, task)
        assert_allclose(library.code(task), code, atol=1e-6)
        policy = np.einsum("ika,k->ia", atoms_of(library), code)
        losses.append(squared_distance(task, library.points, policy) + MU * np.abs(code).sum())
    atoms = library.atom_coefficients()
    penalty = LAMBDA * np.sum(atoms * (oracles.gram(KERNEL, library.points) @ atoms))
    assert library.objective(tasks) == pytest.approx(np.mean(losses) + penalty, rel=1e-7)


def test_equation_23(tasks, rng):
    library, task = library_of(tasks[:3]), tasks[3]
    pool, atoms, (points, theta) = library.points, atoms_of(library), expansion(task)
    code = code_by_enumeration(library, task)
    policy = np.einsum("ika,k->ia", atoms, code)
    miss = oracles.gram(KERNEL, task.states, pool) @ policy - task.actions
    eta = 0.7 / ((1 + RHO) * max(code @ code, 1) + LAMBDA)
    # The paper's two blocks of rows, and those of the Hessian's ρI.
    gradient = np.vstack([RHO * policy, task.weights[:, None] * miss, -RHO * theta])
    expected = -eta * gradient[:, None, :] * code[:, None]
    expected[: len(pool)] += (1 - LAMBDA * eta) * atoms

    library.grow(task, 0.0, 1000)
    library.sgd_step(task, 0.7)
    X = rng.normal(size=(50, 2))
    assert_allclose(
        oracles.gram(KERNEL, X, library.points) @ library.atom_coefficients(),
        oracles.gram(KERNEL, X, np.vstack([pool, task.states, points]))
        @ expected.reshape(len(expected), -1),
        atol=1e-6,
    )


@pytest.mark.parametrize(("tolerance", "max_size"), [(0.2, 1000), (0.0, 9)])
def test_equation_27(tasks, tolerance, max_size):
    library = library_of(tasks)
    pool, atoms = library.points, library.atom_coefficients()
    library.prune(tolerance, max_size)
    kept, projected = library.points, library.atom_coefficients()
    cross = oracles.gram(KERNEL, kept, pool) @ atoms
    assert_allclose(projected, np.linalg.solve(oracles.gram(KERNEL, kept), cross), atol=1e-7)
    assert len(kept) <= min(max_size, 18)
    if tolerance:
        norm = np.sum(atoms * (oracles.gram(KERNEL, pool) @ atoms))
        assert norm - np.sum(projected * cross) <= tolerance**2 * norm


def test_the_closed_form_solves_the_kronecker_system(tasks):
    library = library_of(tasks[:3])
    pool = library.points
    system, right_side = LAMBDA * np.kron(oracles.gram(KERNEL, pool), np.eye(ATOMS)), 0
    for task in tasks:
        code, (points, theta) = code_by_enumeration(library, task), expansion(task)
        system += np.kron(hessian_products(task, pool, pool), np.outer(code, code)) / len(tasks)
        right_side += np.kron(hessian_products(task, pool, points) @ theta, code[:, None]) / len(
            tasks
        )
    expected = np.linalg.solve(system, right_side).reshape(len(pool), -1)

    library.refit(tasks, 1, 1000)
    values = oracles.gram(KERNEL, pool)
    assert_allclose(values @ library.atom_coefficients(), values @ expected, atol=1e-5)


def test_both_updates_lower_the_objective(tasks):
    closed, stepped = library_of(tasks), library_of(tasks)
    start = previous = closed.objective(tasks)
    for _ in range(5):
        closed.refit(tasks, 1, 3)
        assert closed.objective(tasks) < previous
        previous = closed.objective(tasks)
        for task in tasks:
            stepped.sgd_step(task, 1.0)
    assert previous < stepped.objective(tasks) < start


@pytest.mark.parametrize("tolerance", [1e-6, 0.05, 0.3, 100.0])
def test_a_skill_is_within_its_tolerance_at_the_tasks_states(tasks, tolerance):
    library = library_of(tasks[:3], scale=2.0)
    for task in tasks:
        skill = _core.fit_skill(library, task, RHO, np.full(task.actions.shape[1], tolerance))
        shared = np.einsum("ika,k->ia", atoms_of(library), skill.code)
        actions = oracles.gram(KERNEL, task.states, library.points) @ shared
        if len(skill.points):
            actions += oracles.gram(KERNEL, task.states, skill.points) @ skill.coefficients
        assert task.weights @ ((actions - task.actions) ** 2).sum(axis=1) <= tolerance**2
        assert tolerance < 100 or len(skill.points) == 0


def test_thinning_keeps_the_hessian(rng):
    whole = make_task(np.random.default_rng(1), 1, states=5000, max_states=5000)
    thinned = make_task(np.random.default_rng(1), 1, states=5000, max_states=400)
    points = whole.dictionary.points
    ratio = np.linalg.solve(*(hessian_products(t, points, points, 0) for t in (whole, thinned)))
    assert len(thinned.states) <= 400
    assert_allclose(np.linalg.eigvals(ratio).real, 1, atol=0.25)
