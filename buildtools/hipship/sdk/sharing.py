"""Roots differ in a few packages, so what they have in common is kept once, by hard links."""

import filecmp
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hipship.base import process

# Smaller files are most of a root's files, and a twentieth of its size.
_SMALLEST = 16 << 10


def share_files(root: Path, others: Sequence[Path]) -> None:
    """Nothing writes to a root: a view's overlay copies a file before it changes it."""
    for directory, _, names in os.walk(root / "usr") if others else ():
        process.check_cancelled()
        for file in (Path(directory, name) for name in names):
            own = file.lstat()
            if stat.S_ISREG(own.st_mode) and own.st_size >= _SMALLEST:
                _link_to_twin(file, own, [other / file.relative_to(root) for other in others])


def _link_to_twin(file: Path, own: os.stat_result, twins: Sequence[Path]) -> None:
    for twin in twins:
        # The other root may lack it, or be on its way out.
        with suppress(OSError):
            if _identity(twin.lstat()) == _identity(own) and filecmp.cmp(file, twin, shallow=False):
                link = file.with_name(".hipship-link")
                link.hardlink_to(twin)
                link.replace(file)
                return


def _identity(file: os.stat_result) -> tuple[int, ...]:
    return file.st_mode, file.st_size, file.st_mtime_ns, file.st_uid
