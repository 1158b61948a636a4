"""Worker processes with limits on time and memory. The tuner itself loads no GPU library."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, TypeVar

from gemm_core.tune.candidates import Status, Trial

SECONDS_TO_START = 300
_POLL_SECONDS = 0.05


_Result = TypeVar("_Result")


class WorkerError(Exception):
    """A call in a worker process raised, crashed, hung or ran out of memory, ending the worker."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.trial = Trial(status, None, detail)


class StoppedError(Exception):
    """Tuning ran out of time or was stopped. The interrupted call is not recorded as a failure."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def expire(self) -> None:
        self._end = 0


def _resident_bytes(process: int) -> int:
    """Return the resident memory of a process and its children, such as an assembler.

    It is polled, because a limit on address space would break the GPU runtimes.
    """
    with suppress(OSError, IndexError):  # it may just have ended
        pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
        listing = Path(f"/proc/{process}/task/{process}/children")
        children = listing.read_text().split() if listing.exists() else []
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(_resident_bytes, map(int, children)))
    return 0


class _Process:
    def __init__(self, module: str, environment: Mapping[str, str]) -> None:
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        arguments = [module, str(theirs.fileno()), str(os.getpid())]
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "gemm_core.tune.worker_main", *arguments],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the tuner
            )
        self.id, self.is_ready = self._child.pid, False

    def describe_exit(self) -> str:
        """Return how the process ended, with the last line that it printed."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        status = self._child.returncode or 0
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        size = os.fstat(self._output.fileno()).st_size
        text = os.pread(self._output.fileno(), 500, max(size - 500, 0)).decode(errors="replace")
        return ": ".join([str(ending), *text.strip().splitlines()[-1:]])

    def end(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)
        # Freeing a GPU's memory takes a while, and a process that is stuck in a driver never ends.
        threading.Thread(target=self._child.wait, daemon=True).start()
        self.connection.close()
        self._output.close()


class Worker:
    """Calls a module's functions in a child process, restarted after a failure. Not thread-safe."""

    def __init__(
        self, module: str, environment: Mapping[str, str], max_bytes: int, deadline: Deadline
    ) -> None:
        self._module, self._environment = module, environment
        self._max_bytes, self._deadline = max_bytes, deadline
        self._process: _Process | None = None

    def end(self) -> None:
        if process := self._process:
            self._process = None
            process.end()

    def call(self, function: str, *arguments: object, seconds: float) -> Any:
        if not self._deadline.left():
            raise StoppedError
        process = self._process = self._process or _Process(self._module, self._environment)
        try:
            if not process.is_ready:
                self._answer(process, SECONDS_TO_START)
                process.is_ready = True
            with suppress(OSError):  # reading the answer will show how it ended
                process.connection.send((function, arguments))
            return self._answer(process, seconds)
        except (WorkerError, StoppedError):
            self.end()
            raise

    def _answer(self, process: _Process, seconds: float) -> Any:
        limit = Deadline(seconds)
        while not process.connection.poll(_POLL_SECONDS):
            if not self._deadline.left():
                raise StoppedError
            if not limit.left():
                raise WorkerError("hung", f"no answer in {seconds:.3g} s")
            if _resident_bytes(process.id) > self._max_bytes:
                raise WorkerError("memory", f"more than {self._max_bytes / 2**30:.2g} GiB")
        try:
            result, error = process.connection.recv()
        except (EOFError, OSError):
            raise WorkerError("crashed", process.describe_exit()) from None
        if error is not None:
            raise WorkerError("failed", error)
        return result


class Pool:
    """Runs each submitted job on whichever worker process is free."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self.workers = workers
        self._threads = ThreadPoolExecutor(len(workers))
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def submit(self, job: Callable[[Worker], _Result]) -> Future[_Result]:
        def run() -> _Result:
            worker = self._idle.get()
            try:
                return job(worker)
            finally:
                self._idle.put(worker)

        return self._threads.submit(run)

    def close(self) -> None:
        """End the workers. Unless their deadline has expired, this waits for their calls."""
        self._threads.shutdown(cancel_futures=True)
        for worker in self.workers:
            worker.end()


def finished(result: _Result) -> Future[_Result]:
    """Return a future that already has its result."""
    future: Future[_Result] = Future()
    future.set_result(result)
    return future
