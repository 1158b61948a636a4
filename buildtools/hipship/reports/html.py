"""One HTML page, which needs no other file and runs no script."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hipship.reports.report import CHANGE_HEADER, Report, duration, lines_of, plain
from hipship.testing.journal import CellRecord

_LEVELS = {
    "hardware": "ran on that GPU",
    "emulated": "ran on an emulator of it",
    "host": "installs and loads; no GPU took part",
}


class _Markup(str):
    """Any other string is text, and is escaped."""


def _tag(tag: str, /, *children: str, **attributes: str) -> _Markup:
    def escaped(text: str) -> str:
        return text if isinstance(text, _Markup) else html.escape(plain(text))

    listed = "".join(
        f' {name.rstrip("_")}="{escaped(value)}"' for name, value in attributes.items()
    )
    return _Markup(f"<{tag}{listed}>{''.join(map(escaped, children))}</{tag}>")


def render_html(report: Report) -> str:
    style = Path(__file__).parent.joinpath("templates/report.css").read_text(encoding="utf-8")
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; """
            """style-src 'unsafe-inline'">""",
            _tag("title", f"{report.matrix.package}: {report.summary}"),
            _tag("style", _Markup(style)),
            *_body(report),
            "</html>\n",
        ]
    )


def _body(report: Report) -> Iterator[str]:
    outcome = "passed" if report.matrix.ok else "failed"
    badge = _tag("span", "no failure" if report.matrix.ok else "failed", class_=f"badge {outcome}")
    yield _tag("h1", report.matrix.package, " ", badge)
    last = max((cell.finished for cell in report.cells), default="")
    when = f" · last result {last[:16].replace('T', ' ')} UTC" if last else ""
    yield _tag("p", report.summary, _tag("span", when, class_="quiet"))
    if report.rows:
        rows = (
            [_tag("th", name, scope="row"), *map(_square, row)] for name, row in report.rows.items()
        )
        yield _table(["SDK", *report.archs], rows, "grid")
        keys = (
            _tag("span", _tag("b", name, class_=f"key {name}"), f" {text}")
            for name, text in _LEVELS.items()
        )
        yield _tag("p", *keys, class_="legend quiet")
    remarkable = report.remarkable
    if report.failed_builds or remarkable:
        yield _tag("h2", "Failures and remarks")
    for build in report.failed_builds:
        yield _details(build.id, "failed", build.reason, {}, build.log_tail)
    yield from map(_about, remarkable)
    if report.changes:
        yield _tag("h2", "What changed")
        yield _table(
            CHANGE_HEADER, ([_tag("td", text) for text in row] for row in report.change_rows)
        )
    elif report.has_earlier:
        yield _tag("p", "Nothing changed against the earlier run.")
    shown = {cell.key for cell in remarkable}
    if others := [cell for cell in report.cells if cell.key not in shown]:
        yield _tag("h2", "Other cells" if remarkable else "Cells")
        yield from map(_about, others)
    if report.builds:
        yield _tag("h2", "Builds")
        facts = (
            (
                each.id,
                each.status,
                " ".join(each.archs),
                ", ".join(p.name for p in each.patches),
                duration(each.seconds),
            )
            for each in report.builds
        )
        header = ["cell", "status", "architectures", "patches", "time"]
        yield _table(header, ([_tag("td", text) for text in row] for row in facts))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "list") -> str:
    head = _tag("tr", *(_tag("th", title, scope="col") for title in header))
    body = _tag("tbody", *(_tag("tr", *row) for row in rows))
    return _tag("div", _tag("table", _tag("thead", head), body, class_=kind), class_="wide")


def _anchor(label: str) -> str:
    return label.replace(" ", "-")


def _square(cell: CellRecord | None) -> str:
    if cell is None:
        return _tag("td", "not in the matrix", class_="none")
    first, *others = lines_of(cell)
    classes = [cell.status, cell.level or "", "marked" * bool(cell.marks and cell.level)]
    lines = [_tag("b", first), *(_tag("span", line) for line in others)]
    link = _tag("a", *lines, href=f"#{_anchor(cell.label)}", title=cell.reason[:300])
    return _tag("td", link, class_=" ".join(filter(None, classes)))


def _about(cell: CellRecord) -> str:
    facts = {
        "shows": cell.describe,
        "tests": f"{cell.tests.ran} ran, {cell.tests.skipped} skipped" if cell.tests else "",
        "device": cell.device,
        "to run it again": cell.reproduce,
    }
    return _details(cell.label, cell.status, cell.reason, facts, cell.log_tail)


def _details(label: str, status: str, reason: str, facts: dict[str, str], log: str) -> str:
    """The anchor is inside, so that following a link opens it."""
    pairs = (
        tag for name, text in facts.items() if text for tag in (_tag("dt", name), _tag("dd", text))
    )
    return _tag(
        "details",
        _tag(
            "summary",
            _tag("b", label),
            " ",
            _tag("span", status, class_=f"badge {status}"),
            " ",
            reason,
        ),
        _tag(
            "div",
            _tag("dl", *pairs),
            *([_tag("pre", _tag("code", log))] if log else []),
            id=_anchor(label),
        ),
        **({"open": ""} if status == "failed" else {}),
    )
