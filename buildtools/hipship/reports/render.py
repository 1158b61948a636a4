"""A job summary, in the Markdown that GitHub and GitLab show."""

import re
from collections.abc import Iterator, Sequence

from hipship.reports.report import CHANGE_HEADER, Report, lines_of, plain, verdict_of
from hipship.testing.journal import CellRecord

_SIGNS = {"passed": "✅", "failed": "❌", "skipped": "⚪"}
_LOG_LINES = 40
_REASON_LIMIT = 1000
# GitHub drops a summary of more than 1 MiB.
_SIZE_LIMIT = 900_000


def render_markdown(report: Report) -> str:
    blocks, size = [], 0
    for block in _blocks(report):
        size += len(block.encode())
        if size > _SIZE_LIMIT:
            blocks.append("The rest is left out for its size. The HTML report has it all.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    sign = _SIGNS["passed" if report.matrix.ok else "failed"]
    yield f"## {sign} {_code(report.matrix.package)}: {report.summary}"
    if report.rows:
        rows = [[_code(name), *map(_cell, row)] for name, row in report.rows.items()]
        yield _table(["SDK", *map(_code, report.archs)], rows)
    for build in report.failed_builds:
        yield _details(f"{_code(build.id)} was not built", build.reason, "", build.log_tail)
    for cell in report.remarkable:
        heading = f"{_code(cell.label)}: {verdict_of(cell)}"
        yield _details(heading, cell.reason, cell.reproduce, cell.log_tail)
    if report.changes:
        rows = [[kind, *map(_code, others)] for kind, *others in report.change_rows]
        yield "### What changed\n\n" + _table(CHANGE_HEADER, rows)
    elif report.has_earlier:
        yield "Nothing changed against the earlier run."


def _cell(cell: CellRecord | None) -> str:
    if cell is None:
        return ""
    lines = [_code(line) if line == cell.backend else line for line in lines_of(cell)]
    return f"{_SIGNS[cell.status]} {'<br>'.join(lines)}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines
    )


def _details(heading: str, reason: str, command: str, log: str) -> str:
    end = "\n".join(line[:400] for line in plain(log).split("\n")[-_LOG_LINES:])
    parts = filter(None, [reason[:_REASON_LIMIT], command and f"To run it again: {command}", end])
    return "\n\n".join([f"### {heading}", *map(_fenced, parts)])


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = " ".join(plain(text).split())
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{text}{space}{ticks}"


def _fenced(text: str) -> str:
    text = plain(text)
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"
