"""The agent that trains one task for a library of policies."""

from dataclasses import replace

from klrl.agents.actor_critic.learner import ActorCritic
from klrl.agents.learner import LearnerAgent
from klrl.control.kernel_policy import KernelPolicy
from klrl.envs.adapter import Env
from klrl.kernels import Kernel, Matern
from klrl.lifelong.identification import fit_model
from klrl.lifelong.settings import LifelongPGSettings
from klrl.lifelong.stages import StagedLearner
from klrl.lifelong.task import Task, summarise
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import constant_function


class TaskAgent(LearnerAgent[StagedLearner], saved_as="TaskAgent"):
    """Resumes a `known` task. A new task begins with random actions if `probe` is set."""

    _action_kind = "continuous"

    def __init__(
        self,
        env: Env,
        known: Task | None,
        kernel: Kernel | None,
        settings: LifelongPGSettings,
        *,
        probe: bool,
        seed: int,
    ) -> None:
        super().__init__(env, rng=seed)
        bounds = ActionBounds(self.interface.actions.low, self.interface.actions.high)
        size, noise = self.interface.observations.size, None
        start = constant_function(kernel or Matern(), size, bounds.centre)
        if known is not None:
            self.interface = known.interface
            self.set_env(env)
            self.num_timesteps, self.num_segments = known.num_timesteps, known.num_segments
            start, noise = known.policy, known.noise
        # The kernel stays wide, because later tasks may visit other states than the first.
        wide = replace(settings.agent, narrows_kernel=False)
        adapts = kernel is None and not start.coefficients.any()
        learner = ActorCritic(start, bounds, wide, noise, adapts_kernel=adapts)
        learner.progress = known.progress if known else 0
        self.learner = StagedLearner(learner, settings, probe=probe)

    @property
    def has_finished_episode(self) -> bool:
        """Whether it has finished an episode, or a segment of a long one."""
        staged = self.learner
        return any(each and each.returns for each in (staged.own, staged.reserve)) or (
            staged.stage not in ("probe", "train")
        )

    @property
    def policy(self) -> KernelPolicy:
        sigma = self.learner.own.candidate.exploration.sigma
        return KernelPolicy(self.learner.policy, self.interface, sigma, self.seed)

    def as_task(self, earlier: Task | None) -> Task:
        """The record to store. Its model is refitted only if this turn has doubled its steps."""
        staged, own = self.learner, self.learner.own.candidate
        model = earlier.model if earlier else None
        if not (earlier and model and self.num_timesteps < 2 * earlier.num_timesteps):
            model = fit_model([staged.first_steps, own.buffer], own.bounds)
        buffer = own.buffer if own.buffer.size else staged.first_steps
        states = buffer.observations[buffer.states]
        best = staged.best
        return Task(
            summarise(best.candidate, states, earlier, staged.settings.task_states),
            self.interface,
            own.exploration.sigma,
            own.progress,
            best.score if best.returns else staged.expected,
            self.num_timesteps,
            self.num_segments,
            model,
        )
