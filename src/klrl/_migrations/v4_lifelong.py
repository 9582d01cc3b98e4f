"""From format 3 to 4: one lifelong learner holds a library of policies or of models."""

import numpy as np

from klrl._migrations.tree import Node, Rules, core_object, python_object, without
from klrl._seeds import Stream, derive_seed


def _policy_settings(old: Node) -> Node:
    constants = "ridge", "residual_ridge", "refit_tasks", "model_size", "neighbours", "mirrors"
    renamed = {"exploration_scale": old["boldness"]} if "boldness" in old else {}
    return python_object("LifelongPGSettings", without(old, "boldness", *constants) | renamed)


def _model_settings(old: Node) -> Node:
    gone = "refit_tasks", "neighbours", "error_limit", "probe_steps", "dreamed_steps"
    trusted_error = {"trusted_error": max(old["trusted_error"], 1e-12)}
    return python_object("LifelongDynaSettings", without(old, *gone) | trusted_error)


def _modelled_task(old: Node) -> Node:
    """It has no V, so its policy acts without the planner until an update."""
    policy = old["policy"]["state"]
    width = policy["points"].shape[1]
    value = {
        "points": np.empty((0, width)),
        "coefficients": np.empty((0, 1)),
        "offset": np.zeros(1),
        "slopes": np.empty((0, 0)),
    }
    added = {
        "value": core_object("KernelFunction", policy | value),
        "metric": np.eye(width) / width,
        "replay_share": 0.0,
        "is_supervised": False,
        "proven": None,
    }
    return python_object("ModelledTask", without(old, "score") | added)


def _model_atoms(old: Node) -> Node:
    """The second function loses its output for terminations, which all tasks now share."""
    change, payoffs = old["functions"]
    first = {name: payoffs["state"][name][..., :1] for name in ("centre", "units", "weights")}
    reward = python_object("SharedFunction", payoffs["state"] | first)
    return python_object("ModelAtoms", old | {"functions": [change, reward]})


def _model_library(old: Node) -> Node:
    periods = np.zeros(old["memory"]["state"]["observed"])
    return python_object("ModelLibrary", without(old, "metrics", "units") | {"periods": periods})


def _staged_learner(old: Node) -> Node:
    """Format 3 did not keep the policy that a task began from."""
    return python_object("StagedLearner", old | {"start": None, "episodes_since_retest": 0})


def _policy_stream(old: Node) -> Node:
    seed = derive_seed(old["seed"], Stream.LIBRARY, 0)
    empty: Node = {"library": None, "tasks": {}, "seed": seed}
    earlier = old["earlier"]["state"] if old["earlier"] else empty
    library = {
        "settings": old["settings"],
        "given_kernel": old["given_kernel"],
        "seed": earlier["seed"],
        "atoms": earlier["library"],
        "tasks": earlier["tasks"],
        "open_agents": old["open"],
    }
    return _stream(old, python_object("PolicyLibrary", library), old["turn_began"])


def _model_stream(old: Node) -> Node:
    library = {name: old[name] for name in ("settings", "kernel", "turns")}
    turn_began = 0
    if old["latest"] and old["earlier"]:
        tasks = old["earlier"]["state"]["tasks"]
        name, agent = old["latest"]["$tuple"]
        known = dict(tasks.get("$dict", tasks)).get(name)
        added = {"library": old["earlier"], "name": name, "tracker": None}
        agent["state"]["learner"] = python_object(
            "TaskDyna", agent["state"]["learner"]["state"] | added
        )
        turn_began = known["state"]["num_timesteps"] if known else 0
    return _stream(
        old, python_object("DynaLibrary", library | {"models": old["earlier"]}), turn_began
    )


def _stream(old: Node, library: Node, turn_began: int) -> Node:
    kept = {name: old[name] for name in ("seed", "latest", "other_timesteps")}
    return python_object("LifelongPG", kept | {"library": library, "turn_began": turn_began})


RULES: Rules = {
    "LifelongPGSettings": _policy_settings,
    "LifelongDynaSettings": _model_settings,
    "ModelledTask": _modelled_task,
    "ModelAtoms": _model_atoms,
    "ModelLibrary": _model_library,
    "StagedLearner": _staged_learner,
    # A pickle is labelled by its class's present name in files, which for both is "LifelongPG".
    "LifelongPG": lambda old: _model_stream(old) if "turns" in old else _policy_stream(old),
    "LifelongDyna": _model_stream,
}
