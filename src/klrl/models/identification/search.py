"""Finds a model's lags, its order, and whether a GP helps.

For each order, Akaike's criterion picks the lags. The error of simulations on held-out stretches
then picks among the orders, and decides on the GP.
"""

from collections.abc import Callable, Iterator

import numpy as np

from klrl._checks import Array
from klrl.models.identification.fitting import Hypothesis, fit, fit_plainly, misfit, one_step
from klrl.models.identification.lags import blank, lag_costs, with_best_lags, with_order
from klrl.models.identification.narx import Narx
from klrl.models.identification.nonlinear import with_gp, with_trends
from klrl.models.identification.record import Record
from klrl.models.simulation import root_mean_squares

_ORDERS = 1, 2, 3, 4, 6, 8
_PATIENCE = 2  # The search ends once this many higher orders have not helped.
_FIRST_ORDER = 6  # A first fit of this order, with no filter, places the delays.
_USUAL_DELAY = 8  # Longer ones get a search of their own, which loses more rows of each episode.
_LAGS_PAST_DELAY = 4
_ROWS_PER_WEIGHT = 5
_SIMULATED_STEPS, _SIMULATED_RUNS = 16, 400
_TIE = 0.005  # A lower order wins if its log error on held-out stretches is this near the least.
_GP_GAIN = 0.05  # A GP must lower some output's log error on held-out stretches by this much.
_RICH_GAIN = 0.2  # One that reads more lags must lower it by this much more.
# A GP reads at most this many lags of each output, and this many of each other column.
_RICH_LAGS, _SIMPLE_LAGS, _NO_INPUTS = (2, 6), (1, 1), (1, 0)


@np.errstate(over="ignore", invalid="ignore")  # A model whose filter diverges wins no comparison.
def search(
    record: Record,
    max_delay: int,
    rng: np.random.Generator,
    accepts: Callable[[Narx], bool] = lambda _: True,
) -> tuple[Hypothesis, Hypothesis]:
    """The model, and the same one fitted without the held-out stretches.

    A model with a GP must pass `accepts`, or the next best is taken.
    """
    for tested in _best_models(record, max_delay, rng):
        found = with_trends(fit(tested, record), record)
        if not found.model.points or accepts(found.model):
            break
    return found, with_trends(tested, record)


def _best_models(record: Record, max_delay: int, rng: np.random.Generator) -> Iterator[Hypothesis]:
    """The best on held-out stretches, and then ever simpler ones. The last is linear."""
    is_held_out = record.trace.is_held_out
    training, testing = record.counting(~is_held_out), record.counting(is_held_out)
    candidates = [fit(each, training) for each in _linear_models(record, max_delay)]
    depth = max(each.model.depth for each in candidates)

    def errors(guess: Hypothesis) -> Array:
        return _simulation_errors(guess.model, testing, depth)

    def curved(start: Hypothesis, lags: tuple[int, int]) -> Hypothesis:
        return fit(with_gp(start, training, *lags, rng), training)

    def best_of(*guesses: Hypothesis) -> Hypothesis:
        return min(guesses, key=lambda each: errors(each).sum())

    def clearly_beats(rival: Hypothesis, other: Hypothesis, margin: float) -> bool:
        gains = errors(other) - errors(rival)
        return bool(gains.sum() > 0 and gains.max() > margin)

    totals = np.array([errors(each).mean() for each in candidates])
    linear = candidates[np.argmax(totals <= totals.min() + _TIE)]
    # A linear model may owe a high order, or its filter, to imitating what a GP would explain. So
    # the GP is first tried at a low order.
    low = candidates[:2][-1]
    if (errors(low) - errors(simple := curved(low, _SIMPLE_LAGS))).max() > _GP_GAIN:
        simple = best_of(simple, curved(candidates[0], _SIMPLE_LAGS))
        helps = clearly_beats(simple, linear, _GP_GAIN)
        # A GP of more lags can learn the loads by heart, and go wrong beside the record.
        rich = best_of(*(curved(each, _RICH_LAGS) for each in (fit_plainly(low, training), linear)))
        if clearly_beats(rich, simple if helps else linear, _RICH_GAIN):
            yield rich
        if helps:
            yield simple
        additive = best_of(*(curved(each, _NO_INPUTS) for each in candidates[:2]))
        if clearly_beats(additive, linear, _GP_GAIN):
            yield additive
    yield linear


def _linear_models(record: Record, max_delay: int) -> list[Hypothesis]:
    """One for each order that is worth trying."""
    # Short episodes and short records have room for fewer lags.
    affordable = int(record.is_counted.sum()) // (_ROWS_PER_WEIGHT * record.rows.shape[1])
    room = max(min(record.trace.typical_length // 2, affordable), 1)

    def relagged(guess: Hypothesis, delay: int) -> Hypothesis:
        depth = min(delay + _LAGS_PAST_DELAY, room)
        return with_best_lags(guess, record, depth, min(delay, depth - 1))

    delays, plain = sorted({min(_USUAL_DELAY, max_delay), max_delay}), []
    for delay in delays:
        guess = fit_plainly(with_order(blank(record), min(_FIRST_ORDER, room)), record)
        for _ in range(2):
            guess = fit_plainly(relagged(guess, delay), record)
        plain.append(guess)
    first = _likeliest(plain, record)
    rivals = [each for each in plain if not each.reads_as(first)]

    found: list[Hypothesis] = []
    for order in (each for each in _ORDERS if each <= room):
        # The loss has local minima, so a fit starts both afresh and from the last order.
        # At a high order, past outputs can stand in for a delay, so low orders try both searches.
        fresh = [first, *rivals] if order <= 2 else [first]
        starts = [fit_plainly(with_order(each, order), record) for each in fresh]
        starts += [with_order(each, order) for each in found[-1:]]
        starts.sort(key=lambda each: each.model.depth)
        guess = _likeliest([fit(each, record) for each in starts], record)
        present = min(max(guess.model.longest_delay + _LAGS_PAST_DELAY, delays[0]), max_delay)
        for delay in (present, max_delay if order <= 2 else present):
            if not (other := relagged(guess, delay)).reads_as(guess):
                guess = _likeliest([guess, fit(other, record)], record)
        found.append(guess)
        if found.index(_likeliest(found, record)) < len(found) - _PATIENCE:
            break
    return found


def _likeliest(guesses: list[Hypothesis], record: Record) -> Hypothesis:
    """By Akaike's criterion. Each pair is compared on the rows that both can predict."""
    best = guesses[0]
    for other in guesses[1:]:
        shared = record.counting(record.ages >= max(best.model.depth, other.model.depth))
        gain = misfit(best.model, shared) - misfit(other.model, shared)
        needed = lag_costs(other) - lag_costs(best)
        if other.model.depth > max(best.model.depth, _USUAL_DELAY + 2 * _LAGS_PAST_DELAY):
            needed += 2 * _gain_error(best.model, other.model, shared)
        if gain > needed:
            best = other
    return best


def _gain_error(model: Narx, other: Narx, record: Record) -> float:
    """The standard error of the difference of two losses (Vuong, 1989).

    Among fifty lags, one may well line up with a few large upsets. A true delay helps throughout.
    """
    before, after = (one_step(each, record).errors[record.is_counted] for each in (model, other))
    gains = ((before**2 - after**2) / (2 * model.noise**2)).sum(axis=1)
    blocks = np.add.reduceat(gains, np.arange(0, len(gains), _SIMULATED_STEPS))
    return float(blocks.std() * np.sqrt(len(blocks)))


def _simulation_errors(model: Narx, record: Record, depth: int) -> Array:
    """Each output's mean log error over the steps of free runs, in which step k weighs 1/k."""
    trace, p = record.trace, model.outputs
    steps = max(min(_SIMULATED_STEPS, trace.held_out_steps // 2, trace.typical_length - depth), 1)
    is_start = np.roll(record.is_counted, -1) & np.roll(record.is_counted, -steps)
    runs = trace.runs(steps + 1, _SIMULATED_RUNS, is_start & (record.ages >= depth - 1))
    if not len(runs):
        return np.zeros(p)
    states = one_step(model, record, keeps_states=True).states[runs[:, 0]]
    paths = model.native.run(states, record.rows[runs[:, :-1], p:].reshape(len(runs), -1))
    errors = record.rows[runs[:, 1:], :p] - paths.reshape(len(runs), steps, p)
    weights = 1 / np.arange(1, steps + 1)
    return np.average(
        np.log(np.fmin(root_mean_squares(errors), 1e12) + 1e-4), axis=0, weights=weights
    )
