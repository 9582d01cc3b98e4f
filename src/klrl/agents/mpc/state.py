"""The result of one of GPMPC's updates."""

from dataclasses import dataclass, field

from klrl._state import Stateful, entries
from klrl.agents.mpc.plant import Penalties
from klrl.control.mpc import MPC
from klrl.models.identification.identified import Identified
from klrl.models.trace import Trace


@dataclass(frozen=True)
class MPCState(Stateful, saved_as="MPCState"):
    """It never changes, so one thread can act while another learns."""

    _saved = entries(
        "law", "identified", "trace", "penalties", "updated_at", "searched_at", "changed_at"
    )

    law: MPC | None = None
    identified: Identified | None = None
    trace: Trace | None = None  # These are the steps that the model was fitted to.
    penalties: Penalties = field(default_factory=Penalties)
    updated_at: int = 0  # This is the number of steps at the last update.
    searched_at: int = 0  # This is that number when the plant was last identified.
    changed_at: int = 0  # Steps before this one were of a plant that has since changed.
