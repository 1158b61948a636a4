"""The error for bad input, which the command line reports without a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A flag, a file or an environment variable is wrong. The command exits with status 2."""


@contextmanager
def file_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
