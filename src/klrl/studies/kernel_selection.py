"""What the three kernel selection studies share: the methods, at equal environment steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from klrl._checks import Array
from klrl.agents.sarsa.agent import GPSARSA
from klrl.control.evaluation import Evaluation, evaluate
from klrl.envs.adapter import Env
from klrl.selection.rkrl import RKRL
from klrl.studies.grid_search import GridSearch
from klrl.studies.report import Table
from klrl.studies.runs import Run
from klrl.studies.statistics import Estimate, median_estimate

GRIDS = ("GP-SARSA, basic grid", "GP-SARSA, expanded grid")
FULL_METHOD = "EP-RKRL, expanded"
CONTROL = "Population, one fixed kernel"
_METHODS: dict[str, tuple[type[GridSearch | RKRL], dict[str, Any]]] = {
    GRIDS[0]: (GridSearch, {"expanded": False}),
    GRIDS[1]: (GridSearch, {"expanded": True}),
    "RKRL, basic": (RKRL, {"expanded": False, "inherit": False}),
    "RKRL, expanded": (RKRL, {"expanded": True, "inherit": False}),
    "EP-RKRL, basic": (RKRL, {"expanded": False, "inherit": True}),
    FULL_METHOD: (RKRL, {"expanded": True, "inherit": True}),
}
# With fewer seeds, all of them could favour one method by chance.
_MIN_SEEDS_FOR_VERDICT = 5
# Learning curves are evaluated at these fractions of the total steps.
_CHECKPOINTS = 2.0 ** np.arange(-5, 0.1, 0.5)


def mean_return(evaluation: Evaluation) -> float:
    return evaluation.mean


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    env_id: str
    steps: int
    seeds: int
    episodes: int  # The final score uses all of them, and each earlier checkpoint a tenth.
    agent_options: dict[str, Any]  # Every method gets these.
    env_options: dict[str, Any] = field(default_factory=dict)
    measure: Callable[[Evaluation], float] = mean_return
    measure_name: str = "Return"

    def make_env(self) -> Env:
        return gymnasium.make(self.env_id, **self.env_options)

    @property
    def checkpoints(self) -> list[int]:
        return [round(share * self.steps) for share in _CHECKPOINTS]


@dataclass(frozen=True)
class Outcome:
    """One method with one seed."""

    curve: list[float]
    steps: int
    champion: GPSARSA
    path: Array  # Each row is the particles' centre in one generation.

    @property
    def score(self) -> float:
        return self.curve[-1]


@dataclass(frozen=True)
class Comparison:
    experiment: Experiment
    outcomes: dict[str, list[Outcome]]  # Each method has an outcome for each seed.

    def scores(self, method: str) -> Array:
        return np.array([outcome.score for outcome in self.outcomes[method]])

    @property
    def better_grid(self) -> str:
        return max(GRIDS, key=lambda grid: float(np.median(self.scores(grid))))

    @property
    def typical(self) -> Outcome:
        """The full method's median seed."""
        ranked = sorted(self.outcomes[FULL_METHOD], key=lambda outcome: outcome.score)
        return ranked[(len(ranked) - 1) // 2]

    def gain(self, method: str) -> Estimate:
        return median_estimate(self.scores(method) - self.scores(self.better_grid))

    def table(self, *notes: str) -> Table:
        experiment, rows = self.experiment, []
        for method in self.outcomes:
            gain = self.gain(method)
            versus = (
                ["", ""] if method in GRIDS else [f"{gain:+.1f}", _verdict(gain, experiment.seeds)]
            )
            rows.append([method, f"{median_estimate(self.scores(method)):.1f}", *versus])
        return Table(
            f"{experiment.title}, after {experiment.steps:,} steps",
            ["Method", experiment.measure_name, "Gain on the better grid", "Beats it?"],
            rows,
            [
                f"Medians of {experiment.seeds} seeds with 95% intervals. Each champion ran "
                f"{experiment.episodes:,} fresh episodes.",
                "The fixed kernel is the one that the better grid chose, at no cost in steps.",
                *notes,
            ],
        )

    def data(self) -> dict[str, Any]:
        experiment = self.experiment
        methods = {
            method: {
                "median": median_estimate(self.scores(method)),
                "gain_on_better_grid": self.gain(method),
                "scores": self.scores(method),
                "steps": [outcome.steps for outcome in outcomes],
                "curves": [outcome.curve for outcome in outcomes],
                "kernels": [outcome.champion.kernel.params for outcome in outcomes],
                "parameter_paths": [outcome.path for outcome in outcomes],
            }
            for method, outcomes in self.outcomes.items()
        }
        return {
            "measure": experiment.measure_name,
            "episodes": experiment.episodes,
            "agent_options": experiment.agent_options,
            "checkpoints": experiment.checkpoints,
            "methods": methods,
        }


def compare(experiment: Experiment, run: Run) -> Comparison:
    """Every method on every seed. The control comes last, as it takes a grid's kernel."""
    seeds = range(run.seed, run.seed + experiment.seeds)
    outcomes: dict[str, list[Outcome]] = {}

    def add(method: str, learner: type[GridSearch | RKRL], options: list[dict[str, Any]]) -> None:
        jobs = [(experiment, learner, *each) for each in zip(options, seeds, strict=True)]
        results = run.map(f"{experiment.name} {method}", _train, jobs)
        outcomes[method] = [Outcome(**fields) for fields in results]

    for method, (learner, options) in _METHODS.items():
        add(method, learner, [options] * len(seeds))
    comparison = Comparison(experiment, outcomes)
    chosen = [outcome.champion for outcome in outcomes[comparison.better_grid]]
    fixed = {"expanded": False, "factors": (1, 1), "perturbation": 0}
    add(
        CONTROL,
        RKRL,
        [fixed | {"kernel": c.kernel, "action_kernel": c.action_kernel} for c in chosen],
    )
    return comparison


def _train(
    experiment: Experiment, learner: type[GridSearch | RKRL], options: dict[str, Any], seed: int
) -> dict[str, Any]:
    """The fields of an `Outcome`."""
    env = experiment.make_env()
    agent = learner(env, rng=seed, **experiment.agent_options, **options)
    curve = []
    for steps in experiment.checkpoints:
        agent.learn(max(steps - agent.num_timesteps, 0))
        episodes = experiment.episodes if steps == experiment.steps else experiment.episodes // 10
        curve.append(experiment.measure(evaluate(agent, env, max(episodes, 1), rng=seed)))
    generations = agent.generations if isinstance(agent, RKRL) else []
    path = np.array([generation.centre for generation in generations])
    return {"curve": curve, "steps": agent.num_timesteps, "champion": agent.champion, "path": path}


def _verdict(gain: Estimate, seeds: int) -> str:
    if seeds >= _MIN_SEEDS_FOR_VERDICT and gain.low is not None and gain.low > 0:
        return "yes"
    return "not clearly" if gain.value > 0 else "no"
