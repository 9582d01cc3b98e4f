"""Measures learners on a stream of tasks: how soon each is solved, and whether it stays solved."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from klrl import _core, storage
from klrl._seeds import TaskStream, derive_seed
from klrl._state import encode
from klrl.agents.actor_critic.agent import KernelPG
from klrl.agents.base import Callback
from klrl.agents.dyna.agent import GPDyna
from klrl.control.evaluation import evaluate
from klrl.control.policy import Policy
from klrl.envs.adapter import Env
from klrl.envs.families import TaskFamily
from klrl.kernels import Polynomial
from klrl.lifelong.learner import LifelongPG
from klrl.lifelong.models.task import size_of
from klrl.lifelong.skills import RESIDUAL_RIDGE, action_tolerance
from klrl.parts.task_names import TaskName, unused_name
from klrl.studies.first_episode import FirstEpisode

MARGIN = 0.1  # A policy counts as good if its return is within this share of the reference.

_CURVE_SHARES = (0.01, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0)
_CHECK_GROWTH = 1.04  # A policy is evaluated whenever its steps have grown by this factor.
_REFERENCE_BUDGETS = 3

# Its keys are "steps_to_good" (infinite if that never happens), "budget" and "curve". With GPDyna,
# "first_episode" has that episode's rewards, and "trained" the last policy's from the same start.
Trace = dict[str, Any]

# With one frozen atom and next to no tolerance, a residual is the task's whole policy.
_WHOLE: dict[str, Any] = {"n_atoms": 1, "update": "frozen", "residual_tolerance": 1e-6}

LEARNERS: dict[str, Callable[[int], LifelongPG]] = {
    "library": lambda seed: LifelongPG(rng=seed),
    "fine-tuning": lambda seed: LifelongPG(**_WHOLE, start="latest", rng=seed),
    "stored policies": lambda seed: LifelongPG(**_WHOLE, rng=seed),
    "PG-ELLA": lambda seed: LifelongPG(kernel=Polynomial(1), residual_tolerance=None, rng=seed),
}


@dataclass(frozen=True)
class Protocol:
    """A task is named by its seed, which fixes its parameters and its evaluation episodes."""

    family: TaskFamily
    steps: int
    episodes: int
    agent: type[KernelPG | GPDyna] = KernelPG  # It learns each task from scratch.

    @property
    def curve_steps(self) -> list[int]:
        return [math.ceil(share * self.steps) for share in _CURVE_SHARES]

    def params(self, task: int) -> dict[str, Any]:
        return self.family.draw(derive_seed(task, TaskStream.PARAMETERS))

    def env(self, task: int) -> Env:
        return self.family.make(self.params(task))

    def judge(self, task: int) -> Callable[[Policy], float]:
        env, seed = self.env(task), derive_seed(task, TaskStream.EVALUATION)
        return lambda policy: evaluate(policy, env, self.episodes, rng=seed).mean

    def scratch(self, task: int) -> Trace:
        """The trace of learning from scratch. KernelPG's "reference" is the return of a separate
        run that is three times as long. GPDyna is slower, so its reference is its own last return.
        """
        env = self._training_env(task)
        agent = self.agent(env, rng=derive_seed(task, TaskStream.SCRATCH))
        if self.agent is GPDyna:
            policies: list[tuple[Policy, int]] = []
            agent.learn(self.steps, lambda _: policies.append((agent.policy, agent.num_timesteps)))
            reference = self.judge(task)(agent)
            trace, watch = self._watch(task, reference, partial(next, iter(policies)))
            for each in policies:
                watch(each)
            return trace | {"reference": reference} | self._episodes(task, env, agent.policy)
        long_run = KernelPG(self.env(task), rng=derive_seed(task, TaskStream.REFERENCE))
        reference = self.judge(task)(long_run.learn(_REFERENCE_BUDGETS * self.steps))
        trace, watch = self._watch(task, reference, lambda: (agent, agent.num_timesteps))
        agent.learn(self.steps, watch)
        return trace | {"reference": reference}

    def learn(
        self, learner: LifelongPG, task: int, name: TaskName, reference: float, steps: int = 0
    ) -> Trace:
        """The trace of learning with a library. Its curve ends with the policy that is stored.

        If `steps` is fewer than the protocol's, the rest of the curve repeats that last return.
        """
        before, env = learner.num_timesteps, self._training_env(task)
        trace, watch = self._watch(
            task, reference, lambda: (learner.policy(name), learner.num_timesteps - before)
        )
        learner.learn(env, steps or self.steps, name, callback=watch)
        curve, last = (
            trace["curve"][: len(_CURVE_SHARES) - 1],
            self.judge(task)(learner.policy(name)),
        )
        trace["curve"] = curve + [last] * (len(_CURVE_SHARES) - len(curve))
        return trace | self._episodes(task, env, learner.policy(name))

    def recorded(self, task: int) -> FirstEpisode:
        return FirstEpisode(self.env(task), derive_seed(task, TaskStream.FIRST_EPISODE))

    def _training_env(self, task: int) -> Env:
        """KernelPG runs a native environment in C++, which a wrapper would prevent."""
        return self.recorded(task) if self.agent is GPDyna else self.env(task)

    def _episodes(self, task: int, env: Env, trained: Policy) -> Trace:
        if not isinstance(env, FirstEpisode):
            return {}
        evaluate(trained, again := self.recorded(task), 1, rng=0)
        return {"first_episode": env.rewards, "trained": again.rewards}

    def _watch(
        self, task: int, reference: float, present: Callable[[], tuple[Policy, int]]
    ) -> tuple[Trace, Callback]:
        trace: Trace = {"steps_to_good": math.inf, "budget": self.steps, "curve": []}
        judge, checked_at = self.judge(task), 0

        def watch(_: object) -> None:
            nonlocal checked_at
            policy, steps = present()
            marks = sum(mark <= steps for mark in self.curve_steps) - len(trace["curve"])
            waiting = trace["steps_to_good"] == math.inf
            if not marks and not (waiting and steps >= _CHECK_GROWTH * checked_at):
                return
            achieved, checked_at = judge(policy), steps
            trace["curve"] += [achieved] * marks
            if waiting and is_within_margin(achieved, reference):
                trace["steps_to_good"] = steps

        return trace, watch


def is_within_margin(achieved: Any, standard: Any) -> Any:
    return achieved >= standard - MARGIN * abs(standard)


def follow_stream(
    protocol: Protocol,
    learner: LifelongPG,
    tasks: Sequence[int],
    references: Sequence[float],
    checkpoint: Path | None,
    report: Callable[[int], None],
    measure: Callable[[LifelongPG], Trace],
) -> tuple[LifelongPG, list[Trace]]:
    """Learn the tasks in turn, resuming from `checkpoint` if that exists.

    After each task, `measure` gives further entries for its trace.
    """
    traces: list[Trace] = []
    if checkpoint and checkpoint.exists():
        learner, traces = storage.read(checkpoint)
    for task, reference in list(zip(tasks, references, strict=True))[len(traces) :]:
        name = unused_name(learner.tasks)
        trace = protocol.learn(learner, task, name, reference)
        traces.append(trace | {"name": name} | measure(learner))
        if checkpoint:
            storage.write(checkpoint, (learner, traces))
        report(len(traces))
    return learner, traces


def retention(
    protocol: Protocol, learner: LifelongPG, tasks: Sequence[int], on_arrival: Sequence[float]
) -> dict[str, Any]:
    """The returns of the learner's latest `tasks` on arrival and now."""
    skills, names = learner.export(), learner.tasks[-len(tasks) :]
    judged = [protocol.judge(t)(skills.policy(name)) for t, name in zip(tasks, names, strict=True)]
    return {"on_arrival": list(on_arrival), "at_end": judged}


def stored_size(learner: LifelongPG) -> int:
    """Bytes of the latest task's own model and policy, which is what storing it would take."""
    state = learner.latest_agent.learner.state
    model = state.model
    parts = [model.change, model.reward, model.termination, model.terminal_reward] if model else []
    return sum(map(size_of, [state.policy, *(f for part in parts if part for f in part.functions)]))


def sizes(learner: LifelongPG) -> dict[str, int]:
    """The bytes in a library of policies, and in its tasks' own policies, whole and pruned."""
    skills, whole, pruned = learner.export(), 0, 0
    for task in learner.library.tasks.values():
        whole += task.summary.dictionary.points.nbytes + task.summary.policy_weights.nbytes
        tolerance = action_tolerance(task, learner.settings.residual_tolerance or 1e-6)
        alone = _core.prune_policy(task.summary, RESIDUAL_RIDGE, tolerance)
        pruned += alone.points.nbytes + alone.coefficients.nbytes
    return {
        "tasks": len(skills.tasks),
        "acting": skills.nbytes,
        "residuals": sum(s.points.nbytes + s.coefficients.nbytes for s in skills.skills.values()),
        "whole": whole,
        "pruned": pruned,
        "state": _array_bytes(encode(learner)),
    }


def _array_bytes(tree: Any) -> int:
    if isinstance(tree, dict | list):
        return sum(map(_array_bytes, tree.values() if isinstance(tree, dict) else tree))
    return tree.nbytes if isinstance(tree, np.ndarray) else 0
