from collections.abc import Sequence

from klrl._checks import Array

from .envs import Environment, Spaces
from .gp import OnlineGP
from .kernels import Kernel

capi_table: object

def address_of(native: Kernel | OnlineGP, /) -> int: ...
def open_capsule(capsule: object, /) -> tuple[int, str | None]: ...

class CallbackEnvironment(Environment):
    def __init__(
        self,
        addresses: Sequence[int],
        owner: object,
        spaces: Spaces,
        parameters: Array,
        state_size: int,
        random_size: int,
    ) -> None: ...
