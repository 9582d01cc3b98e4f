"""Fits a model and its filter together, by the prediction-error method.

The loss is Σ n/2·log(each output's mean squared one-step error), plus the priors. It is minimised
by Levenberg and Marquardt's method. Because the filter's gains are fitted too, sensor noise and
unmeasured loads do not bias the dynamics, even under feedback.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from klrl import _core
from klrl._checks import Array, Mask
from klrl.kernels import Matern
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record

KERNEL = Matern(1.0, 2.5)  # as in narx.h

_WEIGHT_STD = 3.0  # of the prior on a linear weight or a gain, for columns of unit variance
_PLAIN_GAIN, _PLAIN_PERSISTENCE = 0.05, 0.98  # of the disturbance, before anything is known
_PERSISTENCE_STD, _MAX_PERSISTENCE = 0.03, 0.99
_GROSS_ERROR = 6.0  # An error of this many deviations has half the weight of a small one.
_LEAST_NOISE = 1e-5  # as a share of an output's deviation
_DIVERGED = 1e6
_ENOUGH = 0.3  # A step that lowers the loss by less than this is the last.
_DAMPINGS = 0.0, 1e-5, 1e-3, 3e-2, 1.0, 30.0


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A model, which of its parameters may move, and the prior variance of each output's GP."""

    model: Narx
    is_free: Mask  # It has the shape of `model.parameters`.
    gp_variances: Array

    @property
    def lags_read(self) -> Mask:
        """Outputs × lags × the columns of a row."""
        return self.model.by_lag(self.is_free[:, : len(self.model.cells)])

    def reads_as(self, other: Self) -> bool:
        return np.array_equal(self.lags_read, other.lags_read)

    def with_fixed_filter(self) -> Self:
        is_free = self.is_free.copy()
        is_free[:, -self.model.order - 2 :] = False
        return replace(self, is_free=is_free)


class Linearised(NamedTuple):
    """The loss's Gauss–Newton Hessian and downhill gradient in the free parameters."""

    hessian: Array
    descent: Array


def one_step(model: Narx, record: Record, *, keeps_states: bool = False) -> _core.PredictionErrors:
    nothing = np.empty(0, np.intc), np.empty((0, 0))
    return _core.prediction_errors(
        model.native, record.rows, record.ages, model.depth, *nothing, keeps_states
    )


def misfit(model: Narx, record: Record) -> float:
    """The loss without the priors."""
    errors = one_step(model, record).errors
    return _misfit(errors, _noise(errors, record), record)


def plain_filter(model: Narx) -> Narx:
    """With a filter that believes each reading."""
    gains = np.zeros_like(model.gains)
    gains[:, 0], gains[:, -1] = 1, _PLAIN_GAIN
    return replace(model, gains=gains, persistence=np.full(model.outputs, _PLAIN_PERSISTENCE))


def fit_plainly(start: Hypothesis, record: Record) -> Hypothesis:
    """Under the plain filter. That makes it a linear regression, which has no local minima."""
    return fit_dynamics(replace(start, model=plain_filter(start.model)), record)


def fit_dynamics(start: Hypothesis, record: Record) -> Hypothesis:
    """A rough fit that leaves the filter as it is."""
    return replace(fit(start.with_fixed_filter(), record, steps=2), is_free=start.is_free)


@np.errstate(over="ignore", invalid="ignore")  # A step can make the filter diverge, and is refused.
def fit(start: Hypothesis, record: Record, *, steps: int = 25) -> Hypothesis:
    """The GPs' variances follow the evidence meanwhile."""
    record = record.counting(record.ages >= start.model.depth)
    guess, errors, level = start, one_step(start.model, record).errors, 0
    if not np.abs(errors).max() < _DIVERGED:  # New weights can make the old filter unstable.
        table = np.where(
            start.is_free, plain_filter(start.model).parameters, start.model.parameters
        )
        guess = replace(start, model=start.model.with_parameters(table))
        errors = one_step(guess.model, record).errors
    for _ in range(steps):
        guess = replace(guess, model=replace(guess.model, noise=_noise(errors, record)))
        model, prior = guess.model, _Prior(guess)
        hessian, descent = linearise(guess, record, errors)
        if not np.isfinite(hessian).all():
            break
        low, high = (each[guess.is_free] for each in _bounds(model))
        values = model.parameters[guess.is_free]
        moves = ~((values <= low) & (descent < 0) | (values >= high) & (descent > 0))
        before = _misfit(errors, model.noise, record) + prior.loss(values)
        for level in range(max(level - 1, 0), len(_DAMPINGS)):  # noqa: B020
            damped = hessian + np.diag((_DAMPINGS[level] + 1e-13) * hessian.diagonal())
            tried, table = values.copy(), model.parameters
            tried[moves] += _core.solve_general(damped[moves][:, moves], descent[moves, None])[:, 0]
            table[guess.is_free] = tried = tried.clip(low, high)
            moved = model.with_parameters(table)
            new_errors = one_step(moved, record).errors
            gain = before - _misfit(new_errors, model.noise, record) - prior.loss(tried)
            if gain > 0:
                break
        else:
            break
        variances = prior.likeliest_variances(tried, hessian)
        guess, errors = Hypothesis(moved, guess.is_free, variances), new_errors
        if gain < _ENOUGH:
            break
    return replace(guess, model=replace(guess.model, noise=_noise(errors, record)))


def linearise(guess: Hypothesis, record: Record, errors: Array) -> Linearised:
    model, prior = guess.model, _Prior(guess)
    weights = record.is_counted[:, None] / (
        model.noise**2 + np.square(_bounded(errors) / _GROSS_ERROR)
    )
    free = np.flatnonzero(guess.is_free).astype(np.intc)
    found = _core.prediction_errors(
        model.native, record.rows, record.ages, model.depth, free, weights, False
    )
    offsets = model.parameters[guess.is_free] - prior.means
    return Linearised(found.gram + prior.precision, found.gradient - prior.pull(offsets))


def _noise(errors: Array, record: Record) -> Array:
    """Each output's deviation, in which gross errors count little."""
    squares = np.square(_counted(errors, record))
    variances = squares.mean(axis=0)
    for _ in range(3):
        variances = _softened(squares, variances + _LEAST_NOISE**2).mean(axis=0)
    noise: Array = np.sqrt(variances + _LEAST_NOISE**2)
    return noise


def _bounded(errors: Array) -> Array:
    """A filter that diverges gets large errors, and finite ones."""
    bounded: Array = np.fmax(np.fmin(errors, _DIVERGED), -_DIVERGED)
    return bounded


def _counted(errors: Array, record: Record) -> Array:
    counted = errors[record.is_counted]
    return _bounded(counted) if len(counted) else np.ones((1, errors.shape[1]))


def _softened(squares: Array, variances: Array) -> Array:
    bend = _GROSS_ERROR**2 * variances
    return bend * np.log1p(squares / bend)


def _misfit(errors: Array, noise: Array, record: Record) -> float:
    squares = np.square(_counted(errors, record))
    variances = _softened(squares, noise**2).mean(axis=0) + _LEAST_NOISE**2
    return float(len(squares) / 2 * np.log(variances).sum())


def _bounds(model: Narx) -> tuple[Array, Array]:
    """Only the disturbances have any. Their persistence is below 1, so a long free run forgets."""
    low, high = np.full((2, *model.parameters.shape), np.inf) * [[[-1]], [[1]]]
    low[:, -2:], high[:, -1] = 0, _MAX_PERSISTENCE
    return low, high


class _Prior:
    """Normal, over the free parameters. A GP's coefficients have the precision K/variance."""

    def __init__(self, guess: Hypothesis) -> None:
        model, is_free = guess.model, guess.is_free
        means, precisions = np.zeros(is_free.shape), np.full(is_free.shape, _WEIGHT_STD**-2)
        means[:, -model.order - 2], means[:, -2:] = 1, (_PLAIN_GAIN, _PLAIN_PERSISTENCE)
        precisions[:, -1] = _PERSISTENCE_STD**-2
        self.means, self.precision = means[is_free], np.diag(precisions[is_free])
        self._variances, self._blocks = guess.gp_variances, {}
        places = np.cumsum(is_free).reshape(is_free.shape) - 1
        coefficients = slice(len(model.cells) + 1, len(model.cells) + 1 + model.points)
        for output, is_used in enumerate(is_free[:, coefficients]):
            if is_used.any():
                own = places[output, coefficients][is_used]
                block = self._blocks[output] = slice(own[0], own[-1] + 1)
                gram = KERNEL(model.locations[output, is_used]) + 1e-9 * np.eye(len(own))
                self.precision[block, block] = gram / self._variances[output]

    def pull(self, offsets: Array) -> Array:
        pulls: Array = (self.precision * offsets).sum(axis=1)
        return pulls

    def loss(self, values: Array) -> float:
        offsets = values - self.means
        return float((offsets * self.pull(offsets)).sum() / 2)

    def likeliest_variances(self, values: Array, hessian: Array) -> Array:
        """MacKay's update: the squared norm, over the number of well-determined coefficients."""
        variances = self._variances.copy()
        if self._blocks:
            prior_shares = _core.solve_general(hessian, self.precision).diagonal()
            norms = values * self.pull(values)
            for output, block in self._blocks.items():
                determined = max(float((1 - prior_shares[block]).sum()), 1e-6)
                variances[output] *= np.clip(norms[block].sum() / determined, 0.1, 10)
        return variances
