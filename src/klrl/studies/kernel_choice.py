"""Choosing a library's kernel by SMC, compared with grid searches that take as many steps."""

from typing import Any

import numpy as np

from klrl._seeds import Stream, derive_seed
from klrl.agents.actor_critic.agent import KernelPG
from klrl.envs.families import FAMILIES
from klrl.kernels import Kernel, Matern
from klrl.lifelong.kernel_choice import FACTORS, score_kernel
from klrl.lifelong.learner import LifelongPG
from klrl.selection.priors import KernelFamily
from klrl.studies.report import Table
from klrl.studies.runs import Run
from klrl.studies.statistics import mean_estimate
from klrl.studies.streams import Protocol

_PROTOCOL = Protocol(FAMILIES["physics"], steps=5000, episodes=50)
_METHODS = ("default", "grid: one bandwidth", "grid: one factor", "SMC")


def compare_kernel_choices(run: Run) -> tuple[Table, dict[str, Any]]:
    repeats, first, fresh, particles, generations = (
        (1, 1, 2, 3, 1) if run.quick else (6, 2, 30, 8, 4)
    )
    seed = derive_seed(run.seed, Stream.TUNING)
    jobs = [
        (method, derive_seed(seed, repeat), first, fresh, particles, generations)
        for method in _METHODS
        for repeat in range(repeats)
    ]
    outcomes = np.reshape(
        run.map("kernel choice", _choose_and_try, jobs), (len(_METHODS), repeats, 2)
    )
    data = {
        method: {"steps": steps.mean(), "return": mean_estimate(returns)}
        for method, (steps, returns) in zip(_METHODS, outcomes.transpose(0, 2, 1), strict=True)
    }
    table = Table(
        f"Choosing the kernel on the first {first} task(s) of physics",
        ["Method", "Steps on choosing", f"Return after {_PROTOCOL.steps:,} steps"],
        [[method, f"{row['steps']:,.0f}", f"{row['return']:.0f}"] for method, row in data.items()],
        [f"{repeats} repeat(s). Each chosen kernel then learns {fresh} fresh tasks from scratch."],
    )
    return table, data


def _choose_and_try(
    method: str, seed: int, first: int, fresh: int, particles: int, generations: int
) -> list[float]:
    """The steps spent choosing on the `first` tasks, and the mean return on `fresh` others."""
    tasks = [derive_seed(seed, number) for number in range(first + fresh)]
    kernel, steps = _choose(method, tasks[:first], particles, generations, seed)
    returns = [
        _PROTOCOL.judge(task)(
            KernelPG(_PROTOCOL.env(task), kernel=kernel, rng=task).learn(_PROTOCOL.steps)
        )
        for task in tasks[first:]
    ]
    return [steps, float(np.mean(returns))]


def _choose(
    method: str, tasks: list[int], particles: int, generations: int, seed: int
) -> tuple[Kernel | None, int]:
    envs, steps = [_PROTOCOL.env(task) for task in tasks], _PROTOCOL.steps
    if method == "SMC":
        learner = LifelongPG(rng=seed)
        learner.select_kernel(envs, steps, n_particles=particles, generations=generations)
        return learner.kernel, learner.num_timesteps
    first_run = KernelPG(envs[0], rng=seed).learn(steps)
    if method == "default":
        return first_run.kernel, 0  # The first task fits this kernel while it learns.
    around = first_run.kernel
    if method == "grid: one bandwidth":  # The paper uses one for all observed values.
        lengths = around.basic_kernels()[0].params["length_scale"]
        around = Matern(np.exp(np.log(lengths).mean()))
    family = KernelFamily(around)
    factors = np.geomspace(*FACTORS, particles * generations)
    kernels = [family.build([factor] * family.size) for factor in factors]
    scores, costs = zip(*(score_kernel(each, envs, steps, seed) for each in kernels), strict=True)
    return kernels[int(np.argmax(scores))], first_run.num_timesteps + sum(costs)
