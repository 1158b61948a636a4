"""Prints results to standard output, and progress and errors to standard error."""

import json
import logging
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import zip_longest
from typing import TYPE_CHECKING, NoReturn

import typer

from hipship.util import progress
from hipship.util.errors import HipshipError, ProofError, SdkUnavailableError
from hipship.util.progress import Listener, Step

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_PIPE_WIDTH, _GAP = 1000, 3
_MAX_STYLED_ROWS = 200
_SECONDS_BETWEEN_LINES = 10
_STYLES = {
    "built": "green",
    "cached": "green",
    "passed": "green",
    "failed": "bold red",
    "missing": "bold red",
}


def printable(text: str) -> str:
    """Replace control characters, so that a tool's output or a file name can't drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def print_json(value: Mapping[str, object]) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], groups: Iterable[Iterable[Sequence[str]]]) -> None:
    """Print a table, with a blank line between groups of rows."""
    listed = list(map(list, groups))
    # In a log or a pipe a row must stay on one line, and rich takes a second for 2,000 rows.
    if not sys.stdout.isatty() or sum(map(len, listed)) > _MAX_STYLED_ROWS:
        print(_plain_table(header, listed))
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold", no_wrap=title != header[-1])
    for number, rows in enumerate(listed):
        if number:
            table.add_row()
        for row in rows:
            table.add_row(
                *(Text(printable(cell), _STYLES.get(cell.partition("\n")[0], "")) for cell in row)
            )
    Console().print(table)


def _plain_table(header: Sequence[str], groups: Sequence[Sequence[Sequence[str]]]) -> str:
    lines: list[Sequence[str]] = [list(map(printable, header))]
    for number, rows in enumerate(groups):
        if number:
            lines.append(())
        for row in rows:
            lines += zip_longest(*(printable(cell).split("\n") for cell in row), fillvalue="")
    widths = [max(map(len, column)) for column in zip_longest(*lines, fillvalue="")]
    first, *others = ((" " * _GAP).join(map(str.ljust, line, widths)).rstrip() for line in lines)
    rule = "─" if "utf" in sys.stdout.encoding.lower() else "-"
    return "\n".join([first, rule * (sum(widths) + _GAP * (len(widths) - 1)), *others])


def print_grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a wide table in parts that fit the terminal. Each part repeats the first column."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    widths = [
        _GAP + max(len(line) for row in (header, *rows) for line in row[column].split("\n"))
        for column in range(len(header))
    ]
    parts = [[0]]
    for column in range(1, len(header)):
        if parts[-1][1:] and sum(widths[index] for index in (*parts[-1], column)) - _GAP > room:
            parts.append([0])
        parts[-1].append(column)
    for number, part in enumerate(parts):
        if number:
            print()
        titles, *cells = ([row[column] for column in part] for row in (header, *rows))
        print_table(titles, [[row] for row in cells])


def print_error(heading: str, error: HipshipError) -> None:
    lines = [f"{heading}: {error.message}"]
    if error.remedy:
        lines.append(f"  {error.remedy}")
    if error.log:
        lines.append(f"  Log: {error.log}")
    print(printable("\n".join(lines)), file=sys.stderr)


def error_as_json(error: HipshipError) -> dict[str, object]:
    return {
        "message": error.message,
        "remedy": error.remedy,
        "log": str(error.log) if error.log else None,
        "findings": list(map(asdict, error.findings)) if isinstance(error, ProofError) else [],
    }


def exit_with_cell_errors(
    errors: Mapping[str, HipshipError], hints: Iterable[str] = ()
) -> NoReturn:
    """Print each error once, headed by the cells that it failed, and exit with the worst status."""
    for error in {id(error): error for error in errors.values()}.values():
        print_error(", ".join(cell for cell in errors if errors[cell] is error), error)
    for hint in hints:
        print(printable(hint), file=sys.stderr)
    statuses = [
        1 if type(error) is SdkUnavailableError else error.exit_status for error in errors.values()
    ]
    raise typer.Exit(max(statuses, default=0))


def make_listener() -> Listener:
    return _LiveProgress() if sys.stderr.isatty() else _PlainProgress()


def show_debug_log() -> None:
    """Print hipship's debug log as progress notes, which stay above the live display."""
    logger = logging.getLogger("hipship")
    logger.handlers = [_NoteHandler()]
    logger.setLevel(logging.DEBUG)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A closed standard error must not fail the command.
        with suppress(OSError):
            progress.note(self.format(record))


def _amount(step: Step) -> str:
    if not step.total_bytes:
        return ""
    return f"{step.done_bytes / 1e6:.0f} of {step.total_bytes / 1e6:.0f} MB"


def _outcome(step: Step) -> str:
    return f"{step.label}: {'stopped after' if step.failed else 'done in'} {step.seconds:.0f} s"


class _PlainProgress(Listener):
    """Shows steps as plain lines, for a log or a pipe."""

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
        sys.stderr.write(printable(message) + "\n")


class _LiveProgress(Listener):
    """Shows progress bars on a terminal, only while steps run, so that no result is overwritten."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._display: Progress | None = None
        self._tasks: dict[Step, TaskID] = {}

    def started(self, step: Step) -> None:
        with self._mutex:
            self._display = self._display or _start_display()
            self._tasks[step] = self._display.add_task(
                printable(step.label), total=step.total_bytes, amount=_amount(step)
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
                self._display.console.out(printable(message), highlight=False)
            else:
                print(printable(message), file=sys.stderr)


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
