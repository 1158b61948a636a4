"""Runs a command, and ends every process that it started, even one that called setsid.

    reaper.py COMMAND...

They end when the command does, and when this program gets SIGTERM or is killed. It needs no
privilege: as a child subreaper it becomes the parent of the command's orphans. It is two
processes in different sessions, so that one is left to clean up if the other is killed.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}


def _prctl(option: int, value: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(option, ctypes.c_ulong(value), 0, 0, 0):
        sys.exit(f"error: prctl({option}): {os.strerror(ctypes.get_errno())}")


def _wait_for(child: int, stop: signal.Signals) -> int:
    """Wait for a child, and return its shell-style status. On SIGTERM, send it `stop`."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if not ended and signal.sigwait(_SIGNALS) == signal.SIGTERM:
            os.kill(child, stop)


def _kill_children() -> bool:
    """Kill or reap each child process, and return whether there was any.

    Only a parent can wait for a process, and until it has, no other can get that process's id.
    """
    found = False
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        try:
            if not os.waitpid(pid, os.WNOHANG)[0]:
                os.kill(pid, signal.SIGKILL)
        except (ChildProcessError, PermissionError):  # Not our child, or one that ran sudo.
            continue
        found = True
    return found


def main(command: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    first = os.getpid()
    if second := os.fork():
        status = _wait_for(second, stop=signal.SIGTERM)
    else:
        os.setsid()
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        if os.getppid() != first:
            return 1
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(
            command[0], command, os.environ, setsid=True, setsigmask=(), setsigdef=ignored_by_python
        )
        status = _wait_for(child, stop=signal.SIGKILL)
    # Each round makes orphans of the next generation.
    while _kill_children():
        signal.sigtimedwait({signal.SIGCHLD}, 0.01)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
