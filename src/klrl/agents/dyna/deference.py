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

_RISK = 0.1  # that a policy which takes over is in fact no better
_RESAMPLES = 1000
_MOST_OVERESTIMATE = 1.5  # that one update adds, in leads
_CUSUM_MARGIN = 3.0  # times the peak in a usual segment of the controller's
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
        "clone",
        "lead",
        "usual_reward",
        holds="controller_acts",
        promise="predicted_reward",
        shortfall="overestimate",
        slump_limit="cusum_limit",
        softening="dither_scale",
    )

    has_baseline: bool
    controller_acts: bool = True  # or else the champion does
    clone: Clone | None = None  # acts for the controller where there is no baseline
    # These four are in reward a step.
    lead: float = math.nan  # a low estimate of the champion's gain over the controller
    predicted_reward: float = math.nan  # the champion's, in the relived segments
    overestimate: float = 0.0  # by which earlier champions fell short of theirs
    usual_reward: float = 0.0  # the controller's
    cusum_limit: float = math.inf  # past which the controller finishes a segment
    dither_scale: float = 1.0  # below 1 if the dither has cost too much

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
        return sigma * fading * self.dither_scale

    def adapted(self, settings: GPDynaSettings, bounds: ActionBounds | None) -> GPDynaSettings:
        """On a sensitive plant, the usual policy steps would carry every path out of the data."""
        spread = float((self.clone.spread / bounds.unit).mean()) if self.clone and bounds else 0
        share = min(_STEP_SPREADS * spread, 1) if spread > 1e-6 else 1
        return replace(settings, step_size=share * settings.step_size).beside_a_controller()

    def next_cusum(self, earlier: float, reward: float) -> float:
        """The cumulative sum (Page's CUSUM) of rewards below the controller's usual one."""
        return max(earlier + self.usual_reward - reward, 0.0)

    def retested(
        self,
        champion: _core.KernelFunction,
        world: World,
        experience: Experience,
        rng: np.random.Generator,
    ) -> Self:
        """Decides who acts until the next update."""
        replay, checks, clone = world.replay, experience.checks, self.clone
        logged = checks.get(LOG, {}) if clone and _is_controller(clone) else {}
        firsts = replay.rows_of([*checks.get(BASELINE, {}), *[*logged][-_RELIVED_SEGMENTS:]])
        if not len(firsts):  # they have left the buffer, or are still to come
            return self
        real, lengths = replay.segment_sums(firsts, replay.rewards), replay.segment_sums(firsts, 1)
        # A better policy may outlast a segment that terminated, so it gets twice the steps.
        horizon = int((lengths * (1 + replay.segment_sums(firsts, replay.terminated))).max())
        # Beyond all that has been seen, the model's best reward counts for less than a usual one.
        edge_cost = replay.rewards.max() - replay.rewards.mean() + replay.reward_deviation
        relived = _core.imagined_returns(
            world.simulator, champion, firsts.tolist(), horizon, edge_cost, relived=True
        )
        latest = replay.rewards[-experience.new_steps :]

        # What the last champion failed to deliver, beyond its luck, is held against the next ones.
        # That fades, as the model learns from those steps.
        overestimate = self.overestimate / 2
        if not self.controller_acts:
            luck = (real / lengths).std() * math.sqrt(lengths.mean() / len(latest))
            delivered, most = latest.mean(), self.overestimate + _MOST_OVERESTIMATE * self.lead
            if replay.terminated.any():  # a segment's length then depends on the policy
                segments = np.count_nonzero(~replay.continues[-len(latest) :])
                delivered = latest.sum() / segments / lengths.mean()
            overestimate = max(overestimate, min(self.predicted_reward - delivered - luck, most))
        lead = _low_estimate((relived - real) / lengths.mean(), rng) - overestimate

        dithered = experience.explored_steps
        dithered += clone.rows if clone and clone.dither >= _LEAST_DITHER else 0
        usual_reward = float(np.median(real / lengths))
        return replace(
            self,
            controller_acts=not (lead > 0 and dithered >= LEAST_DITHERED_STEPS),
            lead=lead,
            predicted_reward=relived.sum() / lengths.sum(),
            overestimate=overestimate,
            usual_reward=usual_reward,
            cusum_limit=_CUSUM_MARGIN * _usual_cusum_peak(replay, firsts, usual_reward),
            dither_scale=self._next_scale(replay.rewards[replay.segment_rows(firsts)], latest),
        )

    def _next_scale(self, usual: Array, latest: Array) -> float:
        """The dither shrinks if the `latest` rewards trail the `usual` ones, and else regrows."""
        cost, limit = np.median(usual) - np.median(latest), _DITHER_COST * usual.std()
        change = max(limit / cost, 0.2) if self.controller_acts and cost > limit > 0 else 1.2
        return float(np.clip(self.dither_scale * change, 0.05, 1))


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
    rows = replay.segment_rows(replay.rows_of(segments))
    if len(rows) < (2 * deference.clone.rows if deference and deference.clone else _LEAST_CLONED):
        return deference
    clone = clone_controller(replay, rows, bounds, settings.beside_a_controller(), rng)
    if not _is_controller(clone) and not (deference and deference.has_baseline):
        return None
    return replace(deference or Deference(has_baseline=False), clone=clone)


def _is_controller(clone: Clone) -> bool:
    """Whether the states explain the actions. With few rows they must explain more of them."""
    return clone.explained >= max(_LEAST_EXPLAINED, 1 - clone.rows / LEAST_DITHERED_STEPS)


def _low_estimate(gains: Array, rng: np.random.Generator) -> float:
    """A low quantile of their mean, by the Bayesian bootstrap (Rubin, 1981), which suits rare
    disasters. Its prior is half a segment with a loss of the typical size.
    """
    weights = rng.dirichlet([0.5, *np.ones(len(gains))], _RESAMPLES)
    means = (weights * np.r_[-np.median(np.abs(gains)), gains]).sum(axis=1)
    return float(np.quantile(means, _RISK))


def _usual_cusum_peak(replay: Replay, firsts: NDArray[np.intp], usual_reward: float) -> float:
    """The median over these segments of the greatest `Deference.next_cusum` in each."""
    peaks = []
    for first, length in zip(firsts, replay.segment_sums(firsts, 1).astype(int), strict=True):
        sums = np.cumsum(np.r_[0, usual_reward - replay.rewards[first : first + length]])
        peaks.append((sums - np.minimum.accumulate(sums)).max())
    return float(np.median(peaks))
