"""From format 3 to 4: each of RKRL's populations has its own settings, and GPSARSA has fewer."""

from klrl._migrations.tree import Node, Rules, python_object, without

_SAMPLER = "n_particles", "perturbation", "factors", "temperature", "expanded"
_TRIALS = "inherit", "episodes", "generation_share"
_VALIDATION = "challengers", "race_share", "racing_limit"


def _selected(kind: str, state: Node, names: tuple[str, ...]) -> Node:
    """A setting that an older format lacks is left out, and so gets its default."""
    return python_object(kind, {name: state[name] for name in names if name in state})


def _rkrl_settings(old: Node) -> Node:
    """The population's rule runs next, and finds all the old values under "former"."""
    names = *_SAMPLER, "inherit", "episodes", "score"
    return _selected("RKRLSettings", old, names) | {"former": old}


def _with_settings(old: Node, kind: str, *names: str) -> Node:
    return old | {"settings": _selected(kind, old["settings"]["former"], (*_SAMPLER, *names))}


def _sarsa_population(old: Node) -> Node:
    state = _with_settings(old, "RKRLSarsaSettings", *_TRIALS, *_VALIDATION, "score")
    return python_object(
        "SarsaPopulation", without(state, "scouting") | {"warming_up": old["scouting"]}
    )


RULES: Rules = {
    "GPSARSASettings": lambda old: python_object(
        "GPSARSASettings", without(old, "check_growth", "range_growth")
    ),
    "RKRLSettings": _rkrl_settings,
    "SarsaPopulation": _sarsa_population,
    "SharedReplayPopulation": lambda old: python_object(
        "SharedReplayPopulation",
        _with_settings(old, "RKRLFittedQSettings", *_TRIALS, "trial_share"),
    ),
    "SharedModelPopulation": lambda old: python_object(
        "SharedModelPopulation", _with_settings(old, "RKRLDynaSettings", "particle_sweeps")
    ),
}
