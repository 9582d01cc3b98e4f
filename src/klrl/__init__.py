"""Fast kernel primitives, and the reinforcement learners built on them."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from klrl._core import EnvError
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
    from klrl.agents.evaluation import evaluate
    from klrl.agents.fitted_q import GPFittedQ
    from klrl.agents.gp_dyna import GPDyna
    from klrl.agents.gp_sarsa import GPSARSA
    from klrl.agents.kernel_pg import KernelPG
    from klrl.agents.policy import KernelPolicy
    from klrl.agents.tensorboard import TensorBoard
    from klrl.fitting import fit_kernel
    from klrl.gp import OnlineGP
    from klrl.lifelong.learner import LifelongPG
    from klrl.lifelong.models.learner import LifelongDyna, PolicySet
    from klrl.lifelong.skills import SkillSet
    from klrl.pruning import komp
    from klrl.selection.likelihood import predictive_likelihood
    from klrl.selection.priors import KernelFamily
    from klrl.selection.rkrl import RKRL
    from klrl.selection.sampler import smc
    from klrl.sparse_coding import lasso, lasso_gram, lasso_path
    from klrl.storage import FormatError, load

__all__ = [
    "GPSARSA",
    "RBF",
    "RKRL",
    "Constant",
    "CustomKernel",
    "Delta",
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
    "Matern",
    "OnlineGP",
    "Periodic",
    "PolicySet",
    "Polynomial",
    "RationalQuadratic",
    "SkillSet",
    "TensorBoard",
    "__version__",
    "build_info",
    "evaluate",
    "fit_kernel",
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
    "FormatError": "storage",
    "GPDyna": "agents.gp_dyna",
    "GPFittedQ": "agents.fitted_q",
    "GPSARSA": "agents.gp_sarsa",
    "KernelFamily": "selection.priors",
    "KernelPG": "agents.kernel_pg",
    "KernelPolicy": "agents.policy",
    "LifelongDyna": "lifelong.models.learner",
    "LifelongPG": "lifelong.learner",
    "OnlineGP": "gp",
    "PolicySet": "lifelong.models.learner",
    "RKRL": "selection.rkrl",
    "SkillSet": "lifelong.skills",
    "TensorBoard": "agents.tensorboard",
    "evaluate": "agents.evaluation",
    "fit_kernel": "fitting",
    "komp": "pruning",
    "lasso": "sparse_coding",
    "lasso_gram": "sparse_coding",
    "lasso_path": "sparse_coding",
    "load": "storage",
    "predictive_likelihood": "selection.likelihood",
    "smc": "selection.sampler",
}

# A file may name a class that has not been imported yet.
for _name, _module in _LAZY_MODULES.items():
    _register_lazy_class(_name, partial(import_module, f"klrl.{_module}"))

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'klrl' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"klrl.{_LAZY_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
