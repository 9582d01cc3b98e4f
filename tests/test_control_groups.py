"""Limits are read from files laid out as Linux lays them out."""

from math import inf

import pytest

from klrl import _core

pytestmark = pytest.mark.portable

GROUPS, MOUNTS, TOP = "proc/self/cgroup", "proc/self/mountinfo", "sys/fs/cgroup"
LAYOUTS = {
    "no groups": ({}, inf, inf),
    "docker": (
        {GROUPS: "0::/", f"{TOP}/memory.max": "2000000000", f"{TOP}/cpu.max": "150000 100000"},
        2e9,
        1.5,
    ),
    "systemd, limited above the leaf": (
        {
            GROUPS: "0::/a.slice/my job:1.scope/task",
            f"{TOP}/a.slice/memory.max": "3000000000",
            f"{TOP}/a.slice/cpu.max": "400000 100000",
            f"{TOP}/a.slice/my job:1.scope/memory.max": "5000000000",
            f"{TOP}/a.slice/my job:1.scope/cpu.max": "25000 50000",
            f"{TOP}/a.slice/my job:1.scope/task/memory.max": "max",
            f"{TOP}/a.slice/my job:1.scope/task/cpu.max": "max 100000",
            f"{TOP}/other.slice/memory.max": "1000",
        },
        3e9,
        0.5,
    ),
    "slurm, version 1": (
        {
            GROUPS: "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm\n0::/",
            MOUNTS: f"9 1 0:3 / /{TOP}/cpu,cpuacct rw shared:4 - cgroup cgroup rw,cpu,cpuacct",
            f"{TOP}/memory/memory.limit_in_bytes": "9223372036854771712",
            f"{TOP}/memory/slurm/job_7/memory.limit_in_bytes": "4000000000",
            f"{TOP}/memory/other/memory.limit_in_bytes": "1000",
            f"{TOP}/cpu,cpuacct/cpu.cfs_quota_us": "-1",
            f"{TOP}/cpu,cpuacct/cpu.cfs_period_us": "100000",
            f"{TOP}/cpu,cpuacct/slurm/cpu.cfs_quota_us": "300000",
            f"{TOP}/cpu,cpuacct/slurm/cpu.cfs_period_us": "100000",
        },
        4e9,
        3,
    ),
    "a container that sees the host's names": (
        {
            GROUPS: "4:memory:/docker/abc/inner",
            MOUNTS: "9 1 0:3 /docker/abc /groups ro - cgroup cgroup rw,memory",
            "groups/memory.limit_in_bytes": "2000000000",
            "groups/inner/memory.limit_in_bytes": "1000000000",
        },
        1e9,
        inf,
    ),
}


@pytest.mark.parametrize(("files", "memory", "cpus"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_tightest_limits_are_found(files, memory, cpus, tmp_path):
    allowed = _core.usable_cpus(str(tmp_path))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _core.control_group_limits(str(tmp_path)) == (memory, cpus)
    assert _core.usable_cpus(str(tmp_path)) == min(allowed, {0.5: 1, 1.5: 2}.get(cpus, cpus))
