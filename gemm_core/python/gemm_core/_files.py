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
    """Tell whether a path is a pipe, a device, or a descriptor such as /dev/stdout."""
    is_descriptor = re.match(r"/dev/(stdout|stderr|fd/)|/proc/", os.path.abspath(path))
    return bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file so that neither a reader nor a crash finds it half written.

    A symbolic link stays a link, the file keeps its permissions, and a stream is appended to.
    """
    with file_errors(path):
        if is_stream(path):
            with path.open("ab") as stream:
                stream.write(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with temporary.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def update_lock(path: Path) -> Iterator[None]:
    """Hold a lock for updating a file. It is on the directory, because the file gets replaced."""
    directory = path.resolve().parent
    with file_errors(path):
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
