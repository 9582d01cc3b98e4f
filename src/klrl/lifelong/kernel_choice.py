"""Chooses a library's kernel from reward on its first few tasks."""

from collections.abc import Sequence

import numpy as np

from klrl import _core
from klrl._parallel import parallel_map
from klrl.agents.kernel_pg import KernelPG
from klrl.envs.adapter import Env
from klrl.kernels import Kernel
from klrl.selection.priors import KernelFamily
from klrl.selection.sampler import Sampler

FACTORS = (0.2, 5.0)  # the prior's range, around length scales taken from the data
_PERTURBATION = 0.25


def score_kernel(kernel: Kernel, envs: Sequence[Env], steps: int, seed: int) -> tuple[float, int]:
    """The mean return in the later half of a short run on each task, and the steps it took."""
    agents = [
        KernelPG(env, kernel=kernel, rng=_core.derive_seed(seed, number)).learn(steps)
        for number, env in enumerate(envs)
    ]
    late = [agent.history.returns[len(agent.history) // 2 :].mean() for agent in agents]
    return float(np.mean(late)), sum(agent.num_timesteps for agent in agents)


def choose_kernel(
    around: Kernel | None,
    envs: Sequence[Env],
    *,
    steps: int,
    n_particles: int,
    generations: int,
    n_jobs: int | None,
    seed: int,
) -> tuple[Kernel, int]:
    """SMC over a length scale for each observed value. Returns the kernel and the steps taken."""
    scout = KernelPG(envs[0], kernel=around, rng=seed).learn(steps if around is None else 0)
    family = KernelFamily(scout.kernel, expanded=scout.policy.points.shape[1], factors=FACTORS)
    sampler = Sampler(
        family, n_particles=n_particles, temperature=None, perturbation=_PERTURBATION, seed=seed
    )
    taken = scout.num_timesteps
    for generation in range(generations):
        shared_seed = _core.derive_seed(seed, generation)  # so that luck does not rank particles
        jobs = [(family.build(row), envs, steps, shared_seed) for row in sampler.parameters]
        scores, costs = zip(*parallel_map(score_kernel, jobs, n_jobs), strict=True)
        sampler.advance(scores)
        taken += sum(costs)
    return family.build(sampler.generations[-1].centre), taken
