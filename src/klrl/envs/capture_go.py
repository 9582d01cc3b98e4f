"""5 × 5 Capture Go."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from klrl import _core
from klrl._checks import Array, as_array, as_choice
from klrl.envs.native import NativeEnv


class CaptureGoEnv(NativeEnv):
    """The first side to capture wins. The reward is 1 for a win, and −1 for a loss or illegal move.

    The observation is the board row by row: 1 for the agent's stones and −1 for the opponent's.
    Actions 0 to 24 place a stone, and 25 passes. The "random" `opponent` plays any legal point.
    The "tactical" one first captures if it can, and else escapes atari if it can.
    """

    def __init__(
        self,
        *,
        opponent: str = "random",
        render_mode: None = None,
    ) -> None:
        params = {"opponent": as_choice(opponent, "opponent", ("random", "tactical"))}
        board = Box(-1, 1, (25,), np.float32)
        super().__init__(_core.CaptureGo(opponent == "tactical"), board, params, render_mode)

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions are legal now."""
        return self.native.legal_actions()

    def afterstates(self, observation: ArrayLike) -> tuple[Array, NDArray[np.bool_]]:
        """The board after each action and before the reply, and which actions are legal."""
        return self.native.afterstates(as_array(observation, "observation").reshape(-1))

    def _info(self) -> dict[str, Any]:
        # `Discrete.sample` needs a mask of type int8.
        return {"action_mask": self.action_masks().astype(np.int8)}
