"""The settings of RKRL: one class for each population, and one that suits any of them."""

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from klrl._checks import as_choice
from klrl.parts.settings import Settings, setting
from klrl.selection.sampler import MAX_PARTICLES

_SCORES = "reward", "likelihood"


@dataclass(frozen=True, kw_only=True)
class RKRLSettings(Settings, saved_as="RKRLSettings"):
    """The main options, for use with any `agent`. Each population takes those that it has.

    None stands for the population's default.
    """

    n_particles: int | None = setting(None, least=2, most=MAX_PARTICLES, whole=True)
    perturbation: float | None = None
    factors: tuple[float, float] | None = None
    temperature: float | None = None
    expanded: bool = True
    inherit: bool = True
    episodes: int | None = setting(None, least=1, whole=True)
    score: Literal["reward", "likelihood"] = "reward"

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.score, "score", _SCORES)


@dataclass(frozen=True, kw_only=True)
class PopulationSettings(Settings):
    """The settings of the sampler, which every population has."""

    n_particles: int
    # The standard deviation of the noise on each parameter's logarithm.
    perturbation: float
    # The range of the log-uniform prior on the factors that multiply the length scales.
    factors: tuple[float, float]
    # The softmax temperature of the weights. With None, particles are weighted by rank.
    temperature: float | None = setting(None, above=True)
    # Whether each observed value is treated separately: it gets its own factor or, with GPDyna,
    # may be ignored.
    expanded: bool = True

    @classmethod
    def of(cls, settings: Self | RKRLSettings | None, changes: dict[str, Any]) -> Self:
        """As `Settings.of`, and `settings` may also be an `RKRL.Settings`."""
        if not isinstance(settings, RKRLSettings):
            return super().of(settings, changes)
        shared = {each.name: getattr(settings, each.name, None) for each in fields(cls)}
        given = {name: value for name, value in shared.items() if value is not None}
        return super().of(None, given | changes)


@dataclass(frozen=True, kw_only=True)
class SarsaSettings(PopulationSettings, saved_as="RKRLSarsaSettings"):
    """The settings of RKRL over GPSARSA."""

    n_particles: int = setting(12, least=2, most=MAX_PARTICLES)
    perturbation: float = setting(0.15)
    factors: tuple[float, float] = (0.25, 2.5)
    # The share of children that redraw some parameters from the prior. None uses `perturbation`.
    redraw_share: float | None = setting(None, most=1)
    # Whether children start from their parents' dictionaries and values, which is EP-RKRL.
    inherit: bool = True
    score: Literal["reward", "likelihood"] = "reward"

    # A trial lasts `episodes` episodes. With None, a generation's trials together take
    # `generation_share` of the steps so far.
    episodes: int | None = setting(None, least=1, whole=True)
    generation_share: float = setting(0.07, above=True)

    # After each generation, this many of its best agents are validated against the champion.
    challengers: int = setting(3, least=1)
    # One comparison takes about `race_share` of the steps so far. No comparison starts while
    # validation has taken more than `racing_limit` of them.
    race_share: float = setting(0.03)
    racing_limit: float = setting(0.3)

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.score, "score", _SCORES)


@dataclass(frozen=True, kw_only=True)
class FittedQSettings(PopulationSettings, saved_as="RKRLFittedQSettings"):
    """The settings of RKRL over GPFittedQ."""

    n_particles: int = setting(8, least=2, most=MAX_PARTICLES)
    perturbation: float = setting(0.2)
    factors: tuple[float, float] = (0.5, 2.0)
    # Whether a particle's fit starts from the agent's Q-function.
    inherit: bool = True

    # Each particle is scored on `episodes` episodes. With None, a generation takes
    # `generation_share` of the episodes so far.
    episodes: int | None = setting(None, least=1, whole=True)
    generation_share: float = setting(0.06, above=True)
    # The share of all steps that is spent on scoring particles.
    trial_share: float = setting(0.25, most=1, below=True)


@dataclass(frozen=True, kw_only=True)
class DynaSettings(PopulationSettings, saved_as="RKRLDynaSettings"):
    """The settings of RKRL over GPDyna."""

    n_particles: int = setting(6, least=2, most=MAX_PARTICLES)
    perturbation: float = setting(0.2)
    factors: tuple[float, float] = (0.5, 3.0)
    # The sweeps of policy iteration that each particle runs in the model.
    particle_sweeps: int = setting(3, least=1)
