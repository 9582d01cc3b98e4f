"""Fast kernel primitives, and the reinforcement learners built on them."""

import sys
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from klrl._core import EnvError
from klrl._migrations.moved_modules import MovedModuleFinder as _MovedModuleFinder
from klrl._state import register_lazy_class as _register_lazy_class
from klrl.kernels import (
    RBF,
    Constant,
    CustomKernel,
    Delta,
    Kernel,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
)
from klrl.runtime import __version__, build_info, set_num_threads

if TYPE_CHECKING:
    from klrl.agents.actor_critic.agent import KernelPG
    from klrl.agents.dyna.agent import GPDyna
    from klrl.agents.mpc.agent import GPMPC
    from klrl.agents.q_iteration.agent import GPFittedQ
    from klrl.agents.sarsa.agent import GPSARSA
    from klrl.agents.tensorboard import TensorBoard
    from klrl.control.evaluation import evaluate
    from klrl.control.kernel_policy import KernelPolicy
    from klrl.control.mpc_policy import MPCPolicy
    from klrl.control.tracking import Tracking
    from klrl.gp import GP, OnlineGP, fit_kernel
    from klrl.lifelong.learner import LifelongDyna, LifelongPG
    from klrl.lifelong.models.policy_set import PolicySet
    from klrl.lifelong.skills import SkillSet
    from klrl.models.dynamics_model import DynamicsModel
    from klrl.models.identification.identify import identify
    from klrl.pruning import komp
    from klrl.selection.likelihood import predictive_likelihood
    from klrl.selection.priors import KernelFamily
    from klrl.selection.rkrl import RKRL
    from klrl.selection.sampler import smc
    from klrl.sparse_coding import lasso, lasso_gram, lasso_path
    from klrl.storage import FormatError, load

__all__ = [
    "GP",
    "GPMPC",
    "GPSARSA",
    "RBF",
    "RKRL",
    "Constant",
    "CustomKernel",
    "Delta",
    "DynamicsModel",
    "EnvError",
    "FormatError",
    "GPDyna",
    "GPFittedQ",
    "Kernel",
    "KernelFamily",
    "KernelPG",
    "KernelPolicy",
    "LifelongDyna",
    "LifelongPG",
    "Linear",
    "MPCPolicy",
    "Matern",
    "OnlineGP",
    "Periodic",
    "PolicySet",
    "Polynomial",
    "RationalQuadratic",
    "SkillSet",
    "TensorBoard",
    "Tracking",
    "__version__",
    "build_info",
    "evaluate",
    "fit_kernel",
    "identify",
    "komp",
    "lasso",
    "lasso_gram",
    "lasso_path",
    "load",
    "predictive_likelihood",
    "set_num_threads",
    "smc",
]

# These are imported on first use, so that `import klrl` costs little more than NumPy.
_LAZY_MODULES = {
    "DynamicsModel": "models.dynamics_model",
    "FormatError": "storage",
    "GP": "gp",
    "GPDyna": "agents.dyna.agent",
    "GPFittedQ": "agents.q_iteration.agent",
    "GPMPC": "agents.mpc.agent",
    "GPSARSA": "agents.sarsa.agent",
    "KernelFamily": "selection.priors",
    "KernelPG": "agents.actor_critic.agent",
    "KernelPolicy": "control.kernel_policy",
    "LifelongDyna": "lifelong.learner",
    "LifelongPG": "lifelong.learner",
    "MPCPolicy": "control.mpc_policy",
    "OnlineGP": "gp",
    "PolicySet": "lifelong.models.policy_set",
    "RKRL": "selection.rkrl",
    "SkillSet": "lifelong.skills",
    "TensorBoard": "agents.tensorboard",
    "Tracking": "control.tracking",
    "evaluate": "control.evaluation",
    "fit_kernel": "gp",
    "identify": "models.identification.identify",
    "komp": "pruning",
    "lasso": "sparse_coding",
    "lasso_gram": "sparse_coding",
    "lasso_path": "sparse_coding",
    "load": "storage",
    "predictive_likelihood": "selection.likelihood",
    "smc": "selection.sampler",
}

sys.meta_path.append(_MovedModuleFinder())

# A file may name a class that has not been imported yet.
_KINDS_OF_DYNAMICS = {
    "DynaModel": "models.dynamics",
    "Identified": "models.identification.identified",
}
for _name, _module in (_LAZY_MODULES | _KINDS_OF_DYNAMICS).items():
    _register_lazy_class(_name, partial(import_module, f"klrl.{_module}"))

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'klrl' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"klrl.{_LAZY_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
