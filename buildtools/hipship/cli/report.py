from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hipship.cli import options, output
from hipship.util import progress
from hipship.util.errors import BadInputError

if TYPE_CHECKING:
    from hipship.reports.report import Report


def _file(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=text)


def command(
    results: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="RESULTS",
            parser=options.path,
            help="Folders with results, at any depth. Default: dist/results.",
            show_default=False,
        ),
    ] = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(
            "--against",
            metavar="DIR",
            parser=options.path,
            help="Earlier results to compare with. Repeats.",
        ),
    ] = None,
    html: Annotated[Path | None, _file("--html", "Write one self-contained page.")] = None,
    junit: Annotated[Path | None, _file("--junit", "Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, _file("--markdown", "Write a job summary.")] = None,
    as_json: options.Json = False,
) -> None:
    """Merge runs and shards into one matrix. Fails if a cell failed or has no result."""
    # Slow to import, and a cached build needs none of it.
    from hipship.reports.html import render_html
    from hipship.reports.junit import render_junit
    from hipship.reports.render import render_markdown
    from hipship.reports.report import make_report
    from hipship.testing.journal import has_no_journal, read_runs

    places = results or [options.DEFAULT_OUTPUT / "results"]
    report = make_report(read_runs(places), read_runs(against) if against else None)
    # A job that left an empty folder is no pass, even if no other job knew of its cells.
    empty = list(filter(has_no_journal, places)) if report.cells or report.builds else places
    if empty:
        message = f"there are no results in {', '.join(map(str, empty))}"
        if report.matrix.ok:
            raise BadInputError(message, "Run `hipship test` first.")
        progress.note(message)
    if against and not report.has_earlier:
        progress.note("--against: there are no results to compare with")
    written = []
    for file, render in ((html, render_html), (junit, render_junit), (markdown, render_markdown)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            # In place: it may be a pipe, or a file that a CI system holds open.
            file.write_text(render(report), encoding="utf-8")
            progress.note(f"wrote {file}")
            written.append(str(file.absolute()))
    if as_json:
        output.print_json({**report.as_json(), "written": written})
    else:
        _print(report)
    raise typer.Exit(0 if report.matrix.ok else 1)


def _print(report: "Report") -> None:
    from hipship.reports.report import CHANGE_HEADER, lines_of, verdict_of

    if report.rows:
        rows = [
            [name, *("\n".join(lines_of(cell)) if cell else "" for cell in row)]
            for name, row in report.rows.items()
        ]
        output.print_grid(["SDK", *report.archs], rows)
    remarks = [f"{build.id} was not built: {build.reason}" for build in report.failed_builds]
    for cell in report.remarkable:
        remarks.append(f"{cell.label}: {verdict_of(cell)}: {cell.reason}")
        remarks += (
            [f"  To run it again: {cell.reproduce}"]
            if cell.status == "failed" and cell.reproduce
            else []
        )
    if remarks:
        # Indented, so that no line of a test's output is a command to a CI system.
        print("\n" + "\n".join(output.as_text(line).replace("\n", "\n  | ") for line in remarks))
    if report.changes:
        print()
        output.print_table(CHANGE_HEADER, [report.change_rows])
    print(output.as_text(f"\n{report.matrix.package}: {report.summary}"))
