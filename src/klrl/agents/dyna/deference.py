"""Leaves control with a baseline, or a log's controller, until there is evidence against it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from klrl import _core
from klrl._checks import Array
from klrl._state import Stateful, entries
from klrl.agents.bounds import ActionBounds
from klrl.agents.dyna.cloning import Clone, clone_controller
from klrl.agents.dyna.experience import BASELINE, LOG, Experience
from klrl.agents.dyna.replay import Replay
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.agents.dyna.world import World

LEAST_DITHERED_STEPS = 200  # that can show what actions do

_RISK, _RESAMPLES = 0.1, 1000  # that a policy which takes over is in fact no better
_MOST_HELD = 1.5  # against later policies for one disappointment, in leads
_SLUMP_MARGIN = 3.0  # times the worst slump of a usual segment of the controller's
_LEAST_DITHER = 0.1  # that a log must have, in spreads of its actions
_MOST_DITHER = 0.7  # that the agent adds, likewise
_STEP_SPREADS = 8.0  # that count as half the actions' range for policy steps, if that is less
_DITHER_COST = 0.25  # the most that it should take from a usual reward, in their deviations
_RELIVED_SEGMENTS = 60  # of a log
_LEAST_CLONED = 10  # steps
_LEAST_EXPLAINED = 0.1  # of the variance of a log's actions, if a controller made it


@dataclass(frozen=True)
class Deference(Stateful, saved_as="DynaDeference"):
    """The champion takes over once the data can show what actions do, and it then clearly beats the
    controller on that one's own segments, relived with their real disturbances.
    """

    _saved = entries(
        "has_baseline",
        "holds",
        "clone",
        "lead",
        "promise",
        "shortfall",
        "usual_reward",
        "slump_limit",
        "softening",
    )

    has_baseline: bool
    holds: bool = True  # whether the controller is in charge
    clone: Clone | None = None  # acts for it where there is no baseline
    # These three are the champion's, in reward a step.
    lead: float = math.nan  # a low estimate
    promise: float = math.nan  # as relived
    shortfall: float = 0.0  # of earlier promises
    usual_reward: float = 0.0  # the controller's
    slump_limit: float = math.inf  # past which the controller finishes a segment
    softening: float = 1.0  # of the dither, where that has cost too much

    def require_clone(self) -> Clone:
        if self.clone is None:
            raise RuntimeError(
                "this agent acts as its baseline, and files hold no code; use "
                "klrl.load(path, baseline=...)"
            )
        return self.clone

    def dither(self, bounds: ActionBounds, settings: GPDynaSettings, steps: int) -> Array:
        """The σ of each action. A controller that barely moves has a plant that is sensitive, and
        each further step says less about what actions do, so it should cost less.
        """
        sigma = settings.dither * bounds.unit
        if self.clone:
            moves = self.clone.spread > 1e-6 * bounds.unit
            sigma = np.where(moves, np.minimum(sigma, _MOST_DITHER * self.clone.spread), sigma)
        fading = min(max(math.sqrt(2 * settings.first_update / (steps + 1)), 0.3), 1)
        return sigma * fading * self.softening

    def adapted(self, settings: GPDynaSettings, bounds: ActionBounds | None) -> GPDynaSettings:
        """On a sensitive plant, the usual policy steps would carry every path out of the data."""
        spread = float((self.clone.spread / bounds.unit).mean()) if self.clone and bounds else 0
        share = min(_STEP_SPREADS * spread, 1) if spread > 1e-6 else 1
        return replace(settings, step_size=share * settings.step_size).beside_a_controller()

    def slump(self, earlier: float, reward: float) -> float:
        """The cumulative sum (Page's CUSUM) of rewards below the controller's usual one."""
        return max(earlier + self.usual_reward - reward, 0.0)

    def judged(
        self,
        champion: _core.KernelFunction,
        world: World,
        experience: Experience,
        rng: np.random.Generator,
    ) -> Self:
        replay, checks, clone = world.replay, experience.checks, self.clone
        logged = checks.get(LOG, {}) if clone and _is_controller(clone) else {}
        firsts = replay.rows_of([*checks.get(BASELINE, {}), *[*logged][-_RELIVED_SEGMENTS:]])
        if not len(firsts):  # they have left the buffer, or are still to come
            return self
        real, lengths = replay.sums_from(firsts, replay.rewards), replay.sums_from(firsts, 1)
        horizon = int((lengths * (1 + replay.sums_from(firsts, replay.terminated))).max())
        # Beyond all that has been seen, the model's best reward counts for less than a usual one.
        edge_cost = replay.rewards.max() - replay.rewards.mean() + replay.reward_deviation
        relived = _core.imagined_returns(
            world.simulator, champion, firsts.tolist(), horizon, edge_cost, relived=True
        )
        latest = replay.rewards[-experience.new_steps :]

        # What the last champion failed to deliver, beyond its luck, is held against the next ones.
        # That fades, as the model learns from those steps.
        shortfall = self.shortfall / 2
        if not self.holds:
            luck = (real / lengths).std() * math.sqrt(lengths.mean() / len(latest))
            delivered, most = latest.mean(), self.shortfall + _MOST_HELD * self.lead
            if replay.terminated.any():  # a segment's length then depends on the policy
                segments = np.count_nonzero(~replay.continues[-len(latest) :])
                delivered = latest.sum() / segments / lengths.mean()
            shortfall = max(shortfall, min(self.promise - delivered - luck, most))
        lead = _low_estimate((relived - real) / lengths.mean(), rng) - shortfall

        dithered = experience.explored_steps
        dithered += clone.rows if clone and clone.dither >= _LEAST_DITHER else 0
        usual_reward = float(np.median(real / lengths))
        return replace(
            self,
            holds=not (lead > 0 and dithered >= LEAST_DITHERED_STEPS),
            lead=lead,
            promise=relived.sum() / lengths.sum(),
            shortfall=shortfall,
            usual_reward=usual_reward,
            slump_limit=_SLUMP_MARGIN * _usual_slump(replay, firsts, usual_reward),
            softening=self._softened(replay.rewards[replay.segments_from(firsts)], latest),
        )

    def _softened(self, usual: Array, latest: Array) -> float:
        cost, limit = np.median(usual) - np.median(latest), _DITHER_COST * usual.std()
        change = max(limit / cost, 0.2) if self.holds and cost > limit > 0 else 1.2
        return float(np.clip(self.softening * change, 0.05, 1))


def with_clone(
    deference: Deference | None,
    replay: Replay,
    experience: Experience,
    bounds: ActionBounds | None,
    settings: GPDynaSettings,
    rng: np.random.Generator,
) -> Deference | None:
    """Clones the log's controller, or else the baseline, whenever its steps have doubled.

    Without a baseline there is deference only if a controller made the log.
    """
    segments = experience.checks.get(LOG) or experience.checks.get(BASELINE, {})
    rows = replay.segments_from(replay.rows_of(segments))
    if len(rows) < (2 * deference.clone.rows if deference and deference.clone else _LEAST_CLONED):
        return deference
    clone = clone_controller(replay, rows, bounds, settings.beside_a_controller(), rng)
    if not _is_controller(clone) and not (deference and deference.has_baseline):
        return None
    return replace(deference or Deference(has_baseline=False), clone=clone)


def _is_controller(clone: Clone) -> bool:
    """A few steps must show it more clearly."""
    return clone.explained >= max(_LEAST_EXPLAINED, 1 - clone.rows / LEAST_DITHERED_STEPS)


def _low_estimate(gains: Array, rng: np.random.Generator) -> float:
    """Of their mean, by a Bayesian bootstrap, which suits rare disasters. Its prior is half a
    segment that says the opposite.
    """
    weights = rng.dirichlet([0.5, *np.ones(len(gains))], _RESAMPLES)
    means = (weights * np.r_[-np.median(np.abs(gains)), gains]).sum(axis=1)
    return float(np.quantile(means, _RISK))


def _usual_slump(replay: Replay, firsts: NDArray[np.intp], usual_reward: float) -> float:
    """The median over these segments of the greatest `Deference.slump` in each."""
    slumps = []
    for first, length in zip(firsts, replay.sums_from(firsts, 1).astype(int), strict=True):
        sums = np.cumsum(np.r_[0, usual_reward - replay.rewards[first : first + length]])
        slumps.append((sums - np.minimum.accumulate(sums)).max())
    return float(np.median(slumps))
