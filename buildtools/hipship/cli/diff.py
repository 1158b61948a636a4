"""`hipship diff`: its flags and its output."""

from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from hipship.cli import findings, options
from hipship.diff import compare
from hipship.rocm.architectures import split_list


def command(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", parser=options.path, help="An artifact or a directory.")
    ],
    new: Annotated[Path, typer.Argument(metavar="NEW", parser=options.path, help="The new one.")],
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="Accept losses with this finding code. Repeatable."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare two artifacts or two output directories, and fail if something was lost."""
    changes = compare(old, new, split_list(code.lower() for code in allow or ()))
    if as_json:
        findings.end(changes, {})
    for file, its_changes in groupby(changes, lambda change: change.file):
        print(findings.one_line(file))
        findings.print_findings(list(its_changes))
        print()
    findings.end(changes)
