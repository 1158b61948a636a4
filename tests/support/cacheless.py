"""Runs the commands that need no cache, such as audit and report, in this process."""

import os
from pathlib import Path

from support.in_process import InProcess


def run(*arguments, expect=0):
    """Run a command line in the current directory, with a cache that can't be created."""
    return InProcess(Path(os.devnull, "cache"), Path.cwd())(*arguments, expect=expect)


def refusal(*arguments):
    """Run a command line that has bad input, and return its error's message."""
    return run(*arguments, "--json", expect=2).json["error"]["message"]
