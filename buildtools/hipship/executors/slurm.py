"""Runs a Python callable as a Slurm job, and resubmits it after a node failure or the like."""

import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.config.cells import for_arch
from hipship.config.loader import Recipe
from hipship.executors.base import Outcome
from hipship.executors.slurm_worker import OUTCOME, WORK
from hipship.runtime.host import GPU_VARIABLES
from hipship.util import process, progress
from hipship.util.cache import PREFIX, Cache
from hipship.util.errors import HipshipError, MachineError, StepFailedError, first_error

_ENDED_STATES = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# Reasons for which a pending job waits until somebody changes it or the cluster.
_HOPELESS_REASONS = re.compile(
    r"BadConstraints|Partition(Config|NodeLimit|TimeLimit|Inactive)|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|DependencyNeverSatisfied|.*Max\w*Per(Job|Node)\w*|QOSMin\w+"
    r"|MaxMemPerLimit|launch failed requeued held"
)
# A job can have this reason just after it is submitted. The scheduler names the cause in its next
# round, which is within a minute by default.
_PROVISIONAL_REASON, _ROUND_SECONDS = "PartitionConfig", 90
# How long the controller may fail to answer.
_SILENT_SECONDS = 600
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_MAX_SUBMISSIONS = 3
# The states of a job that ended through no fault of its work.
_LOST_STATES = ("BOOT_FAIL", "CANCELLED", "NODE_FAIL", "PREEMPTED", "FORGOTTEN")
# A network file system can take this long to show a file that another machine wrote.
_LAG_SECONDS = 60
_POLL_SECONDS = 0.2


class SlurmCluster:
    """Runs callables as Slurm jobs, on nodes that see the same paths as this machine."""

    def __init__(self, cache: Cache, recipe: Recipe) -> None:
        process.find_program("sbatch")
        self._cache = cache
        self._package = recipe.config.package.name
        self._config = recipe.config.slurm
        self._queue = _Queue()
        self.max_jobs = self._config.max_jobs

    def has_gpus_for(self, arch: str) -> bool:
        return for_arch(self._config.archs, arch) is not None

    def call(self, name: str, arch: str | None, work: Callable[[], Outcome]) -> Outcome:
        endings = []
        while True:
            # A directory for each submission, since a node that was given up may still write.
            with self._cache.scratch() as directory:
                (directory / WORK).write_bytes(pickle.dumps(work))
                job, end = self._run(name, self._resources(arch), directory)
                if (directory / OUTCOME).exists():
                    outcome: Outcome = pickle.loads((directory / OUTCOME).read_bytes())
                    if isinstance(outcome, HipshipError):
                        raise outcome
                    return outcome
            endings.append(f"job {job} ended as {end}")
            if end not in _LOST_STATES or len(endings) == _MAX_SUBMISSIONS:
                raise self._no_outcome(job, endings)
            progress.note(f"{name}: {endings[-1]}, and is submitted again")

    def _resources(self, arch: str | None) -> list[str]:
        """Return the recipe's sbatch options for a job on an `arch` GPU, or on CPUs for None."""
        wanted = (for_arch(self._config.archs, arch) if arch else None) or self._config.cpu
        named = wanted.model_dump(include={"partition", "constraint", "gres"})
        flags = [f"--{flag}={value}" for flag, value in named.items() if value]
        return [*self._config.options, *flags, *wanted.options]

    def _run(self, name: str, resources: list[str], directory: Path) -> tuple[str, str]:
        """Run a job, and return its number and how it ended. It is never left in the queue."""
        worker = process.quote(
            [sys.executable, "-P", "-m", "hipship.executors.slurm_worker", directory]
        )
        arguments = [
            f"--job-name={self._package}-{name}",
            f"--chdir={self._cache.directory('logs')}",
            f"--output={PREFIX}slurm-%j.log",
            # We submit it again ourselves, with no wait.
            "--no-requeue",
            "--export=ALL",
        ]
        job = _submit(arguments, f"#!/bin/sh\nexec {worker}\n", resources)
        try:
            with process.run_if_killed(["scancel", job]):
                self._cache.claim(self._log_of(job))
                return job, self._follow(name, job, resources, directory)
        except BaseException:
            process.run(["scancel", job], cleans_up=True)
            raise

    def _follow(self, name: str, job: str, resources: list[str], directory: Path) -> str:
        """Wait until a job writes its result file or ends, and return its last Slurm state."""
        submitted, reasons_shown, ended = time.monotonic(), {"None", ""}, None
        # Listing the directory makes a network file system look again.
        while OUTCOME not in os.listdir(directory):
            process.check_cancelled()
            state = self._queue.state_of(job, submitted)
            if state is None or state.name in _ENDED_STATES:
                end = state.name if state else "FORGOTTEN"
                ended = ended or time.monotonic()
                if end not in ("COMPLETED", "FORGOTTEN") or time.monotonic() > ended + _LAG_SECONDS:
                    return end
            elif state.is_hopeless(time.monotonic() - submitted):
                raise _never_scheduled(f"it is held for {state.reason}", resources)
            elif state.name == "PENDING" and state.reason not in reasons_shown:
                reasons_shown.add(state.reason)
                progress.note(f"{name}: job {job} waits: {state.reason}")
            time.sleep(_POLL_SECONDS)
        return "COMPLETED"

    def _log_of(self, job: str) -> Path:
        return self._cache.root / "logs" / f"{PREFIX}slurm-{job}.log"

    def _no_outcome(self, job: str, endings: list[str]) -> StepFailedError:
        log = self._log_of(job)
        cause = f": {first_error(log.read_text(errors='replace'))}" if log.exists() else ""
        return StepFailedError(
            f"Slurm gave no result: {', '.join(endings)}{cause}",
            "Jobs need time and memory enough (slurm.options), and their nodes need the same "
            "paths to hipship, its cache, the recipe and the results.",
            log if log.exists() else None,
        )


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = ""

    def is_hopeless(self, seconds_in_queue: float) -> bool:
        """Tell whether the job waits for something that will never happen by itself."""
        if self.reason == _PROVISIONAL_REASON and seconds_in_queue < _ROUND_SECONDS:
            return False
        return self.name == "PENDING" and bool(_HOPELESS_REASONS.fullmatch(self.reason))


def _submit(arguments: Sequence[str], script: str, resources: Sequence[str]) -> str:
    """Submit a job, and return its number. `resources` are the arguments from the recipe."""
    unset = [f"--unset={name}" for name in os.environ if GPU_VARIABLES.fullmatch(name)]
    command = ["env", *unset, process.find_program("sbatch"), "--parsable", *arguments, *resources]
    # Ctrl-C must not end sbatch before it says which job to cancel.
    process.check_cancelled()
    result = process.run(command, stdin=os.fsencode(script), cleans_up=True)
    if result.ok and (number := re.search(r"^(\d+)(;.*)?$", result.stdout, re.MULTILINE)):
        return number[1]
    message = " ".join(
        line.removeprefix("sbatch: ").removeprefix("error: ") for line in result.output.splitlines()
    )
    if re.search(r"contact slurm controller|configuration (source|file)|timed out", message):
        raise MachineError(f"Slurm can't be reached: {message}", "See whether `sinfo` answers.")
    raise _never_scheduled(message, resources)


def _never_scheduled(why: str, resources: Sequence[str]) -> StepFailedError:
    nodes = process.run(["sinfo", "--noheader", "--format=%N (partition %R, features %f, GRES %G)"])
    offer = "; ".join(nodes.stdout.replace("(null)", "none").splitlines()[:20])
    return StepFailedError(
        f"Slurm can never schedule it with {process.quote(resources) or 'no options'}: {why}",
        f"Change the recipe's [slurm] tables. The cluster has: {offer}",
    )


class _Queue:
    """The states of the user's Slurm jobs. It polls squeue less often while nothing changes."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._states: dict[str, JobState] = {}
        self._asked = self._answered = self._changed = time.monotonic()

    def state_of(self, job: str, submitted: float) -> JobState | None:
        """Return a job's state, or None if Slurm has forgotten it."""
        with self._mutex:
            now = time.monotonic()
            quiet = now - max(self._changed, submitted)
            if now - self._asked >= min(_LONGEST_PAUSE, max(_FIRST_PAUSE, quiet / 10)):
                self._ask(now)
            return self._states.get(job) if self._answered > submitted else JobState("SUBMITTED")

    def _ask(self, now: float) -> None:
        arguments = ["--all", "--noheader", f"--user={os.getuid()}", "--states=all"]
        unset = [f"--unset={name}" for name in os.environ if name.startswith("SQUEUE_")]
        result = process.run(["env", *unset, "squeue", *arguments, "--format=%A|%T|%r"])
        self._asked = time.monotonic()
        if not result.ok:
            if self._asked - self._answered > _SILENT_SECONDS:
                raise MachineError(f"Slurm has stopped answering: {result.output}")
            progress.note(f"Slurm does not answer, and is asked again: {result.output}")
            return
        rows = (line.split("|", 2) for line in result.stdout.splitlines() if line.count("|") > 1)
        states = {job: JobState(name, reason) for job, name, reason in rows}
        if states != self._states:
            self._changed = now
        self._states, self._answered = states, now
