"""How many compiler jobs run, and how builds share them."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hipship.util.parallel import JobShares, default_jobs

GIB = 1 << 30


@given(st.integers(1, 40), st.integers(1, 12), st.randoms(use_true_random=False))
def test_shares_never_add_up_to_more_than_the_bound(jobs, tasks, random):
    shares, running = JobShares(jobs, tasks), []
    for _ in range(tasks):
        while len(running) == jobs or (running and random.random() < 0.3):
            running.pop(random.randrange(len(running)))[0].close()
        stack = contextlib.ExitStack()
        running.append((stack, stack.enter_context(shares.take())))
        assert len(running) <= sum(share for _, share in running) <= jobs


def test_all_jobs_are_given_out():
    shares = JobShares(16, 3)
    with shares.take() as first, shares.take() as second, shares.take() as third:
        assert [first, second, third] == [5, 5, 6]


@pytest.mark.parametrize(
    ("files", "jobs"),
    [
        ({}, 64),
        ({"proc/meminfo": f"MemTotal: 9 kB\nMemAvailable: {9 * GIB // 1024} kB"}, 4),
        ({"proc/meminfo": "MemAvailable: 1000 kB"}, 1),
        ({"sys/fs/cgroup/ci/memory.max": str(6 * GIB)}, 3),
        ({"sys/fs/cgroup/ci/job/memory.max": "max"}, 64),
        ({"sys/fs/cgroup/ci/job/cpu.max": "150000 100000"}, 2),
        ({"sys/fs/cgroup/memory/old/memory.limit_in_bytes": str(10 * GIB)}, 5),
    ],
)
def test_the_default_respects_memory_and_container_limits(tmp_path, monkeypatch, files, jobs):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    for name, text in {"proc/self/cgroup": "4:memory:/old\n0::/ci/job\n", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_jobs(tmp_path) == jobs
