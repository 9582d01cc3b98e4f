from klrl._checks import Array

from .parts import Buffer

def lstd_rows(
    batch: Buffer, features: Array, rewards: Array, gamma: float, trace_decay: float, anchor: float
) -> tuple[Array, Array, Array]: ...
def depends_on_state(batch: Buffer, low: Array, high: Array) -> bool: ...
