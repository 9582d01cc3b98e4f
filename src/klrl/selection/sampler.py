"""Sequential Monte Carlo over parameters: score, weight, resample, perturb, and again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from klrl import _core
from klrl._checks import Array, Seed, as_array, as_count, as_real, as_seed
from klrl._parallel import parallel_map
from klrl._state import Stateful, entries
from klrl.kernels import Kernel
from klrl.selection.priors import Prior, as_prior

MAX_PARTICLES = 10_000
# With weights by rank, the best particle outweighs the worst by e⁴, whatever the scores' scale.
_RANK_PRESSURE = 4.0
# Parameters stay within this factor of the first generation's range, so that kernels stay finite.
_MAX_DRIFT = 1e6
_REDRAW_PROBABILITY = 0.35


class Generation(Stateful, saved_as="Generation"):
    """`parameters` (particles × parameters), with each particle's score and weight."""

    _saved = entries("parameters", "scores", "weights")

    def __init__(self, parameters: Array, scores: Array, weights: Array) -> None:
        self.parameters, self.scores, self.weights = parameters, scores, weights

    @property
    def effective_size(self) -> float:
        """The effective sample size, 1/Σw²."""
        return float(1 / np.square(self.weights).sum())

    @property
    def centre(self) -> Array:
        """The parameters' weighted geometric mean."""
        centre: Array = np.exp((self.weights[:, None] * np.log(self.parameters)).sum(axis=0))
        return centre


class Sampler(Stateful, saved_as="Sampler"):
    """The state of a run: score the rows of `parameters`, then `advance`.

    Weights are exp(score/temperature), or exp(4·rank/(N − 1)) if `temperature` is None.
    `perturbation` is the standard deviation of the noise on each parameter's logarithm.
    """

    _saved = entries(
        "parameters", "generations", "temperature", "perturbation", seed="_seed", limits="_limits"
    )

    def __init__(
        self,
        prior: Prior,
        *,
        n_particles: int,
        temperature: float | None,
        perturbation: float,
        seed: int,
    ) -> None:
        count = as_count(n_particles, "n_particles", minimum=2, maximum=MAX_PARTICLES)
        self.temperature = (
            None if temperature is None else as_real(temperature, "temperature", positive=True)
        )
        self.perturbation = as_real(perturbation, "perturbation", minimum=0, maximum=10)
        self.generations: list[Generation] = []
        self._seed = seed
        drawn = as_array(prior.sample(count, self._generator(0)), "the prior's sample")
        if drawn.ndim != 2 or len(drawn) != count or (drawn <= 0).any():
            raise ValueError(f"the prior's sample must be {count} rows of positive numbers")
        self.parameters = drawn
        self._limits = drawn.min(axis=0) / _MAX_DRIFT, drawn.max(axis=0) * _MAX_DRIFT

    def advance(self, scores: ArrayLike) -> NDArray[np.intp]:
        """Replace `parameters` by the next generation's, and return each new particle's parent."""
        values = np.array(scores, dtype=np.float64)
        weights = self._weigh(values)
        rng = self._generator(len(self.generations) + 1)
        # Systematic resampling: a particle of weight w has ⌊Nw⌋ or ⌈Nw⌉ children.
        cumulative = np.cumsum(weights)
        positions = (np.arange(len(weights)) + 1 - rng.random()) / len(weights)
        parents = np.searchsorted(cumulative / cumulative[-1], positions)
        noise = np.exp(self.perturbation * rng.standard_normal(self.parameters.shape))
        self.generations.append(Generation(self.parameters, values, weights))
        self.parameters = np.clip(self.parameters[parents] * noise, *self._limits)
        return parents

    def redraw(self, prior: Prior, share: float, seed: int) -> None:
        """Let a random `share` of the particles draw about a third of their parameters again.

        Resampling soon leaves one lineage, which small perturbations cannot move out of a poor
        region. Call this after `advance`.
        """
        rng, count = np.random.default_rng(seed), len(self.parameters)
        rows = rng.permutation(count)[: round(share * count)]
        if len(rows):
            fresh = prior.sample(len(rows), rng)
            is_redrawn = rng.random(fresh.shape) < _REDRAW_PROBABILITY
            self.parameters[rows] = np.where(is_redrawn, fresh, self.parameters[rows])

    def _weigh(self, scores: Array) -> Array:
        if not (scores < np.inf).all():
            raise ValueError("score returned NaN or +inf; return -inf to rule a candidate out")
        if (scores == -np.inf).all():
            raise ValueError("score returned -inf for every particle; widen the prior")
        if self.temperature is None:
            # scipy.stats is slow to import, so it loads on first use.
            from scipy.stats import rankdata  # type: ignore[import-untyped]

            ranks = rankdata(scores) - 1
            logits = np.where(scores > -np.inf, _RANK_PRESSURE * ranks / (len(scores) - 1), -np.inf)
        else:
            logits = (scores - scores.max()) / self.temperature
        weights: Array = np.exp(logits) / np.exp(logits).sum()
        return weights

    def _generator(self, generation: int) -> np.random.Generator:
        return np.random.default_rng(_core.derive_seed(self._seed, generation))


@dataclass(frozen=True, eq=False)
class SMCResult:
    """The highest-scoring candidate, with its particle and its score, which noise biases upward.

    For a noisy score prefer `centre`, the candidate at the last generation's weighted mean.
    """

    best: Any
    parameters: Array
    score: float
    centre: Any
    generations: list[Generation]

    def __repr__(self) -> str:
        return f"SMCResult(best={self.best!r}, score={self.score:.6g})"


def smc(
    score: Callable[[Any], float],
    prior: Prior | Kernel | Mapping[str, tuple[ArrayLike, ArrayLike]],
    *,
    n_particles: int = 25,
    generations: int = 10,
    temperature: float | None = None,
    perturbation: float = 0.1,
    n_jobs: int | None = None,
    rng: Seed = None,
) -> SMCResult:
    """Search `prior` for the candidate with the highest `score`.

    `score` is given a kernel if `prior` is a `KernelFamily` or a kernel (its basic family), and a
    dict if `prior` is a dict of (low, high) ranges. A family with a range for the noise gives a
    pair (kernel, noise). Particles may drift out of the prior's range. Weights go by rank, unless a
    softmax `temperature` is given.
    """
    if not callable(score):
        raise TypeError(f"score must be a function of one candidate, got {score!r}")
    family = as_prior(prior)
    sampler = Sampler(
        family,
        n_particles=n_particles,
        temperature=temperature,
        perturbation=perturbation,
        seed=as_seed(rng),
    )
    for _ in range(as_count(generations, "generations")):
        candidates = [(family.build(particle),) for particle in sampler.parameters]
        sampler.advance([_as_score(value) for value in parallel_map(score, candidates, n_jobs)])
    top = max(sampler.generations, key=lambda generation: generation.scores.max())
    parameters = top.parameters[top.scores.argmax()]
    return SMCResult(
        best=family.build(parameters),
        parameters=parameters,
        score=float(top.scores.max()),
        centre=family.build(sampler.generations[-1].centre),
        generations=sampler.generations,
    )


def _as_score(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"score must return one number, got {value!r}") from None
