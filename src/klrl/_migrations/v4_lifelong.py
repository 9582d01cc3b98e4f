"""From format 3 to 4: one lifelong learner holds a library of policies or of models."""

from klrl._migrations.tree import Node, Rules, python_object, without
from klrl._seeds import Stream, derive_seed


def _policy_settings(old: Node) -> Node:
    constants = "ridge", "residual_ridge", "refit_tasks", "model_size", "neighbours", "mirrors"
    renamed = {"exploration_scale": old["boldness"]} if "boldness" in old else {}
    return python_object("LifelongPGSettings", without(old, "boldness", *constants) | renamed)


def _model_settings(old: Node) -> Node:
    constants = "refit_tasks", "neighbours", "error_limit"
    return python_object("LifelongDynaSettings", without(old, *constants))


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
        known = dict(tasks.get("$dict", tasks)).get(old["latest"]["$tuple"][0])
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
    "StagedLearner": _staged_learner,
    # A pickle is labelled by its class's present name in files, which for both is "LifelongPG".
    "LifelongPG": lambda old: _model_stream(old) if "turns" in old else _policy_stream(old),
    "LifelongDyna": _model_stream,
}
