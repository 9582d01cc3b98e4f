"""Which agent suits an environment."""

from gymnasium import spaces

from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.base import Agent
from klrl.agents.dyna.agent import MAX_ACTION_COUNT, GPDyna
from klrl.agents.q_iteration.agent import GPFittedQ
from klrl.envs.actions import Actions
from klrl.envs.adapter import Env
from klrl.parts.bounds import ActionBounds

_MOST_MODELLED_ACTIONS = 16  # with many more, a model mistakes noise for their effects


def default_agent(env: Env) -> type[Agent]:
    """GPDyna predicts the mean next observation, which is no state at all if states are labels."""
    actions = Actions(env.action_space)
    few_actions = actions.count <= MAX_ACTION_COUNT and len(actions.low) <= _MOST_MODELLED_ACTIONS
    is_bounded = ActionBounds(actions.low, actions.high).bounded.all()
    return (
        GPDyna
        if few_actions and is_bounded and _has_reals(env.observation_space)
        else model_free_agent(env)
    )


def model_free_agent(env: Env) -> type[Agent]:
    return GPFittedQ if Actions(env.action_space).count else KernelPG


def _has_reals(space: spaces.Space[object]) -> bool:
    """Whether any part of an observation is a real number."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_reals, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f"
