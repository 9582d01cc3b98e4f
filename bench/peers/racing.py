"""Steps and seconds until a learner's deterministic policy first reaches a target return."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import klrl

TARGETS = {  # Gymnasium's reward thresholds; the pendulum has none
    "CartPole-v1": 475,
    "MountainCar-v0": -110,
    "Acrobot-v1": -100,
    "Pendulum-v1": -175,
    "MountainCarContinuous-v0": 90,
}
SCORING_SEED = 0

Result = dict[str, Any]


class Race:
    """One training run's clock, which stands still while the policy is scored.

    `schedule(steps)` gives the step of the check that follows one at `steps`.
    """

    def __init__(self, env_id: str, episodes: int, schedule: Callable[[int], float]) -> None:
        self.env, self.target, self.episodes = gymnasium.make(env_id), TARGETS[env_id], episodes
        self.schedule, self.next_check = schedule, schedule(0)
        self.result: Result = {"seconds": 0.0, "reached": False}
        self.resumed = time.perf_counter()

    def goes_on(self, policy: Any, steps: int) -> bool:
        if steps >= self.next_check:
            self.score(policy, steps)
        return not self.result["reached"]

    def score(self, policy: Any, steps: int) -> None:
        self.result["seconds"] += time.perf_counter() - self.resumed
        mean = klrl.evaluate(policy, self.env, self.episodes, rng=SCORING_SEED).mean
        self.result |= {"steps": steps, "return": mean, "reached": mean >= self.target}
        self.next_check = self.schedule(steps)
        self.resumed = time.perf_counter()

    def finish(self, policy: Any, steps: int) -> Result:
        if not self.result["reached"]:
            self.score(policy, steps)
        return self.result

    def run(self, agent: Any, budget: int) -> Result:
        """Trains one of klrl's agents."""
        agent.learn(budget, lambda agent: self.goes_on(agent, agent.num_timesteps))
        return self.finish(agent, agent.num_timesteps)


def median(runs: list[Result], entry: str) -> tuple[float, bool]:
    """The median run's figure, and whether that run reached the target. Misses rank last."""
    ranked = sorted(runs, key=lambda run: (not run["reached"], run[entry]))
    middle = ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1]
    return float(np.mean([run[entry] for run in middle])), all(run["reached"] for run in middle)
