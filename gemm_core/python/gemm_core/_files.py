"""Writes files so that a reader, or a crash, never finds half of one."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemm_core._errors import file_errors


def is_stream(path: Path) -> bool:
    """Such as a pipe, or /dev/stdout even if that leads to a file."""
    is_descriptor = re.match(r"/dev/(stdout|stderr|fd/)|/proc/", os.path.abspath(path))
    return bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


def write_whole(path: Path, data: bytes) -> None:
    """A link stays a link, and the file keeps its permissions."""
    with file_errors(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Locks the file's folder, as the file itself gets replaced."""
    folder = path.resolve().parent
    with file_errors(path):
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
