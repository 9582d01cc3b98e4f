"""A population of kernels that all plan in one GPDyna's model, and so cost no steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from klrl._checks import Array
from klrl._interrupts import uninterrupted
from klrl._seeds import Stream, derive_seed
from klrl._state import entries
from klrl.agents.connection import Log
from klrl.agents.dyna.agent import GPDyna
from klrl.agents.dyna.candidates import imagined_score
from klrl.agents.dyna.policy_iteration import improve, refine
from klrl.agents.dyna.world import World
from klrl.agents.learner import Diagnostics
from klrl.envs.adapter import Env
from klrl.kernels import RBF, Kernel, Matern
from klrl.selection.population import Context, Population
from klrl.selection.priors import LogUniform
from klrl.selection.settings import DynaSettings

# A smoothness below 2 stands for Matérn 3/2, one below 4 for Matérn 5/2, and any other for an RBF.
# The prior is log-uniform on this range, so each kind has a probability of 1/3.
_SMOOTHNESS = 1.0, 8.0


class SharedModelPopulation(Population[DynaSettings], saved_as="SharedModelPopulation"):
    """One `GPDyna` learns as usual. Whenever its steps have doubled, there is a generation:

    1. Each particle, a kind of kernel and a length scale, improves its policy in the model, and is
       scored by its returns there.
    2. The best one's policy challenges the champion, in the agent's usual evaluations. The agent
       continues with the kernel at the particles' weighted centre.
    """

    agent_class = GPDyna
    settings_class = DynaSettings
    _saved = entries(
        agent="_agent",
        given="_given_kernel",
        length_scale="_length_scale",
        selected_at="_selected_at",
    )

    def __init__(
        self, env: Env, seed: int, settings: DynaSettings, agent_options: dict[str, Any]
    ) -> None:
        super().__init__(env, seed, settings, agent_options)
        for name in ("baseline", "reward"):
            if agent_options.get(name) is not None:
                raise ValueError(f"{name} is only for a GPDyna by itself, not under RKRL")
        agent_options = {"finds_irrelevant": settings.expanded} | agent_options
        self._agent = GPDyna(env, rng=seed, **agent_options)
        self._given_kernel = self._agent.kernel if agent_options.get("kernel") else None
        self._length_scale, self._selected_at = self._agent.settings.length_scale, 0
        self._start_sampling(
            LogUniform({"smoothness": _SMOOTHNESS, "factor": settings.factors}), seed
        )

    @property
    def champion(self) -> GPDyna:
        return self._agent

    def advance(self, context: Context) -> None:
        agent, learner, environment = self._agent, self._agent.learner, context.environment
        try:
            if not learner.update_is_due:
                learner.collect(environment, agent.seed, agent.num_segments, context.steps)
        finally:
            with uninterrupted():
                agent.count(log := Log.take(environment))
                context.count(log)
        if learner.update_is_due:
            is_generation = learner.buffer.added >= max(
                2 * self._selected_at, learner.settings.update_gap
            )
            diagnostics = self._generation() if is_generation else learner.update()
            context.report(diagnostics | {"ignored": len(agent.ignored)})

    def _generation(self) -> Diagnostics:
        learner = self._agent.learner
        diagnostics = learner.update()
        experience, state = learner.experience(), learner.state
        if not state.is_rewarded:
            return diagnostics

        seed = derive_seed(learner.seed, Stream.TRIAL, experience.steps)
        world, plans = learner.world(state, experience, np.random.default_rng(seed)), []
        for particle in self.sampler.parameters:
            # The particles use common random numbers, so that noise does not decide their ranks.
            rng = np.random.default_rng(seed)
            own = self._with_kernel(world, particle)
            plan = improve(state.refined, own, self.settings.particle_sweeps, rng)
            plans.append(refine(plan, own, rng))
        scores = [imagined_score(plan.mean_policy, world.replay, world.simulator) for plan in plans]
        best = plans[int(np.argmax(scores))]
        candidates = state.candidates.challenged(
            best.mean_policy, world.replay, world.simulator, experience
        )
        with uninterrupted():
            self.sampler.advance(scores)
            centre = self._with_kernel(world, self.sampler.generations[-1].centre)
            learner.adopt_kernel(centre.kernel, centre.settings.length_scale, best, candidates)
            self._selected_at = experience.steps
        return diagnostics

    def _with_kernel(self, world: World, particle: Array) -> World:
        smoothness, factor = particle
        kind: Kernel = RBF() if smoothness >= 4 else Matern(nu=2.5 if smoothness >= 2 else 1.5)
        settings = replace(world.settings, length_scale=factor * self._length_scale)
        return world._replace(kernel=self._given_kernel or kind, settings=settings)
