"""The one place that starts subprocesses, so that all of them end when hipship does."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hipship.util.errors import Cancelled, MachineError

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

# Of a longer log only the end is read back.
_OUTPUT_LIMIT = 32 << 20
# How long a command that is out of time gets to end its processes.
_GRACE_SECONDS = 10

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


def tool(name: str | Path) -> str:
    """The path of a program on this machine, or an error that says how to get it."""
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
    """Run to the end. With `log`, output is appended there as it comes, and returned as stdout.

    Only a command that `cleans_up` outlasts Ctrl-C. With a `timeout`, nothing of the
    command's process group outlives it, or that many seconds. To end the processes that leave
    the group too, run it in a sandbox or `with_reaper`. `shown` is what --verbose logs in
    place of the command, such as the command without its sandbox.
    """

    def stop_if_cancelled() -> None:
        if not cleans_up:
            check_cancelled()

    stop_if_cancelled()
    # The death signal covers a SIGKILL, after which no code of ours runs.
    argv = [tool("setpriv"), "--pdeathsig=KILL", "--", tool(command[0]), *map(str, command[1:])]
    with ExitStack() as stack:
        sink = stack.enter_context(log.open("a+b")) if log else None
        start = sink.tell() if sink else 0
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
                stack.enter_context(if_we_are_killed(kill))
            stop_if_cancelled()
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
    return CommandResult(child.returncode, os.fsdecode(stdout), os.fsdecode(stderr), timed_out)


def with_reaper(command: Command) -> list[str | Path]:
    """Wrap a command so that no process that it starts outlives it, as in a sandbox."""
    return [sys.executable, "-I", "-S", Path(__file__).with_name("reaper.py"), *command]


@contextmanager
def if_we_are_killed(command: Command) -> Iterator[None]:
    """Run a command if hipship dies within this block. A shell waits for our pipe to close."""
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


def run_attached(command: Command) -> int:
    """Run on the user's terminal. Ctrl-C is the child's to handle."""
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call([tool(command[0]), *map(str, command[1:])])
    finally:
        signal.signal(signal.SIGINT, previous)
    return status if status >= 0 else 128 - status


def render(command: Command) -> str:
    return shlex.join(map(str, command))


def cancel_all() -> None:
    """End every child, and make each worker thread unwind."""
    _cancelled.set()
    for pid in list(_running):
        _kill_group(pid)


def check_cancelled() -> None:
    if _cancelled.is_set():
        raise Cancelled


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
