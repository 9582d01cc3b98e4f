"""Switches off each rule of the agents in turn, and shows what it was worth.

python bench/learning/ablation.py classic --seeds 10
python bench/learning/ablation.py hard-cases --seeds 40
python bench/learning/ablation.py smooth --rule "learned metric"
python bench/learning/ablation.py smooth contacts --agent GPDyna --most-steps 10000

The runs are those of suite.py, and are kept in the same folder. With hard-cases, each rule that
adds little over the whole suite is run on the kind of problem that it exists for.
"""

from dataclasses import replace

import numpy as np

import klrl
from klrl.cli.defaults import model_free_agent
from klrl.cli.output import Output, show
from klrl.studies.report import Table
from problems import Problem
from suite import argument_parser, final_scores, named_problems, over_seeds, run_suite

NEVER = 10**9  # a threshold that is never reached
RULES = {
    klrl.GPDyna: {
        "imagined paths": {"model_tolerance": 0},
        "rejoining the replay": {"model_tolerance": NEVER, "residual_reach": 1 / NEVER},
        "value gradients": {"slope_decay": 0},
        "policy's learned metric": {"policy_metric_floor": NEVER},
        "novelty bonus": {"bonus": 0},
        "planner": {"planner_horizon": 0},
        "crossovers": {"crossover_share": 0},
        "early updates": {"first_update": 250},
    },
    klrl.KernelPG: {
        "horizon from the time limit": {"gamma": 0.99},
        "anchor at time limits": {"anchor": 0},
        "bound on the greatest move": {"greatest_move": NEVER},
        "floor under σ": {"noise_floor": 0},
        "fast cut of wide σ": {"wide_noise_rate": 0},
        "entropy bonus": {"entropy_bonus": 0},
        "search for sparse rewards": {"search_cycle": 1},
        "trend kernel": {"trend_length": 1},
        "refusing a poor refit": {"refit_tolerance": NEVER},
    },
    klrl.GPFittedQ: {
        "learned metric": {"relevance_power": 0},
        "distant one-hot states": {"label_gap": 1},
        "optimistic explorer": {"optimism": 0},
        "pessimistic policy": {"pessimism": 0},
        "traces": {"trace_decay": 0},
        "wider action gaps": {"gap_widening": 0},
        "evaluating the policy": {"check_share": 0},
    },
}

HOVERCRAFT, LAKE, CLIFF = named_problems(["Hovercraft-v0", "FrozenLake-v1", "CliffWalking-v1"])
CAR = Problem("MountainCar-v0", 10_000, -102)
# Each rule has a problem, and options that the agent gets both with and without the rule.
HARD_CASES = {
    "anchor at time limits": (Problem("problems:Puck-v0", 15_000, -2.5, 20, (("size", 6),)), {}),
    "refusing a poor refit": (HOVERCRAFT, {"max_size": 12}),
    "learned metric": (Problem("distractors:DistractedCartPole-v0", 5000, 500, 20), {}),
    "distant one-hot states": (LAKE, {}),
    "pessimistic policy": (CLIFF, {}),
    "traces": (CAR, {}),
    "wider action gaps": (replace(CAR, steps=3000), {}),
    "evaluating the policy": (CAR, {}),
}


def mean_loss(default, without):
    """Scores are clipped to [0, 1.2], so that one wild row cannot decide."""
    return float(np.mean(default.clip(0, 1.2) - without.clip(0, 1.2)))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--rule", action="append", help="by default, all")
    parser.add_argument("--agent", action="append", help="a class's name; by default, all")
    parser.add_argument("--most-steps", type=int, default=NEVER, help="cuts longer budgets")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    is_hard, rows = arguments.problems == ["hard-cases"], []
    named = [] if is_hard else named_problems(arguments.problems)
    named = [p for p in named if p is next(q for q in named if q.name == p.name)]  # One row each.
    everything = [replace(p, steps=min(p.steps, arguments.most_steps)) for p in named]

    def scores(problems, agent, options):
        name = f"klrl:{agent.__name__}"
        results = run_suite(
            problems, name, options, seeds, folder=arguments.out, jobs=arguments.jobs
        )
        return final_scores(results)

    for agent, rules in RULES.items():
        if agent.__name__ not in (arguments.agent or [agent.__name__]):
            continue
        suited = [p for p in everything if agent in (klrl.GPDyna, model_free_agent(p.make()))]
        for rule, options in rules.items():
            case = HARD_CASES.get(rule) if is_hard else None
            problems, shared = ([case[0]], case[1]) if case else (suited, {})
            if not problems or rule not in (arguments.rule or rules):
                continue
            default, without = (scores(problems, agent, shared | each) for each in ({}, options))
            losses = [*map(mean_loss, default, without)]
            most = f"{problems[np.argmax(losses)].name} {max(losses):+.2f}"
            rows.append(
                [rule, agent.__name__, f"{over_seeds(mean_loss, default, without):+.3f}", most]
            )
    columns = ["Rule", "Agent", "Mean normalised score that it adds", "Most on"]
    table = Table(
        f"Seeds {seeds[0]} to {seeds[-1]}", columns, rows, ["Brackets hold 95% intervals."]
    )
    show(
        Output([table], [dict(zip(columns, row, strict=True)) for row in rows]),
        as_json=arguments.json,
    )


if __name__ == "__main__":
    main()
