"""The legal actions that observations show."""

import numpy as np

from klrl._checks import Array
from klrl.envs.adapter import Interface
from klrl.envs.masks import Flags


def observed_masks(interface: Interface, rows: Array) -> Flags | None:
    """The legal actions (n × actions) that observations show, if they have an entry for that."""
    if interface.actions.count and (masks := interface.observations.masks_in(rows)):
        layout = interface.actions.mask_layout
        return layout.stack(map(layout.read_observed, masks))
    return None


def legal_in(interface: Interface, rows: Array) -> Flags:
    """The legal actions that observations show; all, if they have no entry for that."""
    masks = observed_masks(interface, rows)
    return np.ones((len(rows), interface.actions.count), bool) if masks is None else masks
