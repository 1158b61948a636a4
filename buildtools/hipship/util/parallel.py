"""Runs work in parallel, within a limit on the number of compiler processes."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

# Clang takes about this much on a HIP file full of templates.
MEMORY_PER_JOB = 2 << 30


def in_parallel(
    work: Callable[[Item], Outcome], items: Sequence[Item], workers: int
) -> list[Outcome]:
    """Map `work` over the items in threads, in order. An exception cancels unstarted items."""
    pool = ThreadPoolExecutor(max(1, workers))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


class JobShares:
    """Divides `jobs` compiler processes among `tasks` builds, at most `jobs` of them at once."""

    def __init__(self, jobs: int, tasks: int) -> None:
        self._free = jobs
        self._waiting = tasks
        self._mutex = threading.Lock()

    @contextmanager
    def take(self) -> Iterator[int]:
        """Reserve some of the free compiler jobs for one build, and yield their number."""
        with self._mutex:
            share = max(1, self._free // self._waiting)
            self._free -= share
            self._waiting -= 1
        try:
            yield share
        finally:
            with self._mutex:
                self._free += share


def default_jobs(system: Path = Path("/")) -> int:
    """Return one job per usable core, or fewer if memory or a container's limits require it."""
    limits = [len(os.sched_getaffinity(0))]
    for line in _lines(system / "proc/meminfo"):
        if line.startswith("MemAvailable:"):
            limits.append(int(line.split()[1]) * 1024 // MEMORY_PER_JOB)
    for group in _control_groups(system):
        for line in _lines(group / "memory.max") + _lines(group / "memory.limit_in_bytes"):
            if line.isdecimal():
                limits.append(int(line) // MEMORY_PER_JOB)
        for quota, period in map(str.split, _lines(group / "cpu.max")):
            if quota.isdecimal():
                limits.append(math.ceil(int(quota) / int(period)))
    return max(1, min(limits))


def _control_groups(system: Path) -> Iterator[Path]:
    """Yield this process's control groups and their parents, whose limits bind it too."""
    for line in _lines(system / "proc/self/cgroup"):
        _, controller, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            yield system / "sys/fs/cgroup" / controller / group


def _lines(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text().splitlines()
    return []
