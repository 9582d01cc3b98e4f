"""Every number of replacing-kernel reinforcement learning."""

from dataclasses import dataclass
from typing import Literal

from klrl._checks import as_choice, as_count
from klrl.parts.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class RKRLSettings(Settings, saved_as="RKRLSettings"):
    """The first four are None for the default of the kind of agent that is selected."""

    n_particles: int | None = None
    perturbation: float | None = None  # as in `smc`
    factors: tuple[float, float] | None = None  # as in `KernelFamily`
    generation_share: float | None = setting(None, above=True)  # of the steps so far
    temperature: float | None = None  # as in `smc`
    expanded: bool = True  # a factor for each column, not one for the whole kernel
    inherit: bool = True  # children start from their parents' points and values: EP-RKRL
    episodes: int | None = None  # for each score, in place of `generation_share`

    # With GPSARSA.
    score: Literal["reward", "likelihood"] = "reward"
    shortest_trial: int = setting(200, least=1)  # steps
    challengers: int = setting(3, least=1)  # from each generation, which race the champion
    race_share: float = setting(0.03)  # of the steps so far: one race's length
    racing_limit: float = setting(0.3)  # of the steps so far: all races' together
    race_episodes: int = setting(4, least=2)  # at least
    doubt: float = setting(1.5)  # standard errors behind, at which a challenger leaves early

    # With GPFittedQ.
    trial_share: float = setting(0.25, most=1, below=True)  # of the steps, for all trials
    fits_from_scratch: int = setting(5, least=1)  # for a particle that does not inherit

    # With GPDyna.
    particle_sweeps: int = setting(3, least=1)  # of policy iteration, for each particle

    def __post_init__(self) -> None:
        super().__post_init__()
        as_choice(self.score, "score", ("reward", "likelihood"))
        if self.episodes is not None:
            object.__setattr__(self, "episodes", as_count(self.episodes, "episodes"))
