from typing import Any

from numpy.typing import NDArray

from klrl._checks import Array

class Narx:
    """cpp/klrl/control/narx.hpp describes its arrays and methods."""

    def __init__(self, inputs: int, gp_inputs: int, *arrays: NDArray[Any]) -> None: ...
    def filter(self, observations: Array, states: Array) -> Array: ...
    def filter_along(self, observations: Array, actions: Array, follows: NDArray[Any]) -> Array: ...
    def run(self, states: Array, drivers: Array) -> Array: ...

class PredictionErrors:
    errors: Array
    states: Array
    gram: Array
    gradient: Array

def prediction_errors(
    model: Narx,
    rows: Array,
    ages: NDArray[Any],
    warm_up: int,
    free: NDArray[Any],
    weights: Array,
    keeps_states: bool,
) -> PredictionErrors: ...

class Mpc:
    """cpp/klrl/control/mpc.hpp describes its arrays and methods."""

    work_size: int
    def __init__(self, model: Narx, rounds: int, *arrays: NDArray[Any]) -> None: ...
    def actions(self, states: Array, forecast: Array) -> Array: ...
    def action(self, state: Array, forecast: Array) -> Array: ...
    def path(self, state: Array, forecast: Array) -> Array: ...
