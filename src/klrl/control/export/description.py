"""What an exported file says of itself."""

from gymnasium import spaces

from klrl.control.export.controller import Controller, entry_columns
from klrl.runtime import __version__


def describe(controller: Controller) -> list[str]:
    """Paragraphs of plain text, for any format."""
    paragraphs = [
        f"A policy from klrl {__version__}, without exploration.",
        f"observation: {_observation(controller)}",
        f"action: {_action(controller)}",
        f"memory: {_count(1 + controller.memory.size)}, zeroed when an episode starts and carried "
        "from each step to the next.",
    ]
    if controller.is_unproven:
        paragraphs.insert(
            1,
            "UNPROVEN: this is an agent's candidate, which has not won a trial on the plant. Test "
            "it in a simulator before it controls anything.",
        )
    if controller.observed_range is not None:
        ranges = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in controller.observed_range.T)
        normalised = ", after normalising" * bool(controller.normaliser)
        paragraphs.append(
            f"range: it was trained for observed values of {ranges}{normalised}. Outside that, let "
            "another controller act."
        )
    if controller.masked:
        paragraphs.append(
            f"legal: a flag for each of the {controller.interface.actions.count} actions, in "
            "order, with the last component changing fastest."
        )
    refused = " or no action is legal" * bool(controller.masked or controller.observed_mask)
    return [
        *paragraphs,
        f"If an observed value is not finite{refused}, the action is NaN and the memory stays as "
        "it was.",
    ]


def _observation(controller: Controller) -> str:
    observations = controller.interface.observations
    sentences = [f"{_count(observations.size)}, as the environment gives them."]
    if not isinstance(observations.space, spaces.Box):
        sentences = [
            f"{_count(observations.size)}, flattened as by gymnasium.spaces.flatten, in which a "
            "discrete value is one-hot."
        ]
    for key, columns in entry_columns(observations.space).items():
        sentences.append(f"Entry {key!a} starts at [{columns.start}].")
    if controller.observed_mask:
        sentences.append("Its action mask is obeyed.")
    if controller.normaliser:
        sentences.append("Pass raw values: NormalizeObservation's statistics are built in.")
    if controller.needs_normalising:
        sentences.append(
            "They must be NORMALISED already, by the statistics of the NormalizeObservation "
            "wrapper of training. To pass raw values, export with normalise=True."
        )
    return " ".join(sentences)


def _action(controller: Controller) -> str:
    space = controller.interface.actions.space
    form = "clipped to" if isinstance(space, spaces.Box) else "whole numbers in"
    return f"{_count(controller.action_size)}, {form} {' '.join(str(space).split())}."


def _count(values: int) -> str:
    return f"{values} double{'s' * (values != 1)}"
