"""Chooses a library's kernel by the returns on its first few tasks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from klrl._parallel import parallel_map, worker_count
from klrl._seeds import derive_seed
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.actor_critic.settings import KernelPGSettings
from klrl.envs.adapter import Env
from klrl.envs.copies import Parcel
from klrl.envs.statistics import is_adapting
from klrl.kernels import Kernel
from klrl.selection.priors import KernelFamily
from klrl.selection.sampler import Sampler

FACTORS = (0.2, 5.0)  # The prior spans these multiples of the initial length scales.
_PERTURBATION = 0.25


def score_kernel(
    kernel: Kernel,
    envs: Sequence[Env],
    steps: int,
    seed: int,
    settings: KernelPGSettings | None = None,
) -> tuple[float, int]:
    """The mean return in the later half of a short run on each task, and the steps it took."""
    agents = [
        KernelPG(env, kernel=kernel, settings=settings, rng=derive_seed(seed, number)).learn(steps)
        for number, env in enumerate(envs)
    ]
    late = [_late_return(agent) for agent in agents]
    return float(np.mean(late)), sum(agent.num_timesteps for agent in agents)


def _late_return(agent: KernelPG) -> float:
    """The mean of the later half of the returns, or of the rewards if no episode has ended."""
    returns = agent.history.returns if len(agent.history) else agent.learner.buffer.rewards
    return float(returns[len(returns) // 2 :].mean())


def _score_on_copies(
    kernel: Kernel, envs: Parcel[Sequence[Env]], *options: Any
) -> tuple[float, int]:
    return score_kernel(kernel, envs.open(), *options)


def choose_kernel(
    around: Kernel | None,
    envs: Sequence[Env],
    *,
    steps: int,
    n_particles: int,
    generations: int,
    n_jobs: int | None,
    seed: int,
    settings: KernelPGSettings,
) -> tuple[Kernel, int]:
    """Search by SMC for a length scale for each observed value. Also return the steps taken."""
    first_run = KernelPG(envs[0], kernel=around, settings=settings, rng=seed).learn(
        steps if around is None else 0
    )
    family = KernelFamily(
        first_run.kernel, expanded=first_run.policy.points.shape[1], factors=FACTORS
    )
    sampler = Sampler(
        family, n_particles=n_particles, temperature=None, perturbation=_PERTURBATION, seed=seed
    )
    taken = first_run.num_timesteps
    # Candidates must not share a running normaliser, which would make their order matter.
    copies = worker_count(n_jobs) > 1 or any(map(is_adapting, envs))
    score: Any = _score_on_copies if copies else score_kernel
    given = Parcel(envs, "envs") if copies else envs
    for generation in range(generations):
        shared_seed = derive_seed(seed, generation)  # All particles get the same episodes.
        jobs = [
            (family.build(row), given, steps, shared_seed, settings) for row in sampler.parameters
        ]
        scores, costs = zip(*parallel_map(score, jobs, n_jobs), strict=True)
        sampler.advance(scores)
        taken += sum(costs)
    return family.build(sampler.generations[-1].centre), taken
