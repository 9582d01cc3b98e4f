"""From format 3 to 4: KernelPG's guard becomes a race, and some settings become constants."""

from klrl._migrations.tree import Node, Rules, python_object, without

_KERNEL_PG_CONSTANTS = (
    "horizon",
    "critic_ridge",
    "actor_ridge",
    "first_noise",
    "warm_noise",
    "noise_rate",
    "search_noise",
    "search_correlation",
    "warm_up",
    "memory",
    "novelty",
    "rebuild_growth",
    "race_batches",
)
_FITTED_Q_CONSTANTS = "action_variance", "noise_inflation", "points_per_root_step", "first_fit"
_SCORE_WINDOW = 8


def _actor_critic(old: Node) -> Node:
    guard = old["guard"]["state"]
    race = guard["race"]["state"] | {
        "batches": guard["rounds"],
        "is_behind": guard["trails"],
        "retest_is_due": guard["retest_is_due"],
    }
    # A champion with more returns than the learner can now keep could never be replaced.
    del race["champion"]["state"]["returns"].get("$dict", [])[:-_SCORE_WINDOW]
    state = without(old, "guard") | {"race": python_object("TrainingRace", race)}
    return python_object("ActorCritic", state)


RULES: Rules = {
    "ActorCritic": _actor_critic,
    "KernelPGSettings": lambda old: python_object(
        "KernelPGSettings", without(old, *_KERNEL_PG_CONSTANTS)
    ),
    "GPFittedQSettings": lambda old: python_object(
        "GPFittedQSettings", without(old, *_FITTED_Q_CONSTANTS)
    ),
}
