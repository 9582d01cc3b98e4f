"""Which agent suits an environment."""

from klrl.agents.base import Agent
from klrl.agents.fitted_q import GPFittedQ
from klrl.agents.kernel_pg import KernelPG
from klrl.envs.actions import Actions
from klrl.envs.adapter import Env


def default_agent(env: Env) -> type[Agent]:
    return GPFittedQ if Actions(env.action_space).count else KernelPG
