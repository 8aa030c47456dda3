"""The limits on cores and memory, read from control groups that the tests lay out in a folder."""

import os

import joblib
import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime import cgroups, cores, memory
from accel_knn.runtime.job import Job

from ..helpers import run_python

GB = 2**30


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def lay_out(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    return lay_out


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": 2**20}),
        ("0::/slurm/job/task", {"slurm/job/memory.max": 2**20, "slurm/job/task/memory.max": "max"}),
        ("0::/a:b.scope", {"a:b.scope/memory.max": 2**20}),
        ("4:memory:/slurm/job\n1:cpu,cpuacct:/\n0::/", {"memory/slurm/job/memory.limit_in_bytes": 2**20}),
        ("4:memory:/docker/not-mounted-here", {"memory/memory.limit_in_bytes": 2**20}),
    ],
)
def test_a_memory_limit_on_any_group_above_the_process_counts(groups, memberships, files):
    groups(memberships, files)
    with pytest.raises(MemoryError, match="more than is free"):
        ak.pairwise_distances(np.zeros((5000, 1)))


def test_other_processes_in_the_group_count_and_its_page_cache_does_not(groups):
    groups("0::/job", {"job/memory.max": 8 * GB, "job/memory.stat": f"anon {5 * GB}\nfile {3 * GB}"})
    assert list(cgroups.memory_left(GB)) == [3 * GB]


def test_limits_of_other_groups_or_that_cannot_be_read_do_not_count(groups):
    assert memory.free_bytes() > 2**20
    groups("0::/mine", {"theirs/memory.max": 1, "mine/memory.max": "max", "memory.max/a-folder": ""})
    assert memory.free_bytes() > 2**20


@pytest.mark.parametrize(
    ("memberships", "files", "limits"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 50_000, "cpu/cpu.cfs_period_us": 100_000}, [1]),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000}, []),
    ],
)
def test_a_quota_of_cpu_time_limits_the_cores(groups, memberships, files, limits, monkeypatch):
    groups(memberships, files)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    assert cores._machine_cores.__wrapped__(0) == min([8, *limits])


def test_threads_stay_within_what_the_process_may_use(monkeypatch):
    monkeypatch.setattr(cores, "_machine_cores", lambda second: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [Job(n).threads for n in (None, -1, -2, -20, 3)] == [8, 8, 7, 1, 3]
    assert joblib.Parallel(2, backend="threading")([joblib.delayed(cores.usable_cores)()]) == [1]
    for setting, expected in [("3", 3), ("3,2", 3), ("99", 8), ("", 8), ("²", 8)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert cores.usable_cores() == expected


def test_a_local_dask_cluster_limits_its_workers_and_not_its_client(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    printed = run_python("""
        import os
        from accel_knn.distributed.cluster import connect

        def count():
            from accel_knn.runtime import cores
            cores._machine_cores = lambda second: 8
            return cores.usable_cores()

        with connect("local", 1) as client:
            print(client.submit(count).result(), count())
        print(count(), os.environ["OMP_NUM_THREADS"])
    """)
    assert printed.split() == ["1", "8", "8", "1"]
