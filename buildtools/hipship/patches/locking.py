"""Keeping other runs away from a tree or a series that is read and then rewritten."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hipship.base import progress
from hipship.patches.series import Series
from hipship.patches.transaction import recover


@contextmanager
def locked(directories: Collection[Path], *, create: Path | None = None) -> Iterator[None]:
    """Wait until no other run has these folders, and complete what a killed run began there.

    The lock is on the folder itself, so it holds whichever cache or path a run uses. `create` is
    one of them that need not exist yet. If it is still empty afterwards, it is removed again.
    """
    missing = [path for path in (create, *create.parents) if not path.exists()] if create else []
    while True:
        with ExitStack() as stack:
            if create:
                create.mkdir(parents=True, exist_ok=True)
            held = _lock_all(directories, stack)
            # The run before this one may have removed a folder that it had created.
            if all(
                directory.exists() and _identity(directory) in held for directory in directories
            ):
                stack.callback(_remove_empty, missing)
                for directory in directories:
                    recover(directory)
                yield
                return


@contextmanager
def locked_series(
    read: Callable[[], Series], directories: Collection[Path], *, create: Path | None = None
) -> Iterator[Series]:
    """Read a series while holding `folders` and every folder that its links lead to."""
    wanted = {directory.resolve() for directory in directories}
    while True:
        with locked(wanted, create=create):
            series = read()
            if series.real_directories <= wanted:
                yield series
                return
        wanted |= series.real_directories


def _lock_all(directories: Collection[Path], stack: ExitStack) -> Collection[tuple[int, int]]:
    """Lock each folder once, and in the order of every other run, so that none waits for ever."""
    opened = {}
    for directory in directories:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        opened[_identity(descriptor)] = (descriptor, directory)
    for _, (descriptor, directory) in sorted(opened.items()):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"waiting for another run to finish in {directory}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return opened.keys()


def _identity(directory: Path | int) -> tuple[int, int]:
    status = os.stat(directory)
    return status.st_ino, status.st_dev


def _remove_empty(directories: Collection[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()
