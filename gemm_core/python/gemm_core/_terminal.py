"""Terminal output for the commands: safe text, tables, numbers and progress."""

import argparse
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_LOG = 0.25, 5


def printable(text: str) -> str:
    """Escape control characters, which could control a terminal or reorder a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 call" or "2,000 calls"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def whole_number(text: str) -> int:
    """Parse a flag's value as a non-negative integer, for argparse's `type`."""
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
    """Shows on standard error how many MB of the input files are read, after the first second."""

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


class StatusPrinter:
    """Prints the tuner's results and notes, with a line of status on standard error."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_terminal = sys.stderr.isatty()
        self._statuses: list[Callable[[], str]] = []
        self._printed: set[str] = set()

    def _erase(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def result(self, line: str) -> None:
        with self._lock:
            self._erase()
            print(printable(line), flush=True)

    def note(self, line: str) -> None:
        """Print a line to standard error, unless it was printed before."""
        with self._lock:
            if line not in self._printed:
                self._printed.add(line)
                self._erase()
                print(printable(line), file=sys.stderr, flush=True)

    def _show(self) -> None:
        with self._lock:
            line = printable(" | ".join(status() for status in self._statuses))
            self._erase()
            if self._is_terminal:
                line = line[: shutil.get_terminal_size().columns - 1]
            print(line, end="" if self._is_terminal else "\n", file=sys.stderr, flush=True)

    @contextmanager
    def showing(self, status: Callable[[], str]) -> Iterator[None]:
        """Show what `status` returns, updated regularly, while the block runs."""
        done = threading.Event()

        def repeat() -> None:
            while not done.wait(_SECONDS_ON_A_TERMINAL if self._is_terminal else _SECONDS_IN_A_LOG):
                if self._statuses[:1] == [status]:
                    self._show()

        with self._lock:
            self._statuses.append(status)
        threading.Thread(target=repeat, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            with self._lock:
                self._statuses.remove(status)
                self._erase()
