"""Slurm's queue: submitting a job, following it, and saying why one can never start."""

import os
import re
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hipship.base import process, progress
from hipship.base.errors import MachineError, StepFailedError
from hipship.sdk.native import GPU_VARIABLES

_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
# Reasons for which a pending job waits until somebody changes it or the cluster.
_NEVER = re.compile(
    r"BadConstraints|Partition(Config|NodeLimit|TimeLimit|Inactive)|Invalid(Account|QOS)"
    r"|(Account|QOS)NotAllowed|DependencyNeverSatisfied|.*Max\w*Per(Job|Node)\w*|QOSMin\w+"
    r"|MaxMemPerLimit|launch failed requeued held"
)
# A job can have this one just after it is submitted. The scheduler names the cause in its next
# round, which is within a minute by default.
_PROVISIONAL, _ROUND_SECONDS = "PartitionConfig", 90
_SILENT_SECONDS = 600
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED

    def is_hopeless(self, seconds_in_queue: float) -> bool:
        if self.reason == _PROVISIONAL and seconds_in_queue < _ROUND_SECONDS:
            return False
        return self.name == "PENDING" and bool(_NEVER.fullmatch(self.reason))


def submit(arguments: Sequence[str], script: str, asked: Sequence[str]) -> str:
    """The job's number. `asked` is the part of the arguments that the recipe chose."""
    unset = [f"--unset={name}" for name in os.environ if GPU_VARIABLES.fullmatch(name)]
    command = ["env", *unset, process.tool("sbatch"), "--parsable", *arguments, *asked]
    # Ctrl-C must not end sbatch before it says which job to cancel.
    process.check_cancelled()
    result = process.run(command, stdin=os.fsencode(script), cleans_up=True)
    if result.ok and (number := re.search(r"^(\d+)(;.*)?$", result.stdout, re.MULTILINE)):
        return number[1]
    said = " ".join(
        line.removeprefix("sbatch: ").removeprefix("error: ") for line in result.output.splitlines()
    )
    if re.search(r"contact slurm controller|configuration (source|file)|timed out", said):
        raise MachineError(f"Slurm can't be reached: {said}", "See whether `sinfo` answers.")
    raise never_scheduled(said, asked)


def never_scheduled(why: str, asked: Sequence[str]) -> StepFailedError:
    nodes = process.run(["sinfo", "--noheader", "--format=%N (partition %R, features %f, GRES %G)"])
    offer = "; ".join(nodes.stdout.replace("(null)", "none").splitlines()[:20])
    return StepFailedError(
        f"Slurm can never schedule it with {process.render(asked) or 'no options'}: {why}",
        f"Change the recipe's [slurm] tables. The cluster has: {offer}",
    )


def cancel(job: str) -> None:
    process.run(["scancel", job], cleans_up=True)


class Queue:
    """One squeue serves all jobs, and ever more rarely, to spare the controller."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._states: dict[str, JobState] = {}
        self._asked = self._answered = self._changed = time.monotonic()

    def state_of(self, job: str, submitted: float) -> JobState | None:
        """None if Slurm has forgotten the job."""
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
        self._changed = self._changed if states == self._states else now
        self._states, self._answered = states, now
