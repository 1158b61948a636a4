"""Kills a process with a real SIGKILL at a chosen change to the file system."""

import itertools
import os
import signal
import sys
import traceback


def is_killed_at_change(number, work):
    """Run `work` in a child that dies before its Nth rename or removal. Return whether it did."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    changes = itertools.count()

    def hook(event, _arguments):
        if event in ("os.rename", "os.remove") and next(changes) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(hook)
        work()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)
