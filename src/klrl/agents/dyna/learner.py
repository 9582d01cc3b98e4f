"""Dyna (Sutton, 1991) with Gaussian processes: act, refit the model, plan in it, check."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.acting import Mask
from klrl.agents.bounds import ActionBounds
from klrl.agents.dyna.deference import LEAST_DITHERED_STEPS, Deference, with_clone
from klrl.agents.dyna.experience import LOG, Experience
from klrl.agents.dyna.guard import Guard, imagined_score
from klrl.agents.dyna.knowledge import Knowledge
from klrl.agents.dyna.memory_search import longer_memory
from klrl.agents.dyna.model import Model
from klrl.agents.dyna.novelty import novelty_bonus, novelty_cost
from klrl.agents.dyna.pilot import Controller, Pilot
from klrl.agents.dyna.planner import Plan, imitating, improve, refine
from klrl.agents.dyna.replay import Replay
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.world import World
from klrl.agents.learner import Diagnostics
from klrl.agents.memory import Memory
from klrl.agents.policy import deterministic_actor, select_actions
from klrl.envs.actions import Actions
from klrl.envs.observations import MAX_OBSERVATION_SIZE
from klrl.kernels import Kernel
from klrl.models.logs import Transitions
from klrl.parts.functions import root_mean_square

_LEAST_ROWS = 10  # that a model is fitted to
_LOGGED_HORIZON = 200  # the fewest steps over which policies are compared, given only a log
_SEARCH_GROWTH = 1.3  # of the explored steps, from one search for memory to the next
_MOST_ROUNDS = 8  # of one update, which makes up for those that a log or a late call has missed


class Dyna(Stateful, saved_as="Dyna"):
    """The `pilot` takes the real steps. An update turns them into new `knowledge`: see `study`."""

    _saved = entries("settings", "kernel", "seed", "pilot", "knowledge", "next_update")
    baseline: Controller | None = None  # files hold no code

    def __init__(
        self,
        observed: int,
        actions: Actions,
        kernel: Kernel,
        settings: GPDynaSettings,
        seed: int,
        baseline: Controller | None = None,
    ) -> None:
        if max(settings.ignored, default=0) >= observed:
            raise ValueError(f"ignored must name columns below {observed}, got {settings.ignored}")
        self.settings, self.kernel, self.seed, self.baseline = settings, kernel, seed, baseline
        bounds = None if actions.count else ActionBounds(actions.low, actions.high)
        buffer = _core.Buffer(observed, actions.count, len(actions.low), settings.buffer_size)
        self.pilot, self.next_update = Pilot(buffer, bounds, seed), settings.first_update
        centre = bounds.centre if bounds else np.zeros(actions.count)
        width = observed + (settings.memory or 0) * (observed + len(centre))
        if width > MAX_OBSERVATION_SIZE:
            raise ValueError(
                f"memory={settings.memory} would give states of {width} values, and the limit is "
                f"{MAX_OBSERVATION_SIZE}"
            )
        memory = Memory.of_length(observed, centre, settings.memory or 0)
        plan = Plan.blank(kernel, observed + memory.size, centre, settings.step_size)
        self.knowledge = Knowledge(
            memory,
            plan,
            plan,
            Guard({0: plan.policy}),
            Deference(has_baseline=True) if baseline else None,
        )

    @property
    def bounds(self) -> ActionBounds | None:
        return self.pilot.bounds

    @property
    def buffer(self) -> _core.Buffer:
        return self.pilot.buffer

    @property
    def update_is_due(self) -> bool:
        return self.buffer.added >= max(self.next_update, _LEAST_ROWS)

    def add_log(self, log: Transitions) -> None:
        self.pilot.add_log(log)
        self.next_update = 0 if len(log.rewards) else self.next_update

    def choose(self, observation: Array, legal: Mask) -> Array:
        return self.pilot.act(self.knowledge, self.settings, self.baseline, observation, legal)

    def collect(self, environment: _core.Environment, seed: int, segment: int, steps: int) -> None:
        """To the end of the segment, or until an update is due."""
        pilot = self.pilot
        if not environment.running:
            if not environment.paused:
                pilot.start_episode()
                pilot.has_environment = True
            environment.begin_segment(_core.episode_seed(seed, segment))
        observation, legal = environment.observation(), environment.legal_actions()
        while environment.running and not self.update_is_due:
            action = self.choose(observation, legal)
            if self.bounds:
                reward, terminated, truncated = environment.step_continuous(action)
            else:
                reward, terminated, truncated = environment.step_discrete(int(action[0]))
            observation, legal = environment.observation(), environment.legal_actions()
            is_cut = truncated and not environment.paused
            pilot.observe(self.knowledge, reward, observation, legal, terminated, is_cut)

    def update(self) -> Diagnostics:
        knowledge, diagnostics = self.study(self.knowledge, self.experience())
        self.adopt(knowledge)
        return diagnostics

    def experience(self) -> Experience:
        return self.pilot.experience(self.knowledge.updated_at)

    def replay(self, experience: Experience) -> Replay:
        """Its states are bare observations, with no memory."""
        plain = Replay.of(experience.buffer, self.bounds, self.settings.ignored)
        # A log may be all gaps, and then says nothing of how long episodes are.
        least = _LOGGED_HORIZON if LOG in experience.checks and not experience.own_steps else 1
        return replace(plain, first_step=experience.steps - len(plain), least_horizon=least)

    def world(self, knowledge: Knowledge, experience: Experience) -> World:
        """What to plan in, with the model as it is and no bonus."""
        model, replay = knowledge.model, self.replay(experience).remembering(knowledge.memory)
        assert model is not None
        simulator = model.simulator(replay, self.settings)
        return World(replay, model, simulator, self.bounds, self.kernel, None, self.settings)

    def ignore(self, columns: tuple[int, ...]) -> None:
        """Leaves out these observed columns from the next update on, which fits a new model."""
        if columns != self.settings.ignored:
            settings = replace(self.settings, ignored=columns)
            self.settings, self.knowledge = settings, replace(self.knowledge, model=None)

    def adopt(self, knowledge: Knowledge) -> None:
        """Acts on an update's result from now on, and schedules the next update.

        The gap doubles twice, and updates fall on round numbers of steps, as budgets do.
        """
        first, last = self.settings.first_update, knowledge.updated_at
        own_steps = last - self.pilot.logged_steps
        gap = first * (1 if own_steps < 16 * first else 2 if own_steps < 32 * first else 4)
        has_unread_log = max(self.pilot.checks.get(LOG, [-1])) >= last
        self.knowledge, self.next_update = knowledge, 0 if has_unread_log else last + gap

    def study(
        self, knowledge: Knowledge, experience: Experience, rounds: int = 0
    ) -> tuple[Knowledge, Diagnostics]:
        """Computes an update. It changes nothing, so the pilot may go on meanwhile."""
        settings, steps = self.settings, experience.steps
        rng = np.random.default_rng(derive_seed(self.seed, Stream.PLANNING, steps))
        replay, deference = self.replay(experience), knowledge.deference

        # Clone: a baseline, or the controller behind a log, is what the agent has to beat.
        if deference or not knowledge.is_rewarded:
            deference = with_clone(deference, replay, experience, self.bounds, settings, rng)
            knowledge = replace(knowledge, deference=deference)

        # Fit and plan. After a log or a late call, more rounds make up for the updates missed.
        usual_gap = np.clip(knowledge.updated_at, settings.first_update, 4 * settings.first_update)
        for _ in range(rounds or np.clip(experience.new_steps // usual_gap, 1, _MOST_ROUNDS)):
            knowledge, world = self._fit_model(knowledge, replay, experience, rng)
            knowledge = self._plan(knowledge, world, experience, rng)

        # Check: the champion takes over from the controller only if it is clearly better.
        if deference:
            deference = deference.retested(knowledge.guard.policy, world, experience, rng)
        knowledge = replace(knowledge, deference=deference, updated_at=steps)
        return knowledge, self._diagnostics(knowledge, world, experience.new_steps)

    def _fit_model(
        self, knowledge: Knowledge, plain: Replay, experience: Experience, rng: np.random.Generator
    ) -> tuple[Knowledge, World]:
        """Refits the model, and now and then looks for more to remember. `plain` has no memory."""
        deference, has_unconfirmed_taps = knowledge.deference, knowledge.has_unconfirmed_taps
        settings = deference.adapted(self.settings, self.bounds) if deference else self.settings
        replay = plain.remembering(knowledge.memory)
        model = Model.fit(knowledge.model, replay, knowledge.memory, self.bounds, settings, rng)

        explored = experience.explored_steps
        search_is_due = has_unconfirmed_taps or explored >= _SEARCH_GROWTH * knowledge.searched_at
        if settings.memory is None and search_is_due and _takes_any_width(self.kernel):
            # A log without dither would hide what the agent's own steps show.
            tested = experience.own_steps if explored >= LEAST_DITHERED_STEPS else len(replay)
            is_eager = bool(deference or knowledge.memory.size)
            memory = longer_memory(model, replay, tested, settings, eager=is_eager)
            is_found = memory is not knowledge.memory
            is_confirmed = is_found and (is_eager or has_unconfirmed_taps)
            knowledge = replace(
                knowledge, searched_at=explored, has_unconfirmed_taps=is_found and not is_confirmed
            )
            if is_confirmed:
                knowledge, replay = knowledge.remembering(memory), plain.remembering(memory)
                model = Model.fit(None, replay, memory, self.bounds, settings, rng)

        simulator = model.simulator(replay, settings)
        world = World(replay, model, simulator, self.bounds, self.kernel, None, settings)
        return replace(knowledge, model=model), world

    def _plan(
        self, knowledge: Knowledge, world: World, experience: Experience, rng: np.random.Generator
    ) -> Knowledge:
        """Improves the explorer, refines the better plan, and lets that challenge the champion."""
        settings, replay, simulator = world.settings, world.replay, world.simulator
        explorer, observed = knowledge.explorer, knowledge.memory.observed
        bonus = None
        if knowledge.deference:  # new states cost both plans something
            explorer = explorer if explorer.policy.size else imitating(explorer, world)
            bonus = novelty_cost(replay, observed, settings, rng)
            world = world._replace(bonus=bonus)
        elif settings.bonus:  # only the explorer is paid for new states
            bonus = novelty_bonus(replay, observed, settings, rng)
        explorer = improve(explorer, world._replace(bonus=bonus), settings.sweeps, rng)
        if not replay.reward_deviation:  # nothing yet tells one policy from another
            return replace(knowledge, explorer=explorer, is_rewarded=False)
        plans = [explorer, knowledge.refined] if knowledge.refined.policy.size else [explorer]
        better = max(plans, key=lambda plan: imagined_score(plan.mean_policy, replay, simulator))
        refined = refine(better, world, rng)
        guard = knowledge.guard.challenged(
            refined.mean_policy, replay, simulator, experience.checks, experience.playing
        )
        return replace(knowledge, explorer=explorer, refined=refined, guard=guard, is_rewarded=True)

    def _diagnostics(self, knowledge: Knowledge, world: World, new_steps: int) -> Diagnostics:
        settings, replay, model = self.settings, world.replay, world.model
        explorer, batch = knowledge.explorer, slice(-new_steps, None)
        errors = model.change.errors * replay.inverse_spreads[: knowledge.memory.observed]
        noise = settings.noise * explorer.step_size if self.bounds else settings.epsilon
        if knowledge.deference:
            noise = float((self.noise / (self.bounds.unit if self.bounds else 1)).max())
        diagnostics = {
            "reward": (replay.rewards + replay.glitches)[batch].mean(),
            "noise": noise,
            "critic_error": explorer.error,
            "step_length": explorer.move,
            "dictionary_size": knowledge.guard.policy.size,
            "endings": replay.terminated[batch].mean(),
            "champion": knowledge.guard.score,
            "model_error": root_mean_square(errors),
            "reward_error": model.reward.errors[0],
            "replay_share": explorer.replay_share,
            "memory_size": knowledge.memory.size,
        }
        return diagnostics | ({"lead": knowledge.deference.lead} if knowledge.deference else {})

    @property
    def policy(self) -> tuple[_core.KernelFunction, Memory]:
        """What the user gets, unless that is the baseline itself."""
        knowledge = self.knowledge
        if knowledge.deference and knowledge.deference.controller_acts:
            clone = knowledge.deference.require_clone()
            return clone.function, clone.memory
        return knowledge.guard.policy, knowledge.memory

    @property
    def noise(self) -> Array:
        """The exploration of `act`: each action's σ, or the chance of a random discrete one."""
        settings, knowledge = self.settings, self.knowledge
        if not self.bounds:
            return np.array([settings.dither if knowledge.deference else settings.epsilon])
        if knowledge.deference:
            return knowledge.deference.dither(self.bounds, settings, self.pilot.own_steps)
        return knowledge.explorer.step_size * self.bounds.unit

    def act(
        self, states: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return self.actions_for(self.policy[0](states), masks, rng)

    def actions_for(
        self, outputs: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        return select_actions(outputs, self.noise, masks, rng, discrete=not self.bounds)

    def native_policy(self) -> _core.Actor | None:
        if (self.baseline and self.knowledge.defers) or self.policy[1].size:
            return None
        return deterministic_actor(self.policy[0], discrete=not self.bounds)


def _takes_any_width(kernel: Kernel) -> bool:
    """One with a length scale for each column, or with chosen columns, could not see new taps."""
    return all(np.ndim(value) == 0 for value in kernel.params.values())
