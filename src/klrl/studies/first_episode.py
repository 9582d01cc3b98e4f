"""Records a task's first episode, so that several learners and policies can be compared on it."""

from typing import Any, SupportsFloat

import gymnasium

from klrl.envs.adapter import Env


class FirstEpisode(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Its first episode is reset with `seed`, whoever runs it, and `rewards` are that episode's."""

    def __init__(self, env: Env, seed: int) -> None:
        super().__init__(env)
        self.rewards: list[float] = []
        self._seed, self._resets = seed, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._resets += 1
        return self.env.reset(seed=self._seed if self._resets == 1 else seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        outcome = self.env.step(action)
        if self._resets == 1:
            self.rewards.append(float(outcome[1]))
        return outcome
