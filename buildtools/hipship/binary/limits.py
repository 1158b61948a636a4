"""The limits past which the readers refuse a file, since it may come from anyone."""

import itertools
from collections.abc import Iterator

from hipship.binary.model import UnsupportedError

# One file in an archive, or one bundle, once unpacked.
FILE_SIZE = 16 << 30
# All files of one archive, with those of the archives in it.
TOTAL_SIZE = 64 << 30
FILE_COUNT = 250_000
NESTING = 4
# What is held in memory in one piece: a symbol table, an index, a decompressor's window.
TABLE_SIZE = 128 << 20


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise UnsupportedError(f"{what} is larger than the limit of {amount}")


def check_count(files: int) -> None:
    if files > FILE_COUNT:
        raise UnsupportedError(f"it has more than the limit of {FILE_COUNT:,} files")


def until_too_many_files() -> Iterator[None]:
    """Yield once for each entry of an archive, and raise when there are too many."""
    for files in itertools.count():
        check_count(files)
        yield
