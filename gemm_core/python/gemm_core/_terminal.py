"""What the commands share: safe text, tables, numbers and progress."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence


def printable(text: str) -> str:
    """Escape control characters, which could control a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 call" or "2,000 calls"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whole_number(text: str) -> int:
    """Convert the value of a flag, as argparse's `type`."""
    if not re.fullmatch(r"\d{1,18}", text.strip()):
        raise argparse.ArgumentTypeError(f"must be a whole number, not {text!r}")
    return int(text)


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """Yield aligned lines. The first row is the header, and empty columns are left out.

    `right` has the indices of the columns that are aligned to the right.
    """
    columns = [
        (index, max(len(row[index]) for row in rows))
        for index in range(len(rows[0]))
        if any(row[index] for row in rows[1:])
    ]
    for row in rows:
        cells = (row[i].rjust(width) if i in right else row[i].ljust(width) for i, width in columns)
        yield "  ".join(cells).rstrip()


class ReadProgress:
    """Shows on standard error how much has been read, starting after a second."""

    FIRST_SECONDS = 1.0

    def __init__(self, names: Sequence[str]) -> None:
        are_files = all(name != "-" and os.path.isfile(name) for name in names)
        self._total = sum(map(os.path.getsize, names)) if are_files else 0
        self._done, self._is_shown = 0, False
        self._due = time.monotonic() + self.FIRST_SECONDS

    def advance(self, size: int) -> None:
        self._done += size
        if (now := time.monotonic()) < self._due:
            return
        text = f"read {self._done / 1e6:,.0f} MB"
        if self._total >= self._done:
            text += f" of {self._total / 1e6:,.0f} MB ({100 * self._done // self._total}%)"
        self._is_shown = sys.stderr.isatty()
        self._due = now + (0.2 if self._is_shown else 10)
        print(text, end="\r" if self._is_shown else "\n", file=sys.stderr, flush=True)

    def finish(self) -> None:
        if self._is_shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
