"""Modules that a release's pickles or manual name, and that have since moved."""

from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "klrl.agents.evaluation": "klrl.control.evaluation",
    "klrl.agents.fitted_q": "klrl.agents.q_iteration.agent",
    "klrl.agents.gp_dyna": "klrl.agents.dyna.agent",
    "klrl.agents.gp_sarsa": "klrl.agents.sarsa.agent",
    "klrl.agents.kernel_pg": "klrl.agents.actor_critic.agent",
    "klrl.agents.learned_model": "klrl.models.learned_model",
    "klrl.agents.policy": "klrl.control.kernel_policy",
    "klrl.export": "klrl.control.export",
    "klrl.export.files": "klrl.control.export.files",
    "klrl.fitting": "klrl.gp.fitting",
    "klrl.lifelong.models.learner": "klrl",
}


class MovedModuleFinder:
    """For `sys.meta_path`. It imports each old name as a view of the new module."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(getattr, import_module(MOVED[module.__name__]))
