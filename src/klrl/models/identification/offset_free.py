"""Turns a model's filter into one for control, which leaves no steady offset."""

from dataclasses import replace

import numpy as np

from klrl._checks import Array
from klrl.models.identification.fitting import misfit, plain_filter
from klrl.models.identification.narx import Narx
from klrl.models.identification.record import Record

# The assumed load is the least that brings the filter's poles within this radius, unless it would
# add more than this share to the variance of the one-step errors.
_SLOWEST_POLE, _MOST_ADDED_VARIANCE = 0.95, 0.15
_LOAD_VARIANCES = np.geomspace(1e-9, 1e-1, 33)  # These are tried, over the errors' variance.
_RICCATI_STEPS = 200


def offset_free(model: Narx, record: Record) -> Narx:
    """The same dynamics, with disturbances that never fade, and a filter that expects new loads.

    The best filter for a record without loads would never correct itself. So each output gets the
    Kalman gains for its fitted errors, plus a disturbance that takes a small random walk.
    """
    p, order = model.outputs, model.order
    own = model.mean_slopes[range(p), :order, range(p)]
    gains = np.array([_kalman_gains(*pair) for pair in zip(own, model.gains, strict=True)])
    # Those gains ignore how the outputs act on each other, so the plain filter is kept in reserve.
    options = replace(model, gains=gains), plain_filter(model)
    lasting = [replace(each, persistence=np.ones(p)) for each in options]
    counted = record.counting(record.ages >= model.depth)
    return min(lasting, key=lambda each: misfit(each, counted))


def _kalman_gains(slopes: Array, gains: Array) -> Array:
    """For s′ = F·s + gains·e + walk and y′ = (F·s)₀ + e. s is an output's lags and its load."""
    size = len(gains)
    transition = np.eye(size, k=-1)
    transition[0], transition[-1] = np.r_[slopes, 1] + np.eye(1, size), np.eye(size)[-1]
    noises = np.outer(gains, gains) + _LOAD_VARIANCES[:, None, None] * np.diag(transition[-1])
    covariances = np.zeros_like(noises)
    for _ in range(_RICCATI_STEPS):
        predicted = transition @ covariances @ transition.T
        variances = predicted[:, :1, 0] + 1
        new = (predicted[:, 0] + gains) / variances
        covariances = predicted + noises - new[:, :, None] * (new * variances)[:, None]
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
    poles = np.linalg.eigvals(transition - new[:, :, None] * transition[0])
    is_enough = np.abs(poles).max(axis=1) <= _SLOWEST_POLE
    chosen: Array = new[np.argmax(is_enough | (variances[:, 0] >= 1 + _MOST_ADDED_VARIANCE))]
    return chosen
