"""A piece of work as a Slurm job, submitted again if the job is lost."""

import os
import pickle
import sys
import time
from collections.abc import Callable
from pathlib import Path

from hipship.base import process, progress
from hipship.base.cache import Cache
from hipship.base.diagnose import first_error
from hipship.base.errors import HipshipError, StepFailedError
from hipship.matrix.executor import Outcome
from hipship.recipe.cells import for_arch
from hipship.recipe.loader import Recipe
from hipship.slurm import queue
from hipship.slurm.worker import OUTCOME, WORK

_SUBMISSIONS = 3
# Ends that say nothing about the work.
_LOST = ("BOOT_FAIL", "CANCELLED", "NODE_FAIL", "PREEMPTED", "FORGOTTEN")
# A network file system can take this long to show a file that another machine wrote.
_LAG_SECONDS = 60
_GLANCE_SECONDS = 0.2


class SlurmCluster:
    def __init__(self, cache: Cache, recipe: Recipe) -> None:
        process.tool("sbatch")
        self._cache = cache
        self._package = recipe.config.package.name
        self._config = recipe.config.slurm
        self._queue = queue.Queue()

    @property
    def max_jobs(self) -> int:
        return self._config.max_jobs

    def has_gpus_for(self, arch: str) -> bool:
        return for_arch(self._config.archs, arch) is not None

    def call(self, name: str, arch: str | None, work: Callable[[], Outcome]) -> Outcome:
        ends = []
        while True:
            # A folder for each submission, since a node that was given up may still write.
            with self._cache.scratch() as directory:
                (directory / WORK).write_bytes(pickle.dumps(work))
                job, end = self._run(name, self._resources(arch), directory)
                if (directory / OUTCOME).exists():
                    outcome: Outcome = pickle.loads((directory / OUTCOME).read_bytes())
                    if isinstance(outcome, HipshipError):
                        raise outcome
                    return outcome
            ends.append(f"job {job} ended as {end}")
            if end not in _LOST or len(ends) == _SUBMISSIONS:
                raise self._no_outcome(job, ends)
            progress.note(f"{name}: {ends[-1]}, and is submitted again")

    def _resources(self, arch: str | None) -> list[str]:
        wanted = (for_arch(self._config.archs, arch) if arch else None) or self._config.cpu
        named = {
            "partition": wanted.partition,
            "constraint": wanted.constraint,
            "gres": wanted.gres,
        }
        flags = [f"--{flag}={value}" for flag, value in named.items() if value]
        return [*self._config.options, *flags, *wanted.options]

    def _run(self, name: str, resources: list[str], directory: Path) -> tuple[str, str]:
        """The job's number, and how it ended. It has left the queue, whatever happens."""
        worker = process.render([sys.executable, "-P", "-m", "hipship.slurm.worker", directory])
        arguments = [
            f"--job-name={self._package}-{name}",
            f"--chdir={self._cache.directory('logs')}",
            "--output=slurm-%j.log",
            # We submit it again ourselves, with no wait.
            "--no-requeue",
            "--export=ALL",
        ]
        job = queue.submit(arguments, f"#!/bin/sh\nexec {worker}\n", resources)
        try:
            with process.if_we_are_killed(["scancel", job]):
                return job, self._follow(name, job, resources, directory)
        except BaseException:
            queue.cancel(job)
            raise

    def _follow(self, name: str, job: str, resources: list[str], directory: Path) -> str:
        submitted, told, ended = time.monotonic(), {"None", ""}, None
        # Listing the folder makes a network file system look again.
        while OUTCOME not in os.listdir(directory):
            process.check_cancelled()
            state = self._queue.state_of(job, submitted)
            if state is None or state.has_ended:
                end, ended = state.name if state else "FORGOTTEN", ended or time.monotonic()
                if end not in ("COMPLETED", "FORGOTTEN") or time.monotonic() > ended + _LAG_SECONDS:
                    return end
            elif state.is_hopeless(time.monotonic() - submitted):
                raise queue.never_scheduled(f"it is held for {state.reason}", resources)
            elif state.name == "PENDING" and state.reason not in told:
                told.add(state.reason)
                progress.note(f"{name}: job {job} waits: {state.reason}")
            time.sleep(_GLANCE_SECONDS)
        return "COMPLETED"

    def _no_outcome(self, job: str, ends: list[str]) -> StepFailedError:
        log = self._cache.root / "logs" / f"slurm-{job}.log"
        said = f": {first_error(log.read_text(errors='replace'))}" if log.exists() else ""
        return StepFailedError(
            f"Slurm gave no result: {', '.join(ends)}{said}",
            "Jobs need time and memory enough (slurm.options), and their nodes need the same "
            "paths to hipship, its cache, the recipe and the results.",
            log if log.exists() else None,
        )
