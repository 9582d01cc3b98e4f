import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import klrl
from klrl.cli.app import main
from klrl.envs.families import FAMILIES
from klrl.studies import lifelong, policy_transfer, transfer
from klrl.studies.first_episode import FirstEpisode
from klrl.studies.model_tables import model_tables
from klrl.studies.runs import Run
from klrl.studies.streams import Protocol
from klrl.studies.transfer_tables import summarise

pytestmark = pytest.mark.portable


@pytest.mark.slow
def test_the_quick_lifelong_study_meets_its_targets(tmp_path, capsys):
    assert main(["reproduce", "lifelong", "--quick", "--jobs", "1", "--out", str(tmp_path)]) == 0
    assert "kLL, closed form" in capsys.readouterr().out
    results = json.loads((tmp_path / "results.json").read_text())
    for method in ("kSTL", "kLL, closed form", "kLL, SGD"):
        assert results["optimum"] > results["table_2"][method]["value"] > -0.157
    assert results["table_2"]["pSTL"]["value"] > -0.17
    at_three = {name: by_k["3"]["value"] for name, by_k in results["reward_by_atoms"].items()}
    assert at_three["closed form"] > -0.165 > at_three["frozen, random"]
    written = {path.name for path in tmp_path.iterdir()}
    assert written >= {"figure-2.png", "figure-3.png", "reward-by-atoms.png"}


@pytest.mark.slow
def test_tuning_picks_the_best_settings_and_counts_its_steps(monkeypatch):
    for name, value in [
        ("STEPS", 10_000),
        ("SGD_PASSES", 2),
        ("ATOM_COUNTS", (3, 10)),
        ("_TUNING_TASKS", 6),  # enough that the others span the one left out
        ("_BANDWIDTHS", (0.05, 10.0)),
        ("_PENALTIES", [{"sparsity": mu, "regularization": 1e-7} for mu in (1e3, 1e-5)]),
    ]:
        monkeypatch.setattr(lifelong, name, value)
    tuning = lifelong.reproduce(Run(quick=True), tune=True).data["settings"]["tuning"]
    assert (tuning["bandwidth"], tuning["steps"]) == (10.0, 4 * 6 * 10_000)
    assert tuning["penalties"]["k"]["closed-form"]["sparsity"] == 1e-5


def test_the_policy_transfer_study_reports_every_method(monkeypatch, tmp_path):
    small = replace(
        policy_transfer.QUICK, earlier=3, new=2, new_for_baselines=1, stream=4, steps=2000
    )
    monkeypatch.setattr(policy_transfer, "QUICK", small)
    report = policy_transfer.reproduce(Run(quick=True))
    report.write(tmp_path)
    rows = {row["method"]: row for row in report.data["summary"]}
    assert list(rows) == ["scratch", "library", "fine-tuning", "stored policies", "PG-ELLA"]
    assert (rows["library"]["new_tasks"], rows["library"]["kept_tasks"]) == (2, 4)
    assert rows["stored policies"]["forgotten"].value == 0
    assert {path.stem for path in tmp_path.glob("*.png")} == {"curves", "atoms", "codes"}


def test_a_trace_records_when_the_policy_first_comes_within_the_margin():
    protocol = Protocol(FAMILIES["physics"], steps=12_000, episodes=10)
    trace = protocol.scratch(3)
    good = np.array(trace["curve"]) >= 1.1 * trace["reference"]
    assert not good[0]
    assert 600 < trace["steps_to_good"] <= np.array(protocol.curve_steps)[good][0] + 200


def test_summaries_cap_tasks_that_never_arrive_and_pair_with_scratch():
    def traces(steps, returns):
        return [{"steps_to_good": s, "curve": [r]} for s, r in zip(steps, returns, strict=True)]

    library = {
        "traces": traces([10, 20, np.inf], [-1, -2, -3]),
        "on_arrival": [-100, -100],
        "at_end": [-109, -111],
        "sizes": [{"tasks": 2}],
    }
    scratch = {"traces": traces([50, 60, 70, 1], [-2, -3, -4, 0])}
    row = summarise({"family": {"scratch": scratch, "library": library}}, 90)[1]
    assert (row["times_fewer"], row["mean_steps"].value, row["gain"].value) == (3, 40, 1)
    assert (row["never"].value, row["forgotten"].value) == (pytest.approx(1 / 3), 0.5)


@pytest.mark.slow
def test_the_transfer_study_compares_a_library_with_its_controls(monkeypatch, tmp_path):
    small = replace(transfer.QUICK, earlier=2, first_steps=400, new_steps=200, scratch_steps=400)
    monkeypatch.setattr(transfer, "QUICK", small)
    report = transfer.reproduce(Run(quick=True, checkpoints=tmp_path))
    methods = report.data["tasks"]["any goal"]
    assert [len(each["traces"]) for each in methods.values()] == [1, 1, 1]
    assert methods["scratch"]["traces"][0]["steps_to_good"] <= 400
    assert report.tables[0].columns[:4] == ["Family", "Scratch", "Nearest", "Library"]
    assert transfer.reproduce(Run(quick=True, checkpoints=tmp_path)).tables == report.tables
    report.write(tmp_path)
    figures = {path.stem for path in tmp_path.glob("*.png")}
    assert figures == {"first-episode", "curves", "codes", "policies"}


def test_every_learner_meets_the_same_first_episode():
    recorded = [FirstEpisode(gymnasium.make("Pendulum-v1"), 7) for _ in range(2)]
    means = [
        klrl.evaluate(lambda _: [0.5], env, n, rng=n).mean for n, env in enumerate(recorded, 1)
    ]
    assert recorded[0].rewards == recorded[1].rewards and len(recorded[1].rewards) == 200
    assert means[0] == pytest.approx(sum(recorded[0].rewards)) != means[1]


def test_a_lucky_library_is_no_win_and_more_families_widen_the_intervals():
    def family(gains):
        def traces(returns):
            common = {"trained": [-10], "steps_to_good": 1, "budget": 1, "curve": [0]}
            return {"traces": [common | {"first_episode": [each]} for each in returns.ravel()]}

        old = {"on_arrival": [1] * 4, "at_end": [1] * 4, "sizes": [{"library": 1, "stored": 1}] * 4}
        control = traces(np.full(gains.shape, -20))
        return {"scratch": control, "nearest": control, "library": traces(gains - 20) | old}

    steady = np.random.default_rng(0).normal(2, 1, (4, 10))
    lucky = steady - 2.5 + [[10], [0], [0], [0]]
    rows = model_tables({"steady": family(steady), "lucky": family(lucky)})[1].rows
    assert [row[2] for row in rows] == ["library", "ties", "library"]
    alone = model_tables({"steady": family(steady)})[1].rows[0][1]
    assert alone.split()[0] == rows[0][1].split()[0] and alone != rows[0][1]
