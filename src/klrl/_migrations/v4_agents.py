"""From format 3 to 4: a supervisor takes the baseline out of GPDyna's learner, and its
model has a GP for each output.

No policy of format 3 won a trial on its plant, so one that had taken over becomes the candidate.
"""

from collections.abc import Callable

import numpy as np

from klrl._migrations.tree import Node, Rules, core_object, python_object, without

_BASELINE, _LOG = -1, -2  # their names among a pilot's checks
_NAN = {"$float": "nan"}
_SUPERVISOR_SETTINGS = {
    "budget": 0.25,
    "trial_steps": 750,
    "margin": 0.05,
    "risk": 0.05,
    "require_approval": False,
    "allow_trips": False,
}


def _dyna(old: Node) -> Node:
    """It leaves its `supervisor` for the agent's rule to take."""
    pilot, knowledge = old["pilot"]["state"], old["knowledge"]["state"]
    checks = {name: each["$dict"] for name, each in pilot["checks"].get("$dict", [])}
    steps, start = pilot["buffer"]["state"]["added"], pilot["segment_start"]
    recorder = {
        **{name: pilot[name] for name in ("buffer", "bounds", "logged_steps", "trail", "pending")},
        "log_end": max((first + 1 for first, _ in checks.get(_LOG, [])), default=0),
        "extends_buffer": pilot["follows"],
        "has_environment": pilot["has_environment"],
        "segment_steps": 0 if start is None else steps - start,
    }
    collector = {
        **{name: pilot[name] for name in ("exploration", "checked_steps", "segment_return")},
        "checks": {
            "$dict": [[name, {"$dict": each}] for name, each in checks.items() if name >= 0]
        },
        "playing": None if knowledge["deference"] else pilot["playing"],
        "noise_drawn_at": pilot["stretch"],
        "trust": python_object(
            "PlannerTrust", {"chance": 1.0, "latest_returns": np.full(2, np.nan)}
        ),
        "may_plan": False,
        "sequence": None,
    }
    has_unread_log = recorder["log_end"] > knowledge["updated_at"] and not knowledge["is_rewarded"]
    is_supervised = knowledge["deference"] or has_unread_log
    return python_object(
        "Dyna",
        without(old, "pilot")
        | {
            "needs_reward": False,
            "recorder": python_object("Recorder", recorder),
            "collector": python_object("DynaCollector", collector),
            "knowledge": python_object(
                "DynaKnowledge",
                without(knowledge, "deference") | {"observed_range": None, "novelty": None},
            ),
            "supervisor": _supervisor(old, checks) if is_supervised else None,
        },
    )


def _supervisor(old: Node, checks: dict[int, list[list[int]]]) -> Node:
    """It knows which steps were the baseline's, and measures them at the next update."""
    pilot, deference = old["pilot"]["state"], old["knowledge"]["state"]["deference"]
    buffer, clone = pilot["buffer"]["state"], deference and deference["state"]["clone"]
    ends = np.flatnonzero(buffer["endings"]) + (oldest := buffer["added"] - len(buffer["endings"]))
    stretches = sorted(
        (first, role, int(ends[ends.searchsorted(first)]) + 1 - first)
        for role, name in [("baseline", _BASELINE), ("log", _LOG)]
        for first, _ in checks.get(name, [])
        if first >= oldest
    )
    dither = {
        "rng": {"$generator": np.random.PCG64(old["seed"]).state},
        "noise": np.zeros(1),
        "level": None,
        "least_level": 0.0,
        "block_cost": 0.0,
        "steps": 0,
    }
    score = dict.fromkeys(
        ["paired", "upper_bound", "unpaired", "unpaired_error", "over_incumbent"], _NAN
    )
    alarms = {"cusum": 0.0, "allowance": 0.0, "swings": [], "turning_points": [], "directions": []}
    if clone:
        policy = {name: clone["state"][name] for name in ("function", "memory")}
        clone = python_object("FixedPolicy", policy | {"observed_range": None})
    return python_object(
        "Supervisor",
        {
            "settings": old["settings"],
            "has_baseline": bool(deference and deference["state"]["has_baseline"]),
            "stretches": [[role, 0, first, length, 0] for first, role, length in stretches],
            "clone": clone,
            "cloned_steps": 0,
            "clone_bias": 1.0,
            **dict.fromkeys(["reference", "incumbent", "challenger", "winner", "candidate"]),
            "failed": [],
            "trials": 0,
            "score": python_object("TrialScore", score | {"steps": 0}),
            "predicted": _NAN,
            "last_event": "",
            "credit": 150.0,
            "dither": python_object("Dither", dither),
            "is_excited": False,
            "has_tripped": False,
            "alarms": python_object("Alarms", alarms),
            "stand_in_steps": 0,
            "undithered": np.zeros(0),
            "acting": {"$tuple": ["stand-in", 0]},
        },
    )


def _gp_dyna(old: Node) -> Node:
    supervisor = old["learner"]["state"].pop("supervisor")
    return python_object("GPDyna", old | {"supervisor": supervisor, "log_report": None})


def _model(old: Node) -> Node:
    added = {"periods": np.zeros(old["state_range"].shape[1]), "irrelevant": {"$tuple": []}}
    return python_object("DynaModel", old | added | {"tuned_at": 0})


def _output_gps(old: Node) -> Node:
    """One function of all the outputs becomes one for each, with the same values and deviations."""
    function, gps = old["function"]["state"], []
    for j in range(len(function["offset"]) if len(function["points"]) else 0):
        own = {name: function[name][..., [j]] for name in ("coefficients", "offset", "slopes")}
        gp = {
            "function": core_object("KernelFunction", function | own),
            "factors": old["factors"] * 0.3 / np.sqrt(len(old["factors"])),
            "error": float(old["errors"][j]),
            "ridge": float(old["ridges"][j]),
            "regression": old["regression"],
            "metric": None,
            "scaling": None,
        }
        gps.append([j, python_object("OutputGP", gp)])
    state = {"inputs": len(old["factors"]), "constants": function["offset"], "gps": {"$dict": gps}}
    added: Node = {"prior": None, "joined": {"$tuple": []}, "joint": None}
    return python_object("OutputGPs", state | added)


def _settings(old: Node) -> Node:
    """`model_size` was shared by the outputs, and its default was 400."""
    added = {
        "model_size": max(old["model_size"] * 256 // 400, 8),
        "finds_irrelevant": True,
        "crossover_share": 0.3,
        "planner_sequences": 32,
        "planner_horizon": 16,
    }
    kept = without(old, "metric_floor")
    return python_object("GPDynaSettings", kept | added | _SUPERVISOR_SETTINGS)


def _adding(kind: str, added: Node) -> Callable[[Node], Node]:
    return lambda old: python_object(kind, old | added)


RULES: Rules = {
    "PolicyMemory": _adding("PolicyMemory", {"limits": None}),
    "KernelPolicy": _adding("KernelPolicy", {"observed_range": None, "is_unproven": False}),
    "GPDynaSettings": _settings,
    "Surrogate": _output_gps,
    "DynaModel": _model,
    "Dyna": _dyna,
    "TaskDyna": _dyna,  # The rule of the stream that holds it gives it its library.
    "GPDyna": _gp_dyna,
}
