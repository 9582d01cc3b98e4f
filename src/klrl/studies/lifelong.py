"""Mowakeaa, Kim and Emge's spring-mass experiment: Table 2, and Figures 2 and 3."""

from typing import Any

import gymnasium
import numpy as np

from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl.agents.actor_critic.agent import KernelPG
from klrl.control.evaluation import evaluate
from klrl.envs.adapter import Env
from klrl.envs.families import spring_mass_tasks
from klrl.kernels import RBF, Kernel, Polynomial
from klrl.lifelong.learner import LifelongPG
from klrl.studies.lifelong_report import lifelong_report
from klrl.studies.report import Report
from klrl.studies.runs import Run

RUNS = 10
STEPS = 50_000
HORIZON = 50
CURVE_STRIDE = 2500
SGD_PASSES = 20
ATOM_COUNTS = (1, 2, 3, 5, 10)
BANDWIDTH = 15.0  # Narrower kernels learn a task as well, but share less between tasks.

LINEAR = Polynomial(degree=1, offset=1.0)
LIBRARIES: dict[str, dict[str, Any]] = {
    "closed form": {"update": "closed-form"},
    "SGD": {"update": "sgd"},
    "frozen, first tasks": {"update": "frozen"},
    "frozen, random": {"update": "frozen", "init": "random"},
}

_TUNING_TASKS = 8
_BANDWIDTHS = (1.25, 2.5, 5.0, 10.0, 20.0, 40.0)
_PENALTIES = [
    {"sparsity": mu, "regularization": lam}
    for mu in (1e-7, 1e-5, 1e-3)
    for lam in (1e-9, 1e-7, 1e-5)
]

Penalties = dict[str, dict[str, float]]  # The keys are the values of the `update` setting.


def reproduce(run: Run, *, tune: bool = False) -> Report:
    tuning = _tune(run) if tune else None
    # The paper's prefixes: k for the kernel policy, and p for the affine one.
    kernels = {"k": RBF(tuning["bandwidth"] if tuning else BANDWIDTH), "p": LINEAR}
    runs = 1 if run.quick else RUNS
    jobs = [
        (kernel, tuning["penalties"][prefix] if tuning else {}, derive_seed(run.seed, number))
        for prefix, kernel in kernels.items()
        for number in range(runs)
    ]
    results = run.map("runs", _one_run, jobs)
    settings = {
        "runs": runs,
        "steps_per_task": STEPS,
        "curve_steps": list(range(0, STEPS + 1, CURVE_STRIDE)),
        "sgd_passes": SGD_PASSES,
        "atom_counts": ATOM_COUNTS,
        "bandwidth": kernels["k"].params["length_scale"],
        "tuning": tuning,
    }
    return lifelong_report(results[:runs], results[runs:], spring_mass_tasks()[1], settings)


def _environments() -> list[Env]:
    return [gymnasium.make("klrl/SpringMass-v0", **task) for task in spring_mass_tasks()[0]]


def _reward(policy: Any, env: Env) -> float:
    """The mean reward per step. One episode is enough, because the task is deterministic."""
    return evaluate(policy, env, 1, rng=0).mean / HORIZON


def _new_agents(kernel: Kernel, envs: list[Env], seed: int) -> list[KernelPG]:
    return [
        KernelPG(env, kernel=kernel, rng=derive_seed(seed, number))
        for number, env in enumerate(envs)
    ]


def _one_run(kernel: Kernel, penalties: Penalties, seed: int) -> dict[str, Any]:
    """Learns every task alone, then gives the same policies to each kind of library."""
    envs = _environments()
    agents = _new_agents(kernel, envs, seed)
    strides = [0] + [CURVE_STRIDE] * (STEPS // CURVE_STRIDE)
    curves = np.array(
        [
            [_reward(agent.learn(stride), env) for stride in strides]
            for agent, env in zip(agents, envs, strict=True)
        ]
    )
    arrivals = {
        int(task): agents[task] for task in np.random.default_rng(seed).permutation(len(envs))
    }
    libraries: dict[str, dict[int, Any]] = {}
    for name, options in LIBRARIES.items():
        libraries[name] = {}
        for atoms in ATOM_COUNTS[-1:] if kernel == LINEAR else ATOM_COUNTS:
            learner, objective = _library(arrivals, atoms, options, penalties, seed)
            skills = learner.export()
            libraries[name][atoms] = {
                "rewards": np.array([_reward(skills.policy(t), env) for t, env in enumerate(envs)]),
                "objective": objective,
                "pool_size": len(skills.pool),
                "nonzeros": np.mean([np.count_nonzero(s.code) for s in skills.skills.values()]),
            }
    return {"rewards": curves[:, -1], "curve": curves.mean(axis=0), "libraries": libraries}


def _library(
    agents: dict[int, KernelPG],
    atoms: int,
    options: dict[str, Any],
    penalties: Penalties,
    seed: int,
) -> tuple[LifelongPG, Array]:
    """The paper's learner, which has no residuals, and its objective after each pass."""
    chosen: dict[str, Any] = options | penalties.get(options["update"], {})
    learner = LifelongPG(atoms, residual_tolerance=None, rng=seed, **chosen)
    for task, agent in agents.items():
        learner.add(agent, task)
    passes = [0] + [1] * (SGD_PASSES - 1 if options["update"] == "sgd" else 0)
    return learner, np.array([learner.rehearse(count).objective() for count in passes])


def _tune(run: Run) -> dict[str, Any]:
    """Tune as the paper does, on 8 tasks, with seeds that no run uses."""
    seed = derive_seed(run.seed, Stream.TUNING)
    tasks = np.random.default_rng(seed).permutation(len(_environments()))[:_TUNING_TASKS].tolist()
    rewards = run.map(
        "bandwidth", _single_task_reward, [(RBF(b), tasks, seed) for b in _BANDWIDTHS]
    )
    bandwidth = _BANDWIDTHS[int(np.argmax(rewards))]
    kernels = [RBF(bandwidth), LINEAR]
    kernel, linear = run.map("penalties", _cross_validate, [(k, tasks, seed) for k in kernels])
    return {
        "tasks": tasks,
        "steps": (len(_BANDWIDTHS) + len(kernels)) * len(tasks) * STEPS,
        "reward_by_bandwidth": dict(zip(_BANDWIDTHS, rewards, strict=True)),
        "bandwidth": bandwidth,
        "penalties": {"k": kernel, "p": linear},
    }


def _trained(kernel: Kernel, tasks: list[int], seed: int) -> tuple[list[KernelPG], list[Env]]:
    everything = _environments()
    envs = [everything[task] for task in tasks]
    return [agent.learn(STEPS) for agent in _new_agents(kernel, envs, seed)], envs


def _single_task_reward(kernel: Kernel, tasks: list[int], seed: int) -> float:
    return float(np.mean(list(map(_reward, *_trained(kernel, tasks, seed)))))


def _cross_validate(kernel: Kernel, tasks: list[int], seed: int) -> Penalties:
    """For each update, the μ and λ whose library best reconstructs a task that was left out."""
    agents, envs = _trained(kernel, tasks, seed)

    def held_out_reward(update: str, penalty: dict[str, float]) -> float:
        total = 0.0
        for left_out, env in enumerate(envs):
            rest = {task: agent for task, agent in enumerate(agents) if task != left_out}
            learner, _ = _library(
                rest, ATOM_COUNTS[-1], {"update": update}, {update: penalty}, seed
            )
            total += _reward(learner.reconstruct(agents[left_out]), env)
        return total

    return {
        update: _PENALTIES[int(np.argmax([held_out_reward(update, each) for each in _PENALTIES]))]
        for update in ("closed-form", "sgd", "frozen")
    }
