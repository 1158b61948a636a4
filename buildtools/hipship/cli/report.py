"""`hipship report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.cli import options, output
from hipship.cli.options import option, path_option
from hipship.util import progress

if TYPE_CHECKING:
    from hipship.reports.report import Report


def command(
    results: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RESULTS",
            parser=options.path,
            help="Directories to search for results, at any depth. Default: dist/results.",
            show_default=False,
        ),
    ] = None,
    against: Annotated[
        list[Path] | None,
        path_option(
            "--against",
            "DIR",
            "Compare with the earlier results in this directory. Can be repeated.",
        ),
    ] = None,
    html: Annotated[Path | None, option("--html", "FILE", "Write a standalone HTML page.")] = None,
    junit: Annotated[Path | None, option("--junit", "FILE", "Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, option("--markdown", "FILE", "Write a CI job summary.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Merge the results of runs and shards into one report. Fail if a cell failed or is missing."""
    from hipship.reports.render import render_html, render_junit, render_markdown  # Slow to import.
    from hipship.reports.report import read_report

    report = read_report(results or [options.DEFAULT_OUTPUT / "results"], against or ())
    written = []
    for file, render in ((html, render_html), (junit, render_junit), (markdown, render_markdown)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            # Written in place, since it may be a pipe, or a file that a CI system holds open.
            file.write_text(render(report), encoding="utf-8")
            progress.note(f"wrote {file}")
            written.append(str(file.absolute()))
    if as_json:
        output.print_json({**report.as_json(), "written": written})
    else:
        _print_report(report)
    raise typer.Exit(0 if report.matrix.ok else 1)


def _print_report(report: "Report") -> None:
    from hipship.reports.report import CHANGE_HEADER, cell_lines, status_word

    rows = []
    for name, cells in report.rows.items():
        rows.append([name, *("\n".join(cell_lines(cell)) if cell else "" for cell in cells)])
    if rows:
        output.print_grid(["SDK", *report.archs], rows)
    remarks = [f"{build.id} was not built: {build.reason}" for build in report.failed_builds]
    for cell in report.notable_cells:
        remarks.append(f"{cell.label}: {status_word(cell)}: {cell.reason}")
        if cell.status == "failed" and cell.reproduce:
            remarks.append(f"  To run it again: {cell.reproduce}")
    if remarks:
        # Further lines get a prefix, so that a CI system takes no test output for a command.
        print("\n" + "\n".join(output.printable(line).replace("\n", "\n  | ") for line in remarks))
    if report.changes:
        print()
        output.print_table(CHANGE_HEADER, [report.change_rows])
    print(output.printable(f"\n{report.matrix.package}: {report.summary}"))
