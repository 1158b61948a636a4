"""Runs subprocesses. No other module does, so all of them are logged, and end with hipship."""

import itertools
import logging
import math
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from hipship.util import progress
from hipship.util.errors import Cancelled, MachineError
from hipship.util.secrets import mask_log, mask_secrets

Command = Sequence[str | Path]

_PACKAGE_OF_TOOL = {
    "apt-cache": "apt",
    "apt-config": "apt",
    "apt-get": "apt",
    "apt-helper": "apt",
    "bwrap": "bubblewrap",
    "dpkg-deb": "dpkg",
    "newuidmap": "uidmap",
    "rpm2archive": "rpm2cpio",
    "sbatch": "slurm-client",
    "setpriv": "util-linux",
    "unshare": "util-linux",
}

# Only the end of a longer output is read back from a log.
_OUTPUT_LIMIT = 32 << 20
# How long a command that has timed out gets to end its processes.
_GRACE_SECONDS = 10
# For --verbose: how often output is shown, and how much of what hipship captures to parse.
_POLL_SECONDS = 0.1
_MAX_CAPTURED_LINES = 50
_MAX_LINE_LENGTH = 2000
# How many bytes the display may fall behind a log before it skips ahead.
_MAX_BACKLOG = 1 << 20

_logger = logging.getLogger(__name__)
_command_numbers = itertools.count(1)
_running: set[int] = set()
_cancelled = threading.Event()


@dataclass(frozen=True)
class CommandResult:
    status: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).strip()


def find_program(name: str | Path) -> str:
    """Return the path of a program on this machine, or raise an error that says how to get it."""
    found = shutil.which(name)
    if found is None:
        program = Path(name).name
        raise MachineError(
            f"the program {program} is not installed",
            f"On Debian or Ubuntu: sudo apt-get install {_PACKAGE_OF_TOOL.get(program, program)}",
        )
    return found


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    log: Path | None = None,
    cleans_up: bool = False,
    timeout: float | None = None,
    shown: Command | None = None,
) -> CommandResult:
    """Run a command to its end, and return its status and output.

    With `log`, all output is appended there as it comes, masked at the end, and returned as stdout.
    Only a command that `cleans_up` outlasts Ctrl-C. With a `timeout`, nothing in the command's
    process group outlives the command, or that many seconds; a sandbox or `with_reaper` also ends
    processes that leave the group. --verbose logs `shown`, if given, in place of the command.
    """

    def stop_if_cancelled() -> None:
        if not cleans_up:
            check_cancelled()

    stop_if_cancelled()
    # The death signal covers a SIGKILL, after which no code of ours runs.
    argv = [find_program("setpriv"), "--pdeathsig=KILL", "--", *_argv(command)]
    verbose = _VerboseLog.start(shown or command, log)
    with ExitStack() as stack:
        sink, start = None, 0
        if log:
            sink = stack.enter_context(log.open("a+b"))
            start = sink.tell()
            stack.callback(mask_log, log, start)
            if verbose:
                stack.enter_context(verbose.following(sink, start))
        child = stack.enter_context(
            subprocess.Popen(
                argv,
                cwd=cwd,
                env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "", **(env or {})},
                stdin=subprocess.PIPE,
                stdout=sink or subprocess.PIPE,
                stderr=sink or subprocess.PIPE,
                start_new_session=True,
            )
        )
        if not cleans_up:
            _running.add(child.pid)
        timed_out = False
        try:
            if timeout is not None:
                # The death signal reaches only the child.
                kill = ["/bin/sh", "-c", f"kill -s KILL -- -{child.pid}"]
                stack.enter_context(run_if_killed(kill))
            stop_if_cancelled()
            if verbose and not sink:
                stdout, stderr = verbose.communicate(child, stdin, timeout)
            else:
                stdout, stderr = child.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as expired:
            timed_out, stdout, stderr = True, expired.stdout or b"", expired.stderr or b""
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_GRACE_SECONDS)
        except BaseException:
            _kill_group(child.pid)
            raise
        finally:
            if timeout is not None:
                _kill_group(child.pid)
            _running.discard(child.pid)
        stop_if_cancelled()
        if sink:
            sink.seek(max(start, sink.seek(0, os.SEEK_END) - _OUTPUT_LIMIT))
            stdout, stderr = sink.read(), b""
    if verbose and child.returncode:
        verbose.write(f"(exit status {child.returncode})")
    return CommandResult(child.returncode, os.fsdecode(stdout), os.fsdecode(stderr), timed_out)


def with_reaper(command: Command) -> list[str | Path]:
    """Wrap a command so that no process that it starts outlives it, as in a sandbox."""
    return [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), *command]


@contextmanager
def run_if_killed(command: Command) -> Iterator[None]:
    """Run a cleanup command if hipship dies in this block, by a shell that watches a pipe."""
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "hipship", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def run_attached(command: Command, *, shown: Command | None = None) -> int:
    """Run a command on the user's terminal, and return its status. Ctrl-C is left to it."""
    _VerboseLog.start(shown or command)
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(_argv(command))
    finally:
        signal.signal(signal.SIGINT, previous)
    return status if status >= 0 else 128 - status


def _argv(command: Command) -> list[str]:
    return [find_program(command[0]), *map(str, command[1:])]


def quote(command: Command) -> str:
    return shlex.join(map(str, command))


def cancel_all() -> None:
    """Kill every running command, and make each worker thread raise Cancelled."""
    _cancelled.set()
    for pid in list(_running):
        _kill_group(pid)


def check_cancelled() -> None:
    if _cancelled.is_set():
        raise Cancelled


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


class _VerboseLog:
    """Logs a command and its output for --verbose, with a prefix such as `[cmake #3]`."""

    def __init__(self, mark: str) -> None:
        self._mark = mark

    @classmethod
    def start(cls, command: Command, log: Path | None = None) -> "_VerboseLog | None":
        """Log the command line and return a logger for its output, or None without --verbose."""
        if not _logger.isEnabledFor(logging.DEBUG):
            return None
        name = progress.current_label() or Path(log.stem if log else command[0]).name
        verbose = cls(f"[{name} #{next(_command_numbers)}]")
        # Quoting would change a secret that has a quote in it.
        verbose.write("$ " + quote([mask_secrets(str(word)) for word in command]))
        return verbose

    def write(self, text: str) -> None:
        for line in mask_secrets(text).splitlines():
            if len(line) > _MAX_LINE_LENGTH:
                line = line[:_MAX_LINE_LENGTH] + " ..."
            _logger.debug("%s %s", self._mark, line)

    @contextmanager
    def following(self, sink: BinaryIO, start: int) -> Iterator[None]:
        """Log what is written to `sink` during the block.

        A thread does it, so that a slow terminal or a pager can't hold up the time limit.
        """
        ended = threading.Event()
        follower = threading.Thread(target=self._follow, args=(sink, start, ended), daemon=True)
        follower.start()
        try:
            yield
        finally:
            ended.set()
            follower.join()

    def _follow(self, sink: BinaryIO, position: int, ended: threading.Event) -> None:
        """Log a growing file until `ended`, in whole lines so that secrets can be masked."""
        is_last = False
        while not is_last:
            is_last = ended.wait(_POLL_SECONDS)
            # Not with seek and read: the child shares the file's position.
            first = max(position, os.fstat(sink.fileno()).st_size - _MAX_BACKLOG)
            data = os.pread(sink.fileno(), _MAX_BACKLOG, first)
            if not is_last:
                data = data[: data.rfind(b"\n") + 1]
            if not data:
                continue
            lines = data.splitlines()
            if first > position:
                lines[0] = b"(some output is not shown, and is in the log)"
            position = first + len(data)
            for line in lines:
                if _cancelled.is_set():
                    return
                self.write(os.fsdecode(line))

    def communicate(
        self, child: "subprocess.Popen[bytes]", stdin: bytes, timeout: float | None
    ) -> tuple[bytes, bytes]:
        """Do what `child.communicate` does, and log the start of the output as it comes."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        out, err = _CapturedStream(self), _CapturedStream(self)
        try:
            while True:
                try:
                    # A second call would not send the rest of the input, so input gets only one.
                    stdout, stderr = child.communicate(stdin, timeout if stdin else _POLL_SECONDS)
                except subprocess.TimeoutExpired as expired:
                    is_late = time.monotonic() >= deadline  # Before logging, which can block.
                    out.update(expired.stdout or b"")
                    err.update(expired.stderr or b"")
                    if is_late:
                        raise
                else:
                    out.update(stdout)
                    err.update(stderr)
                    return stdout, stderr
        finally:
            out.close()
            err.close()


class _CapturedStream:
    """Logs the start of a child's stdout or stderr, in whole lines so secrets can be masked."""

    def __init__(self, verbose: _VerboseLog) -> None:
        self._verbose = verbose
        self._size = 0
        self._lines_left = _MAX_CAPTURED_LINES
        self._unfinished = b""

    def update(self, so_far: bytes) -> None:
        if self._lines_left < 0 or len(so_far) <= self._size:
            return
        data, self._size = self._unfinished + so_far[self._size :], len(so_far)
        if b"\0" in data:
            self._verbose.write("(binary output is not shown)")
            self._lines_left = -1
        finished, newline, self._unfinished = data.rpartition(b"\n")
        self._write(finished + newline)

    def close(self) -> None:
        self._write(self._unfinished)

    def _write(self, data: bytes) -> None:
        for line in data.splitlines():
            if self._lines_left < 0:
                break
            self._verbose.write(os.fsdecode(line) if self._lines_left else "(more is not shown)")
            self._lines_left -= 1
