"""Shows on standard error what is being tuned, the best so far and the time left."""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gemm_core._terminal import printable

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_LOG = 0.25, 5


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
