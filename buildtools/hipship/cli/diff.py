"""`hipship diff`."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from hipship.cli import findings, options
from hipship.diff import LOSSES, compare
from hipship.rocm.architectures import split_list
from hipship.util.errors import BadInputError, unknown


def command(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", parser=options.path, help="An artifact or a folder.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", parser=options.path, help="Its successor.")],
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="A kind of loss that is meant. Repeats."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare two artifacts or two dist folders, and fail if something was lost."""
    allowed = split_list(code.lower() for code in allow or ())
    for code in (code for code in allowed if code not in LOSSES):
        raise BadInputError(f"--allow: {unknown('loss', code, LOSSES)}")
    changes = [
        replace(each, severity="note") if each.code in allowed else each
        for each in compare(old, new)
    ]
    for file, its_changes in () if as_json else groupby(changes, lambda change: change.file):
        print(findings.one_line(file))
        findings.print_findings(list(its_changes))
        print()
    findings.end(changes, {} if as_json else None)
