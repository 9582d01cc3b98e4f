"""From format 1 to 2: the lifelong learner, its tasks and its skills."""

import math
from typing import Any

import numpy as np

from klrl._migrations.tree import Node, Rules, core_object, python_object
from klrl._migrations.v2_agents import actor_critic, agent_entries
from klrl._migrations.v2_parts import continuous_buffer, entrant, experience_buffer, kernel_function

_RACE_EPISODES = 8
_FAR = 1e4  # in standard deviations, where the RBF is 0


def _values(mapping: Node) -> list[Any]:
    return [value for _, value in mapping["$dict"]] if "$dict" in mapping else [*mapping.values()]


def _dynamics_model(old: Node) -> Node:
    """An RBF expansion plus an affine part becomes one expansion in the kernel RBF + Linear.

    A far point on each axis makes up what the others leave of the linear part.
    """
    points = old["points"]
    size, width = points.shape
    curved, linear, (offset,) = np.split(old["coefficients"], [size, size + width])
    rbf = {"kind": "rbf", "length_scale": np.array([math.sqrt(width)]), "variance": 1.0}
    kernel = {"kind": "sum", "k1": rbf, "k2": {"kind": "linear", "variance": 1.0}}
    return kernel_function(
        kernel,
        old["mean"],
        old["inverse_deviation"],
        np.vstack([points, _FAR * np.eye(width)]),
        np.vstack([curved, (linear - points.T @ curved) / _FAR]),
        offset,
    )


def _task_summary(old: Node) -> Node:
    policy = {"dictionary": old["policy"]["dictionary"], "policy_weights": old["policy"]["weights"]}
    return core_object("TaskSummary", old | policy)


def _memory(old: Node) -> Node:
    for task in (each["state"] for each in _values(old["tasks"])):
        task["interface"], task["progress"] = old["interface"], task["num_timesteps"]
        task["num_segments"] = task["num_episodes"]
    return python_object("Memory", old | {"settings": old["rule"]})


def _skill_set(old: Node) -> Node:
    for skill in _values(old["skills"]):
        skill["state"]["interface"] = old["interface"]
    return python_object("SkillSet", old)


def _task_agent(old: Node) -> Node:
    stage, own, rival = old["stage"], old["learner"]["state"], old["rival"]
    probes, trials = ([each["state"] for each in old[name]] for name in ("probes", "trials"))
    count, history = old["num_episodes"], old["history"]["state"]["returns"].tolist()
    played = list(enumerate(history, count - len(history)))

    def latest(returns: Any) -> dict[int, float]:
        return dict(returns[-_RACE_EPISODES:])

    own_returns = {"probe": played, "trial": played[len(probes) :], "train": played}.get(
        stage, old["own_returns"].get("$dict", [])
    )
    rival_returns = played[: len(probes)] or old["rival_returns"].get("$dict", [])
    second = rival and entrant(actor_critic(rival["state"]), latest(rival_returns))
    state = {
        "stage": stage,
        "stage_steps": old["num_timesteps"] - old["stage_began"],
        "own": entrant(
            actor_critic(own, probes if stage == "probe" else trials), latest(own_returns)
        ),
        "rival": second if stage == "challenge" else None,
        "reserve": None if stage == "challenge" else second,
        "starts": [],
        "expected": old["start"]["state"]["expected"] if old["start"] else 0.0,
        "first_steps": _first_steps(
            old["transitions"]["state"], probes, rival["state"] if rival else own
        ),
        "episode": count,
    }
    learner = python_object("StagedLearner", state)
    return python_object("TaskAgent", agent_entries(old) | {"learner": learner})


def _first_steps(sample: Node, probes: list[Node], prober: Node) -> Node:
    """The probes while there are any, and later a sample of single transitions."""
    observed = sample["outcomes"].shape[1] - 1
    if probes:
        table = np.vstack([probe["table"] for probe in probes])
        return experience_buffer(table, observed, prober["exploration"]["sigma"])
    (states, actions), (moves, rewards) = (
        np.hsplit(sample[name], [observed]) for name in ("inputs", "outcomes")
    )
    unknown = np.zeros(len(states), np.int64), np.full(len(states), np.nan)
    return continuous_buffer(states, actions, rewards[:, 0], states + moves, *unknown)


def _lifelong(old: Node) -> Node:
    if old["latest"]:
        old["latest"]["$tuple"][1]["state"]["learner"]["state"]["settings"] = old["rule"]
    return python_object("LifelongPG", old | {"settings": old["rule"], "turn_began": 0, "open": {}})


RULES: Rules = {
    "LibraryRule": lambda old: python_object("LifelongPGSettings", old),
    "_core.DynamicsModel": _dynamics_model,
    "_core.TaskSummary": _task_summary,
    "Memory": _memory,
    "SkillSet": _skill_set,
    "TaskAgent": _task_agent,
    "LifelongPG": _lifelong,
}
