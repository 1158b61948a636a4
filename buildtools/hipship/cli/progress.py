"""Steps on standard error: live on a terminal, and a line each in a log."""

import sys
import threading
import time
from typing import TYPE_CHECKING

from hipship.base.progress import Listener, Step
from hipship.cli.output import as_text

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 10


def make_listener() -> Listener:
    return _Live() if sys.stderr.isatty() else _Lines()


def _amount(step: Step) -> str:
    if not step.total_bytes:
        return ""
    return f"{step.done_bytes / 1e6:.0f} of {step.total_bytes / 1e6:.0f} MB"


def _outcome(step: Step) -> str:
    return f"{step.label}: {'stopped after' if step.failed else 'done in'} {step.seconds:.0f} s"


class _Lines(Listener):
    def __init__(self) -> None:
        self._last_line: dict[Step, float] = {}

    def started(self, step: Step) -> None:
        self._last_line[step] = time.monotonic()
        self.noted(f"{step.label}: {_amount(step) or 'started'}")

    def advanced(self, step: Step) -> None:
        if time.monotonic() - self._last_line[step] >= _SECONDS_BETWEEN_LINES:
            self.started(step)

    def ended(self, step: Step) -> None:
        self.noted(_outcome(step))

    def noted(self, message: str) -> None:
        sys.stderr.write(as_text(message) + "\n")


class _Live(Listener):
    """The display exists only while steps run, so that it never overwrites a result."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._display: Progress | None = None
        self._tasks: dict[Step, TaskID] = {}

    def started(self, step: Step) -> None:
        with self._mutex:
            self._display = self._display or _start_display()
            self._tasks[step] = self._display.add_task(
                as_text(step.label), total=step.total_bytes, amount=_amount(step)
            )

    def advanced(self, step: Step) -> None:
        if self._display:
            self._display.update(self._tasks[step], completed=step.done_bytes, amount=_amount(step))

    def ended(self, step: Step) -> None:
        with self._mutex:
            assert self._display
            self._display.remove_task(self._tasks.pop(step))
            self.noted(_outcome(step))
            if not self._tasks:
                self._display.stop()
                self._display = None

    def noted(self, message: str) -> None:
        with self._mutex:
            if self._display:
                self._display.console.print(as_text(message), markup=False, highlight=False)
            else:
                print(as_text(message), file=sys.stderr)


def _start_display() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    display.start()
    return display
