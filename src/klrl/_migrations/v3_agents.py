"""From format 2 to 3: policies gain a memory, and GPDyna parts its acting from its learning."""

import numpy as np

from klrl._migrations.tree import Node, Rules, python_object, without


def _dyna(old: Node) -> Node:
    guard, model, updated_at = old["guard"]["state"], old["model"], old["updated_at"]
    entrants = [entrant["state"] for entrant in guard["entrants"]]
    centre = old["explorer"]["state"]["policy"]["state"]["offset"]
    observed = old["buffer"]["state"]["observations"].shape[1]
    memory = python_object("PolicyMemory", {"observed": observed, "rest": centre, "taps": []})

    policies = {"$dict": [[name, each["candidate"]] for name, each in enumerate(entrants)]}
    knowledge = {
        "memory": memory,
        "explorer": old["explorer"],
        "refined": old["refined"],
        "guard": python_object(
            "DynaGuard", without(guard, "entrants", "playing") | {"policies": policies}
        ),
        "deference": None,
        "model": model and python_object("DynaModel", model["state"] | {"memory": memory}),
        "is_rewarded": old["is_rewarded"],
        "updated_at": updated_at,
        "searched_at": 0,
        "suspects": False,
    }
    exploration = {
        "rng": {"$generator": np.random.PCG64(old["seed"]).state},
        "noise": np.zeros(len(centre) if old["bounds"] else 0),
        "level": 0.0,
        "held": 0,
        "run_left": 0.0,
    }
    checks = [[name, each["returns"]] for name, each in enumerate(entrants) if each["returns"]]
    pilot = {
        "buffer": old["buffer"],
        "bounds": old["bounds"],
        "exploration": python_object("DynaExploration", exploration),
        "checks": {"$dict": checks},
        "checked_steps": old["checked_steps"],
        "logged_steps": 0,
        "trail": python_object("Trail", {"steps": [], "memory": None, "carried": np.zeros((1, 1))}),
        **dict.fromkeys(["pending", "segment_start", "playing", "stretch"]),
        **dict.fromkeys(["follows", "deferred", "has_environment"], False),
        **dict.fromkeys(["segment_return", "slump"], 0.0),
    }
    first = old["settings"]["state"]["first_update"]
    gap = first * (1 if updated_at < 16 * first else 2 if updated_at < 32 * first else 4)
    return python_object(
        "Dyna",
        {
            **{name: old[name] for name in ("settings", "kernel", "seed")},
            "pilot": python_object("DynaPilot", pilot),
            "knowledge": python_object("DynaKnowledge", knowledge),
            "next_update": updated_at + gap,
        },
    )


RULES: Rules = {
    "KernelPolicy": lambda old: python_object("KernelPolicy", old | {"memory": None}),
    "GPDyna": lambda old: python_object("GPDyna", old | {"episode_return": 0.0}),
    "Dyna": _dyna,
}
