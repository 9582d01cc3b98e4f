"""Dyna (Sutton, 1991) with Gaussian processes: act, refit the model, plan in it, evaluate."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array, Mask
from klrl._seeds import Stream, derive_seed
from klrl._state import Stateful, entries
from klrl.agents.dyna.candidates import Candidates, imagined_score
from klrl.agents.dyna.collector import Collector
from klrl.agents.dyna.memory_search import actions_without_effect, longer_memory, process_memory
from klrl.agents.dyna.novelty import novelty_weight
from klrl.agents.dyna.planner import Planner, Trust
from klrl.agents.dyna.policy_iteration import Plan, imitating, improve, refine
from klrl.agents.dyna.reward import GivenReward
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.state import LearnerState
from klrl.agents.dyna.world import World
from klrl.agents.experience import Experience
from klrl.agents.learner import Diagnostics
from klrl.agents.recorder import Outcome, Recorder
from klrl.agents.supervision.rules import Rules
from klrl.control.fixed_policy import FixedPolicy
from klrl.control.function_policy import deterministic_actor, select_actions
from klrl.envs.actions import Actions
from klrl.envs.observations import MAX_OBSERVATION_SIZE
from klrl.kernels import Kernel
from klrl.models.dynamics import Model
from klrl.models.logs import Transitions
from klrl.models.memory import TapMemory
from klrl.models.relevance import irrelevant_columns
from klrl.models.replay import Replay
from klrl.models.trends import telling_trends
from klrl.parts.bounds import ActionBounds
from klrl.parts.functions import root_mean_square

_MIN_ROWS = 10  # No model is fitted to fewer steps.
_EARLY_UPDATES = 50, 100, 150, 200, 250, 375, 500
# With early updates, this many first actions are random. An early policy would soon keep to one
# route, and leave the model blind to the other states.
_RANDOM_STEPS = 200
_LOGGED_HORIZON = 200  # Given only a log, policies are compared over at least this many steps.
_SCREENED_STEPS = 250  # Irrelevant columns are sought at this step, and whenever that has doubled.
_SEARCH_GROWTH = 1.3  # The exploring steps grow by this factor between searches for memory.
_MIN_TESTED_STEPS = 200  # From this many exploring steps on, that search does not test on logs.
_MIN_TELLING_STEPS = 1000  # After this many, an action that has shown no effect is reported.
_RANGE_MARGIN = 0.1  # A policy's range is the observed one, widened by this fraction on each side.
_MAX_ROUNDS = 8  # After a log or a late call, one update makes up for at most this many.


class Dyna(Rules, Stateful, saved_as="Dyna"):
    """The `collector` takes real steps, and `compute_update` turns them into a new `state`."""

    _saved = entries(
        "settings",
        "kernel",
        "seed",
        "recorder",
        "collector",
        "next_update",
        "needs_reward",
        knowledge="state",
    )
    reward: GivenReward | None = None  # Files hold no code, so the agent sets it.
    _planner: tuple[LearnerState, Planner | None] | None = None  # It is made once for each state.

    def __init__(
        self, observed: int, actions: Actions, kernel: Kernel, settings: GPDynaSettings, seed: int
    ) -> None:
        if max(settings.ignored, default=0) >= observed:
            raise ValueError(f"ignored must name columns below {observed}, got {settings.ignored}")
        self.settings, self.kernel, self.seed = settings, kernel, seed
        bounds = None if actions.count else ActionBounds(actions.low, actions.high)
        buffer = _core.Buffer(observed, actions.count, len(actions.low), settings.buffer_size)
        self.recorder, self.collector = Recorder(buffer, bounds), Collector(len(actions.low), seed)
        self.next_update = settings.first_update or _EARLY_UPDATES[0]
        self.needs_reward = False  # It is true once the user has given a reward function.
        centre = bounds.centre if bounds else np.zeros(actions.count)
        width = observed + (settings.memory or 0) * (observed + len(centre))
        if width > MAX_OBSERVATION_SIZE:
            raise ValueError(
                f"memory={settings.memory} would give states of {width} values, and the limit is "
                f"{MAX_OBSERVATION_SIZE}"
            )
        memory = TapMemory.of_length(observed, centre, settings.memory or 0)
        self.state = self._untrained(memory)

    def _untrained(self, memory: TapMemory) -> LearnerState:
        width = memory.observed + memory.size
        plan = Plan.blank(self.kernel, width, memory.rest, self.settings.step_size)
        return LearnerState(memory, plan, plan, Candidates({0: plan.policy}))

    def set_reward(self, reward: GivenReward) -> None:
        """Drops the policies and the model. If there were any, an update is due."""
        self.reward, self.needs_reward, old = reward, True, self.state
        self.state = replace(self._untrained(old.memory), searched_at=old.searched_at)
        self.collector.evaluation_returns, self.collector.evaluating = {}, None
        self.collector.trust = Trust()
        self.next_update = 0 if old.updated_at else self.next_update

    def given_reward(self) -> GivenReward | None:
        if self.needs_reward and not self.reward:
            raise RuntimeError(
                "this agent needs its reward function to learn, and files hold no code; use "
                "klrl.load(path, reward=...)"
            )
        return self.reward

    def priced(self, outcome: Outcome) -> Outcome:
        if not (reward := self.given_reward()):
            return outcome
        assert self.recorder.pending
        observation, legal, chosen = self.recorder.pending
        action = self.recorder.as_applied(
            chosen if outcome.applied is None else outcome.applied, legal
        )
        paid = reward.real(observation[None], action[None], outcome.observation[None])
        return outcome._replace(reward=float(paid[0]))

    @property
    def bounds(self) -> ActionBounds | None:
        return self.recorder.bounds

    @property
    def buffer(self) -> _core.Buffer:
        return self.recorder.buffer

    @property
    def update_is_due(self) -> bool:
        return self.buffer.added >= max(self.next_update, _MIN_ROWS)

    @property
    def is_trained(self) -> bool:
        return self.state.is_rewarded

    def add_log(self, log: Transitions) -> list[range]:
        if segments := self.recorder.add_log(log):
            self.next_update, self.collector.evaluating = 0, None
        return segments

    def choose(self, observation: Array, legal: Mask, forecast: Array | None = None) -> Array:
        if not self.recorder.own_steps and self.bounds and not self.bounds.bounded.all():
            raise ValueError(
                "env has an action without bounds, so GPDyna cannot know how far to explore it; "
                "give its action space a finite low and high, or pass a baseline"
            )
        state, settings = self._acting()
        if not self._planner or self._planner[0] is not state:
            self._planner = state, self._planner_for(state)
        return self.collector.choose(
            self.recorder,
            state,
            settings,
            self._planner[1],
            observation,
            legal,
            is_warming_up=self._is_warming_up,
        )

    def _acting(self) -> tuple[LearnerState, GPDynaSettings]:
        """What the next real action is chosen by."""
        return self.state, self.settings

    @property
    def _is_warming_up(self) -> bool:
        return bool(self._early_updates) and self.buffer.added < _RANDOM_STEPS

    def _planner_for(self, state: LearnerState) -> Planner | None:
        if not (state.model and state.explorer.value.size) or (
            self.needs_reward and not self.reward
        ):
            return None
        reward = self.reward.imagined if self.reward else None
        simulator = _core.Simulator(state.model.native, not self.bounds, reward)
        unit = self.bounds.unit if self.bounds else np.ones(len(state.policy.offset))
        bonus = state.novelty and _as_bonus(*state.novelty)
        planner = Planner(simulator, state.explorer, bonus, unit, self.settings)
        return planner if planner.horizon else None

    def observe(self, outcome: Outcome) -> None:
        paid = (self.priced(outcome) if self.reward else outcome).reward
        self.collector.observe(self.recorder, self.state, outcome, paid)

    def collect(self, environment: _core.Environment, seed: int, segment: int, steps: int) -> None:
        """Takes steps until the segment ends, or until an update is due."""
        episode_seed = _core.episode_seed(seed, segment)
        self.recorder.run(self, environment, episode_seed, lambda: self.update_is_due)

    def update(self) -> Diagnostics:
        state, diagnostics = self.compute_update(self.state, self.experience())
        self.adopt(state)
        return diagnostics

    def experience(self) -> Experience:
        """It copies the buffer, so that an update can read that while another thread acts."""
        buffer, collector, own_steps = self.buffer, self.collector, self.recorder.own_steps
        return Experience(
            buffer.latest(buffer.size),
            buffer.added,
            collector.evaluation_returns,
            collector.evaluating,
            own_steps,
            own_steps - collector.evaluation_steps,
            buffer.added - self.state.updated_at,
        )

    def replay(self, experience: Experience) -> Replay:
        """Its states are bare observations, with no memory."""
        plain = Replay.of(experience.buffer, self.bounds, self.settings.ignored)
        if reward := self.given_reward():
            plain = reward.relabelled(plain)
        # A log may be all gaps, and then says nothing of how long episodes are.
        horizon = _LOGGED_HORIZON if self.recorder.logged_steps == experience.steps else 1
        return replace(plain, first_step=experience.steps - len(plain), min_horizon=horizon)

    def world(self, state: LearnerState, experience: Experience, rng: np.random.Generator) -> World:
        """The inputs of policy iteration, with the current model and no novelty bonus."""
        model, replay = state.model, self.replay(experience).remembering(state.memory)
        assert model is not None
        return self._world(replay, model, self.settings, rng)

    def _world(
        self, replay: Replay, model: Model, settings: GPDynaSettings, rng: np.random.Generator
    ) -> World:
        reward = self.reward.imagined if self.reward else None
        return World.of(replay, model, self.bounds, self.kernel, settings, reward, rng)

    def adopt_kernel(
        self, kernel: Kernel, length_scale: float, plan: Plan, candidates: Candidates
    ) -> None:
        """Plans with this kernel from now on, from `plan`, whose policy is in `candidates`."""
        self.kernel, self.settings = kernel, replace(self.settings, length_scale=length_scale)
        self.state = replace(self.state, refined=plan, candidates=candidates)

    def adopt(self, state: LearnerState) -> None:
        """Acts on an update's result from now on, and schedules the next update."""
        self.state = state
        early = [step for step in self._early_updates if step > state.updated_at]
        usual = self.recorder.next_update(
            state.updated_at, self.settings.update_gap, self._doublings
        )
        self.next_update = min(early, default=usual)

    @property
    def _early_updates(self) -> Sequence[int]:
        """A log gives a model at once, and may bring a supervisor, which needs longer gaps."""
        return () if self.settings.first_update or self.recorder.logged_steps else _EARLY_UPDATES

    @property
    def _doublings(self) -> int:
        """Of the gap between updates. A supervisor's trials must not wait too long for one."""
        return 3 if self._early_updates else 2

    def compute_update(
        self, state: LearnerState, experience: Experience
    ) -> tuple[LearnerState, Diagnostics]:
        """Computes an update. It changes nothing, so real steps may go on meanwhile."""
        settings, steps = self.settings, experience.steps
        rng = np.random.default_rng(derive_seed(self.seed, Stream.PLANNING, steps))
        replay = self.replay(experience)
        if self.reward:
            experience = _with_returns_of(replay, experience)
        with_trends = replay.trusting(telling_trends(replay, settings))
        may_search = not self._early_updates or steps >= settings.update_gap

        irrelevant = state.model.irrelevant if state.model else ()
        before, now = ((n // _SCREENED_STEPS).bit_length() for n in (state.updated_at, steps))
        if settings.finds_irrelevant and experience.baseline_spread is None and now > before:
            irrelevant = irrelevant_columns(with_trends)

        # Fit and plan. After a log or a late call, more rounds make up for the updates missed.
        usual_gap = np.clip(
            state.updated_at, settings.update_gap, settings.update_gap << self._doublings
        )
        for _ in range(np.clip(experience.new_steps // usual_gap, 1, _MAX_ROUNDS)):
            taps = state.memory.size
            state, world = self._fit_model(
                state, with_trends, irrelevant, experience, rng, may_search=may_search
            )
            may_search = state.memory.size > taps or state.has_unconfirmed_taps
            state = self._plan(state, world, experience, rng)
        if settings.memory is None and state.searched_at == experience.explored_steps:
            self._warn_of_idle_actions(state, world, experience)

        observed_range = replay.observed_range(_RANGE_MARGIN, replay.terminated)
        observed_range[:, list(settings.ignored)] = [[-np.inf], [np.inf]]
        state = replace(state, updated_at=steps).trained_on(observed_range)
        return state, self._diagnostics(state, world, experience.new_steps)

    def _fit_model(
        self,
        state: LearnerState,
        plain: Replay,
        irrelevant: tuple[int, ...],
        experience: Experience,
        rng: np.random.Generator,
        *,
        may_search: bool,
    ) -> tuple[LearnerState, World]:
        """Refits the model, and sometimes searches for more taps. `plain` has no memory."""
        settings, has_unconfirmed_taps = self.settings, state.has_unconfirmed_taps
        may_remember = settings.memory is None and _takes_any_width(self.kernel)
        setpoints: list[int] = []
        if (spread := experience.baseline_spread) is not None:
            # Under feedback the setpoint predicts the actions, so a model that read it would
            # credit it with their effects.
            setpoints = plain.held_columns
            share = float((spread / self.bounds.unit).mean()) if self.bounds else 0
            settings = settings.cautious(share)
            if may_remember and self.bounds and not state.model:
                state = state.remembering(process_memory(state.memory, setpoints))
        fit = partial(
            self._fitted, settings=settings, rng=rng, setpoints=setpoints, irrelevant=irrelevant
        )
        model, replay = fit(state.model, plain, state.memory)

        explored = experience.explored_steps
        search_is_due = has_unconfirmed_taps or explored >= _SEARCH_GROWTH * state.searched_at
        if may_remember and may_search and search_is_due:
            # A log without dither would hide what the agent's own steps show.
            tested = experience.own_steps if explored >= _MIN_TESTED_STEPS else len(replay)
            is_eager = spread is not None or state.memory.size > 0
            memory = longer_memory(model, replay, tested, settings, eager=is_eager)
            is_found = memory is not state.memory
            is_confirmed = is_found and (is_eager or has_unconfirmed_taps)
            state = replace(
                state, searched_at=explored, has_unconfirmed_taps=is_found and not is_confirmed
            )
            if is_confirmed:
                state, (model, replay) = state.remembering(memory), fit(None, plain, memory)

        return replace(state, model=model), self._world(replay, model, settings, rng)

    def _fitted(
        self, earlier: Model | None, plain: Replay, memory: TapMemory, **options: Any
    ) -> tuple[Model, Replay]:
        """A model on the states of `memory`, and the replay of those."""
        replay = plain.remembering(memory)
        return Model.fit(earlier, replay, memory, self.bounds, **options), replay

    def _warn_of_idle_actions(
        self, state: LearnerState, world: World, experience: Experience
    ) -> None:
        # A controller's log cannot show an effect, and its report has said so.
        is_supervised = experience.baseline_spread is not None
        steps = experience.explored_steps if is_supervised else len(world.replay)
        if steps < _MIN_TELLING_STEPS or state.has_unconfirmed_taps or not self.bounds:
            return
        for column in actions_without_effect(world.model, world.replay, self.settings):
            warnings.warn(
                f"No effect of action {column} was found. It may have none, or a delay of more "
                f"than max_delay={self.settings.longest_delay} steps, or of half an episode.",
                stacklevel=2,
            )

    def _plan(
        self,
        state: LearnerState,
        world: World,
        experience: Experience,
        rng: np.random.Generator,
    ) -> LearnerState:
        """Improves the explorer, refines the better plan, and lets that challenge the champion."""
        settings, replay, simulator = world.settings, world.replay, world.simulator
        explorer, is_cautious = state.explorer, experience.baseline_spread is not None
        novelty = world.visits, novelty_weight(replay, settings, is_cautious=is_cautious)
        exploring = world._replace(bonus=_as_bonus(*novelty))
        if is_cautious:  # Both plans pay for new states. Otherwise only the explorer gains by them.
            world = exploring
            explorer = explorer if explorer.policy.size else imitating(explorer, world)
        explorer = improve(explorer, exploring, settings.sweeps, rng)
        state = replace(state, novelty=novelty)
        if not replay.reward_deviation:  # No reward yet tells one policy from another.
            return replace(state, explorer=explorer, is_rewarded=False)
        plans = [explorer, state.refined] if state.refined.policy.size else [explorer]
        better = max(plans, key=lambda plan: imagined_score(plan.mean_policy, replay, simulator))
        refined = refine(better, world, rng)
        candidates = state.candidates.challenged(refined.mean_policy, replay, simulator, experience)
        return replace(
            state, explorer=explorer, refined=refined, candidates=candidates, is_rewarded=True
        )

    def _diagnostics(self, state: LearnerState, world: World, new_steps: int) -> Diagnostics:
        settings, replay, model = self.settings, world.replay, world.model
        explorer, batch = state.explorer, slice(-new_steps, None)
        errors = model.change.errors * replay.inverse_spreads[: state.memory.observed]
        noise = settings.noise * explorer.step_size if self.bounds else settings.epsilon
        return {
            "reward": (replay.rewards + replay.reward_excess)[batch].mean(),
            "noise": noise,
            "critic_error": explorer.error,
            "step_length": explorer.move,
            "dictionary_size": state.policy.size,
            "endings": replay.terminated[batch].mean(),
            "champion": state.candidates.score,
            "model_error": root_mean_square(errors),
            "reward_error": model.reward.errors[0],
            "replay_share": explorer.replay_share,
            "memory_size": state.memory.size,
        }

    def proposal(self, state: LearnerState) -> tuple[FixedPolicy, Model | None]:
        policy = FixedPolicy(state.policy, state.memory, state.observed_range)
        return policy, state.model

    @property
    def noise(self) -> Array:
        """The exploration of `act`: each action's σ, or the chance of a random discrete one."""
        if not self.bounds:
            return np.array([self.settings.epsilon])
        return self.state.explorer.step_size * self.bounds.unit

    def act(
        self, states: Array, masks: Mask | None, rng: np.random.Generator | None
    ) -> NDArray[Any]:
        outputs = self.state.policy(states)
        return select_actions(outputs, self.noise, masks, rng, discrete=not self.bounds)

    def native_policy(self) -> _core.Actor | None:
        if self.state.memory.size:
            return None
        return deterministic_actor(self.state.policy, discrete=not self.bounds)


def _as_bonus(visits: _core.KernelFunction, weight: float) -> _core.Bonus | None:
    """With no weight, imagined steps need not count their visits."""
    return _core.Bonus(visits, weight) if weight else None


def _with_returns_of(replay: Replay, experience: Experience) -> Experience:
    """Its evaluations' returns are sums of the replay's rewards, and not of the environment's."""
    evaluation_returns = {}
    for key, returns in experience.evaluation_returns.items():
        firsts = replay.rows_of(returns)
        steps, sums = firsts + replay.first_step, replay.segment_sums(firsts, replay.rewards)
        evaluation_returns[key] = dict(zip(steps.tolist(), sums.tolist(), strict=True))
    return experience._replace(evaluation_returns=evaluation_returns)


def _takes_any_width(kernel: Kernel) -> bool:
    """A kernel with a length scale for each column, or chosen columns, could not see new taps."""
    return all(np.ndim(value) == 0 for value in kernel.params.values())
