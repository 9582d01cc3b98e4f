from klrl._checks import Array

from .dictionary import Dictionary
from .kernels import Kernel
from .support import _NativeState

class TaskSummary(_NativeState):
    dictionary: Dictionary
    coefficients: Array
    states: Array
    weights: Array
    actions: Array
    def __init__(
        self, dictionary: Dictionary, policy_weights: Array, states: Array, weights: Array, max_states: int
    ) -> None: ...

class SkillLibrary(_NativeState):
    kernel: Kernel
    size: int
    points: Array
    def __init__(
        self,
        kernel: Kernel,
        dimension: int,
        scale: Array,
        atoms: int,
        sparsity: float,
        regularization: float,
        ridge: float,
    ) -> None: ...
    def copy(self) -> SkillLibrary: ...
    def atom_coefficients(self) -> Array: ...
    def grow(self, task: TaskSummary, novelty: float, max_size: int) -> None: ...
    def seed_atom(self, task: TaskSummary) -> None: ...
    def randomise(self, first: int, seed: int) -> None: ...
    def code(self, task: TaskSummary) -> Array: ...
    def objective(self, tasks: list[TaskSummary]) -> float: ...
    def sgd_step(self, task: TaskSummary, step: float) -> None: ...
    def refit(self, tasks: list[TaskSummary], rounds: int, iterations: int) -> None: ...
    def prune(self, tolerance: float, max_size: int) -> None: ...

class Skill:
    code: Array
    points: Array
    coefficients: Array

def fit_skill(
    library: SkillLibrary, task: TaskSummary, ridge: float, tolerance: Array
) -> Skill: ...
def prune_policy(task: TaskSummary, ridge: float, tolerance: Array) -> Skill: ...
def project_expansion(onto: Dictionary, points: Array, coefficients: Array) -> Array: ...
