"""An agent's hold on its environment, which lets a long episode go on after a pause."""

from typing import Any

from klrl.envs.adapter import Env, Interface
from klrl.envs.layers import layers_of

# A learner sees an episode in segments of at most this many steps, and can stop between them.
SEGMENT_STEPS = 1000


class Connection:
    def __init__(self, interface: Interface, env: Env) -> None:
        self.env = env
        self.environment = interface.connect(env)
        self.environment.set_segment_limit(SEGMENT_STEPS)
        self._left_at: list[Any] = []

    def leave(self) -> None:
        """Before other code runs, which may use `env` too."""
        if self.environment.paused:
            self._left_at = self._position()

    def resume(self) -> None:
        """Gives up a paused episode if `env` has been reset or stepped since it was left."""
        if self.environment.paused and self._position() != self._left_at:
            self.environment.abandon()

    def _position(self) -> list[Any]:
        """What a reset or a step moves: the generator, and the counters of env and its wrappers."""
        if self.environment.runs_in_parallel:  # the core has its own copy
            return []
        generator = self.env.unwrapped._np_random
        counters = [
            value
            for layer in layers_of(self.env)
            for value in vars(layer).values()
            if type(value) is int
        ]
        return [generator and generator.bit_generator.state, *counters]
