"""From format 1 to 2: RKRL and its populations."""

from typing import Any

from klrl._migrations.tree import Node, Rules, python_object, without
from klrl._migrations.v2_agents import agent_entries, q_function
from klrl._migrations.v2_parts import entrant


def _settings(old: Node, family: Node, **more: Any) -> Node:
    sampler = old["sampler"]["state"]
    settings = {
        "n_particles": len(sampler["parameters"]),
        "perturbation": sampler["perturbation"],
        "temperature": sampler["temperature"],
        "factors": {"$tuple": family["state"]["factors"].tolist()},
        "expanded": family["state"]["expanded"] is not None,
        "inherit": old["inherit"],
        "episodes": old["episodes"],
    }
    return {"settings": python_object("RKRLSettings", settings | more)}


def _sarsa_population(old: Node) -> Node:
    family = old["prior"]["state"]["states"]
    settings = _settings(old, family, score=old["score"], generation_share=0.07)
    return python_object("SarsaPopulation", old | settings)


def _shared_replay_population(old: Node) -> Node:
    settings = _settings(old, old["family"], generation_share=0.06)
    policies = [q_function(model["state"]) for model in old["models"]]
    return python_object(
        "SharedReplayPopulation", without(old, "models") | settings | {"policies": policies}
    )


def _finalist(old: Node) -> Node:
    returns = dict(enumerate(old["returns"].tolist()))
    return entrant(old["agent"], returns, "Finalist", steps=old["steps"])


RULES: Rules = {
    "RKRL": lambda old: python_object("RKRL", old | agent_entries(old)),
    "SarsaPopulation": _sarsa_population,
    "SharedReplayPopulation": _shared_replay_population,
    "Entrant": _finalist,
}
