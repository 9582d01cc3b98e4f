"""What an exported file says of itself."""

from gymnasium import spaces

from klrl._checks import Array
from klrl.control.export.controller import Controller, is_normalised
from klrl.control.mpc import MPC
from klrl.envs.adapter import Interface
from klrl.envs.observations import entry_columns
from klrl.runtime import __version__

_UNPROVEN = (
    "UNPROVEN: this is an agent's candidate, which has not won a trial on the plant. Test it in a "
    "simulator before it controls anything."
)
_NORMALISED = (
    "They must be NORMALISED already, by the statistics of the NormalizeObservation wrapper of "
    "training."
)


def describe(controller: Controller) -> list[str]:
    """Paragraphs of plain text, for any format."""
    interface, observation = controller.interface, _observation(controller.interface)
    if controller.observed_mask:
        observation += " Its action mask is obeyed."
    if controller.normaliser:
        observation += " Pass raw values: NormalizeObservation's statistics are built in."
    if controller.needs_normalising:
        observation += f" {_NORMALISED} To pass raw values, export with normalise=True."
    paragraphs = [
        f"A policy from klrl {__version__}, without exploration.",
        *[_UNPROVEN] * controller.is_unproven,
        observation,
        _action(interface, controller.action_size),
        _memory(1 + controller.memory.size),
    ]
    if controller.observed_range is not None:
        paragraphs.append(_range(controller.observed_range, bool(controller.normaliser)))
    if controller.masked:
        paragraphs.append(
            f"legal: a flag for each of the {interface.actions.count} actions, in order, with the "
            "last component changing fastest."
        )
    refused = " or no action is legal" * bool(controller.masked or controller.observed_mask)
    return [*paragraphs, _refusal(refused)]


def describe_mpc(law: MPC, interface: Interface, *, is_unproven: bool) -> list[str]:
    objective = law.objective
    assert law.observed_range is not None
    return [
        f"A model predictive controller from klrl {__version__}.",
        *[_UNPROVEN] * is_unproven,
        _observation(interface) + f" {_NORMALISED}" * is_normalised(interface),
        _action(interface, law.memory.inputs),
        _memory(law.memory.size),
        _range(law.observed_range, is_after_normalising=False),
        f"objective: {objective!r}.",
        "klrl_applied tells it the action that the plant really got, if that was another. Before "
        "the first step, it gives the action that the plant has been resting at.",
        "klrl_act_ahead also takes a forecast: a row for each of the next steps, which holds the "
        f"observation's entries {[*objective.setpoints, *objective.measured]}.",
        _refusal(""),
    ]


def _observation(interface: Interface) -> str:
    observations = interface.observations
    sentences = [f"{_count(observations.size)}, as the environment gives them."]
    if not isinstance(observations.space, spaces.Box):
        sentences = [
            f"{_count(observations.size)}, flattened as by gymnasium.spaces.flatten, in which a "
            "discrete value is one-hot."
        ]
    for key, columns in entry_columns(observations.space).items():
        sentences.append(f"Entry {key!a} starts at [{columns.start}].")
    return f"observation: {' '.join(sentences)}"


def _action(interface: Interface, size: int) -> str:
    space = interface.actions.space
    form = "clipped to" if isinstance(space, spaces.Box) else "whole numbers in"
    return f"action: {_count(size)}, {form} {' '.join(str(space).split())}."


def _memory(size: int) -> str:
    return (
        f"memory: {_count(size)}, zeroed when an episode starts and carried from each step to the "
        "next."
    )


def _range(observed_range: Array, is_after_normalising: bool) -> str:
    ranges = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in observed_range.T)
    normalised = ", after normalising" * is_after_normalising
    return (
        f"range: it was trained for observed values of {ranges}{normalised}. Outside that, let "
        "another controller act."
    )


def _refusal(other_cause: str) -> str:
    return (
        f"If an observed value is not finite{other_cause}, the action is NaN and the memory stays "
        "as it was."
    )


def _count(values: int) -> str:
    return f"{values} double{'s' * (values != 1)}"
