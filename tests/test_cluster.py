"""Workers, on one machine and on a Dask cluster of processes on loopback, change no result."""

import json
import os
import signal
from pathlib import Path

import joblib
import pytest
from distributed import Client, LocalCluster

import klrl
from helpers import assert_same_state
from klrl.cli.app import main
from klrl.studies.runs import Run

pytestmark = pytest.mark.portable


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as started:
        yield started


def select(n_jobs, callback=None):
    agent = klrl.RKRL("klrl.envs:klrl/MountainCar-v0", inherit=True, n_jobs=n_jobs, rng=0)
    return agent.learn(60_000, callback)


def assert_same_agent(first, second):
    first.n_jobs = second.n_jobs
    assert_same_state(first, second)


def test_particles_on_a_cluster_that_loses_a_worker(cluster):
    with Client(cluster) as client, joblib.parallel_config(backend="dask"):
        victims = [*client.run(os.getpid).values()][:1]

        def kill_midway(agent):
            if victims and agent.num_timesteps > 20_000:
                os.kill(victims.pop(), signal.SIGKILL)

        distributed = select(-1, kill_midway)
    assert victims == []
    assert_same_agent(distributed, select(1))


def test_seeds_on_a_cluster_whose_worker_dies_inside_a_job(cluster, tmp_path):
    def train(seed, fuse):
        agent = klrl.KernelPG("klrl.envs:klrl/Pendulum-v0", rng=seed).learn(1000)
        if seed == 2 and Path(fuse).exists():
            Path(fuse).unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return agent.learn(1000)

    fuse = tmp_path / "fuse"
    jobs = [(seed, str(fuse)) for seed in range(6)]
    serial = Run(n_jobs=1).map("seeds", train, jobs)
    fuse.touch()
    with Client(cluster) as client, joblib.parallel_config(backend="dask"):
        client.wait_for_workers(2)  # with one thread, joblib would run the jobs in this process
        distributed = Run(n_jobs=-1).map("seeds", train, jobs)
    assert not fuse.exists()
    assert_same_state(distributed, serial)


@pytest.mark.parametrize("agent", ["rkrl", "rkrl-fitted-q"])
def test_train_sends_its_particles_even_to_a_cluster_of_one_thread(agent, tmp_path):
    steps = "8000" if agent == "rkrl" else "3000"
    command = ["train", "CartPole-v1", "--agent", agent, "--steps", steps, "--episodes", "1"]
    command += ["--agent-arg", "n_particles=3", "--agent-arg", "max_size=20", "--out"]
    options = {"threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with LocalCluster(n_workers=1, host="127.0.0.1", protocol="tcp://", **options) as small:
        assert main([*command, str(tmp_path / "a"), "--scheduler", small.scheduler_address]) == 0
        assert small.workers[0].state.executed_count > 0
    assert main([*command, str(tmp_path / "b")]) == 0
    assert_same_state(*(klrl.load(tmp_path / name / "model.klrl") for name in "ab"))


@pytest.mark.slow
def test_the_command_gives_the_same_results_serially_in_processes_and_on_dask(
    cluster, capsys, tmp_path
):
    command = ["lifelong", "klrl/Pendulum-v0", "--vary", "g=7:13", "--tasks", "2", "--steps", "200"]
    ways = [["--jobs", "1"], ["--jobs", "2"], ["--scheduler", cluster.scheduler_address]]
    outputs = []
    for number, way in enumerate(ways):
        assert main([*command, *way, "--json", "--out", str(tmp_path / str(number))]) == 0
        outputs.append(json.loads(capsys.readouterr().out))
    assert outputs[0] == outputs[1] == outputs[2]
