"""Results go to standard output, and everything else to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NoReturn

import typer

from hipship.base.errors import HipshipError, ProofError, SdkUnavailableError

_STYLES = {"built": "green", "cached": "green", "passed": "green", "failed": "bold red"}


def as_text(text: str) -> str:
    """A tool's output or a file's name can't drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def print_json(value: Mapping[str, object]) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], groups: Iterable[Iterable[Sequence[str]]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold", no_wrap=title != header[-1])
    for number, rows in enumerate(groups):
        if number:
            table.add_row()
        for row in rows:
            table.add_row(*(Text(as_text(cell), _STYLES.get(cell, "")) for cell in row))
    if sys.stdout.isatty():
        Console().print(table)
        return
    # In a log or a pipe, a row stays on its line.
    console = Console(width=1000)
    with console.capture() as rendered:
        console.print(table)
    print("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def print_error(heading: str, error: HipshipError) -> None:
    lines = [f"{heading}: {error.message}"]
    lines += [f"  {error.remedy}"] if error.remedy else []
    lines += [f"  Log: {error.log}"] if error.log else []
    print(as_text("\n".join(lines)), file=sys.stderr)


def error_as_json(error: HipshipError) -> dict[str, object]:
    return {
        "message": error.message,
        "remedy": error.remedy,
        "log": error.log and str(error.log),
        "findings": list(map(asdict, error.findings)) if isinstance(error, ProofError) else [],
    }


def end_with_cells(errors: Mapping[str, HipshipError], hints: Iterable[str] = ()) -> NoReturn:
    """Print each error once, under all the cells that it failed, and exit."""
    for error in {id(error): error for error in errors.values()}.values():
        print_error(", ".join(cell for cell in errors if errors[cell] is error), error)
    for hint in hints:
        print(as_text(hint), file=sys.stderr)
    statuses = [
        1 if isinstance(error, SdkUnavailableError) else error.exit_status
        for error in errors.values()
    ]
    raise typer.Exit(max(statuses, default=0))
