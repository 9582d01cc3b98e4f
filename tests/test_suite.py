"""The scripts in bench/learning that score and ablate the agents."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest

import ablation
import comparison
import klrl
import suite
from problems import GROUPS

pytestmark = pytest.mark.portable

HOVERCRAFT = "klrl/Hovercraft-v0"


def run(script, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["script", HOVERCRAFT, "--seeds", "2", "--json", *arguments])
    script.main()
    return json.loads(capsys.readouterr().out)


def test_the_suite_scores_any_agent_and_resumes(tmp_path, monkeypatch, capsys):
    options = ["--out", str(tmp_path), "--steps", "3000", "--agent", "klrl:KernelPG"]
    first = run(suite, monkeypatch, capsys, *options, "--set", "max_size=30")
    (problem,) = suite.named_problems([HOVERCRAFT])
    agent = klrl.KernelPG(problem.make(), max_size=30, rng=1).learn(3000)
    expected = klrl.evaluate(agent, problem.make(), problem.episodes, rng=1).mean
    assert first["rows"][0]["runs"][1]["curve"] == [expected]
    assert 0 < first["interquartile_mean"]["value"] < 1.2

    monkeypatch.setattr(klrl.KernelPG, "learn", None)
    assert run(suite, monkeypatch, capsys, *options, "--set", "max_size=30") == first


@pytest.mark.slow
def test_the_comparison_draws_both_agents(tmp_path, monkeypatch, capsys):
    (problem,) = suite.named_problems([HOVERCRAFT])
    monkeypatch.setattr(comparison, "named_problems", lambda _: [replace(problem, steps=250)])
    figure = tmp_path / "curves.png"
    data = run(comparison, monkeypatch, capsys, "--out", str(tmp_path), "--figure", str(figure))
    assert [len(runs[problem.name][1]["curve"]) for runs in data.values()] == [5, 5]
    assert figure.read_bytes().startswith(b"\x89PNG")


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    assert suite.interquartile_mean(np.array([[-99, 1, 2, 3], [4, 0, 5, 99]])) == 2.5


def test_every_ablation_is_a_setting_and_every_problem_has_its_own_row():
    for agent, rules in ablation.RULES.items():
        assert all(agent.Settings(**options) != agent.Settings() for options in rules.values())
    assert ablation.HARD_CASES.keys() <= {rule for each in ablation.RULES.values() for rule in each}
    problems = [problem for group in GROUPS.values() for problem in group]
    assert len({(problem.name, problem.steps) for problem in problems}) == len(problems)
