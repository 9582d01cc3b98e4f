"""The reward, or the cost, of reaching states that are still uncertain."""

import math

import numpy as np

from klrl import _core
from klrl.agents.dyna.settings import GPDynaSettings
from klrl.kernels import RBF, Matern
from klrl.models.replay import Replay
from klrl.parts.functions import even_sample, fit_function
from klrl.parts.scaling import unit_variance_scaler

# A sample of the states is counted into cells, whose centres are chosen from some of them.
_COUNTED, _CANDIDATES, _CELLS = 6000, 2000, 300
_CELL_NOVELTY = 0.3


def novelty_weight(replay: Replay, settings: GPDynaSettings, *, is_cautious: bool) -> float:
    """A step earns weight/√(1 + visits nearby), which is about the σ of a short-range GP.

    A cautious weight is negative, and keeps a policy where the model has been tried.
    """
    if is_cautious:
        return -settings.caution * replay.reward_deviation
    # While all rewards are alike, the bonus is all there is, and any weight will do.
    weight = settings.bonus * (replay.reward_deviation or abs(float(replay.rewards[0])) or 1.0)
    is_searching = weight and replay.reward_deviation and _only_actions_matter(replay)
    return weight * settings.search_boost if is_searching else weight


def count_visits(
    replay: Replay, observed: int, settings: GPDynaSettings, rng: np.random.Generator
) -> _core.KernelFunction:
    """The number of real steps near a state: Σ k(state, a cell's centre)·that cell's count.

    Only the first `observed` columns count, so that an unusual memory is not a new state.
    """
    scales, learned = replay.scales, replay.inverse_spreads > 0
    learned[observed:] = False
    radii = (scales.high - scales.low) * settings.visit_radius * math.sqrt(learned.sum())
    scaler = _core.Scaler(scales.centre, np.divide(1, radii, 0 * radii, where=learned)[None])
    visited = scaler(replay.next_states[rng.permutation(len(replay))[:_COUNTED]])

    cells = _core.Dictionary(RBF().native, len(radii))
    cells.admit_pivots(visited[:_CANDIDATES], _CELL_NOVELTY, _CELLS)
    centres = cells.points
    nearest = (np.square(centres).sum(axis=1) - 2 * _core.matmul(visited, centres.T)).argmin(axis=1)
    counts = np.bincount(nearest, minlength=cells.size) * len(replay) / len(visited)
    return _core.KernelFunction(cells.kernel, scaler, centres, counts[:, None], np.zeros(1))


def _only_actions_matter(replay: Replay) -> bool:
    """Whether the rewards so far depend on the actions alone, so that idling would seem best."""
    if replay.terminated.any():
        return False
    rows = even_sample(len(replay), _CANDIDATES)
    actions, rewards = replay.actions[rows], replay.rewards[rows, None]
    scaler = unit_variance_scaler(_core.ColumnScales(actions))
    by_action = fit_function(Matern(nu=2.5), scaler, actions, rewards, _CELLS // 3)
    return bool((by_action(replay.actions)[:, 0] - replay.rewards).std() < 0.02 * rewards.std())
