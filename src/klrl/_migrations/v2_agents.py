"""From format 1 to 2: the single-task agents. Settings that are left out take their defaults."""

import math
from typing import Any

import numpy as np

from klrl._migrations.tree import Node, Rules, core_object, python_object, without
from klrl._migrations.v2_parts import (
    count_steps,
    entrant,
    experience_buffer,
    kernel_function,
    policy_function,
    race,
    regression,
)

_BATCH = 200  # format 1 kept the mean of each batch's Fisher matrix, and format 2 keeps the sum


def agent_entries(state: Node) -> Node:
    """What every agent has. Each episode was one segment."""
    names = "interface", "predict_rng", "seed", "num_timesteps", "num_episodes", "history"
    return {name: state[name] for name in names} | {"num_segments": state["num_episodes"]}


def actor_critic(old: Node, more_experience: list[Node] | None = None) -> Node:
    """`more_experience` was played by this learner's policy, and joins its unfinished batch."""
    actor, critic, noise = old["actor"], old["critic"], old["exploration"]
    recent, policy = old["recent"], policy_function(actor["policy"])
    table = np.vstack([recent["table"], *(each["table"] for each in more_experience or ())])
    spreads = old["actor_refresh"]["spreads"]
    learned = count_steps(table[: old["batch_starts"][-1]])
    settings = {name: old[name] for name in ("step_size", "max_size", "narrows_kernel")}
    settings["gamma"] = old["discount"] or None
    state = {
        "settings": python_object("KernelPGSettings", settings),
        "bounds": python_object(
            "ActionBounds", {"low": old["action_low"], "high": old["action_high"]}
        ),
        "scales": python_object(
            "KernelScales",
            {
                "adapts_policy": old["adapts_kernel"],
                "spreads": 0 * spreads,
                "widest": spreads,
                "checked_at": 0,
            },
        ),
        "buffer": experience_buffer(table, recent["observation_size"], noise["sigma"]),
        "actor": python_object(
            "Actor",
            {
                "dictionary": core_object("Dictionary", actor["policy"]["dictionary"]),
                "weights": actor["policy"]["weights"],
                "policy": policy,
                "fisher": regression(
                    _BATCH * actor["fisher"], _BATCH * actor["fisher_weight"], instrumented=False
                ),
            },
        ),
        "critic": python_object(
            "Critic",
            {
                "dictionary": core_object("Dictionary", critic["dictionary"]),
                "regression": regression(critic["system"], critic["count"], instrumented=True),
                "moments": critic["target"],
            },
        ),
        "exploration": python_object("Exploration", noise),
        "guard": python_object(
            "Guard",
            {
                "race": race(entrant(policy, {}), entrant(policy, {})),
                "rounds": 0,
                "trails": False,
                "retest_is_due": False,
            },
        ),
        "held_updates": max(old["held_updates"] - old["updates"], 0),
        "progress": old["progress"],
        "time_limit": min(max(old["longest_episode"], 1), 1000),
        "batch_start": learned,
        "batch_returns": [],
    }
    return python_object("ActorCritic", state)


def _kernel_pg(old: Node) -> Node:
    learner = actor_critic(old["learner"]["state"])
    return python_object("KernelPG", agent_entries(old) | {"learner": learner})


def q_function(model: Node, head: int = 2) -> Node:
    """A model had three heads: the explorer, the cautious function, and the policy."""
    coefficients, offsets = (np.split(model[name], 3)[head] for name in ("coefficients", "offsets"))
    return kernel_function(
        model["kernel"], model["centre"], model["factor"], model["points"], coefficients.T, offsets
    )


def _contender(old: Node, first_episode: int) -> Node:
    """Only the mean and spread of its returns were kept, so stand-ins with those are made."""
    offsets = np.arange(old["count"]) - (old["count"] - 1) / 2
    returns = old["mean"] + old["spread"] * offsets / (math.hypot(*offsets) or 1)
    numbered = dict(enumerate(returns.tolist(), first_episode))
    return entrant(q_function(old["model"]["state"]), numbered)


def _fitted_q(old: Node) -> Node:
    replay, contest = old["replay"]["state"], old["contest"]["state"]
    champion, challenger = contest["champion"]["state"], contest["challenger"]["state"]
    model = challenger["model"]["state"]
    buffer = replay | {
        "action_size": 0,
        "actions": replay["actions"].astype(float)[:, None],
        "endings": replay["terminated"],
        "episode_returns": np.full(len(replay["rewards"]), np.nan),
    }
    settings = {
        name: old[name] for name in ("gamma", "epsilon", "max_size") if old[name] is not None
    }
    fit = {name: model[name] for name in ("relevance", "noise", "rewarded")}
    fit |= {"explorer": q_function(model, 0), "policy": q_function(model, 1), "error": 0.0}
    checks = champion["count"] + challenger["count"]
    state = {
        "settings": python_object(
            "GPFittedQSettings", settings | {"buffer_size": replay["capacity"]}
        ),
        "buffer": core_object("Buffer", buffer),
        "fit": python_object("QFit", fit),
        "race": race(_contender(champion, -checks), _contender(challenger, -challenger["count"])),
        "defences": contest["defences"],
        "fitted_at": max(min(old["next_fit"], replay["added"]) - 1, 0),
        **{name: old[name] for name in ("kernel", "learns_relevance", "checked_steps", "next_fit")},
    }
    learner = python_object("QIteration", state)
    return python_object("GPFittedQ", agent_entries(old) | {"learner": learner})


def _gp_sarsa(old: Node) -> Node:
    settings: dict[str, Any] = dict(old["settings"])
    fits_scale = settings.pop("fits_scale")
    settings["exploration"] = "posterior" if settings.pop("samples_posterior") else "epsilon"
    if fits_scale and settings["noise"] == 1:
        settings["noise"] = None
    changes = {
        "settings": python_object("GPSARSASettings", settings),
        "fits_scale": fits_scale,
        "next_report": old["num_timesteps"] + 1,
    }
    return python_object("GPSARSA", old | agent_entries(old) | changes)


def _gp_sarsa_core(old: Node) -> Node:
    bounds = old["bounds"]
    observed = {"bounds": bounds, "outliers": np.zeros(bounds.shape[1]), "seen": old["updates"]}
    return core_object("GpSarsa", old | {"range": observed})


RULES: Rules = {
    "History": lambda old: python_object("History", old | {"updates": {}}),
    "KernelPolicy": lambda old: python_object(
        "KernelPolicy",
        without(old, "native") | {"function": policy_function(old["native"]["state"])},
    ),
    "KernelPG": _kernel_pg,
    "GPFittedQ": _fitted_q,
    "GPSARSA": _gp_sarsa,
    "_core.GpSarsa": _gp_sarsa_core,
}
