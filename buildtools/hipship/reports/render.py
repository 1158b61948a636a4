"""Renders a report as an HTML page, a Markdown job summary or JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hipship.reports.report import CHANGE_HEADER, Report, cell_lines, format_duration, status_word
from hipship.testing.journal import CellRecord
from hipship.util.templates import render_template

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Characters that XML forbids, that control a terminal, or that reverse the direction of text.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_STATUS_ICONS = {"passed": "✅", "failed": "❌", "skipped": "⚪"}
_MAX_LOG_LINES, _MAX_LINE_LENGTH, _MAX_REASON_LENGTH = 40, 400, 1000
# GitHub drops a job summary of more than 1 MiB.
_MAX_MARKDOWN_BYTES = 900_000


def render_html(report: Report) -> str:
    names = {"change_header": CHANGE_HEADER, "cell_lines": cell_lines, "duration": format_duration}
    return _printable(render_template(__package__, "report.html", report=report, **names))


def render_markdown(report: Report) -> str:
    """Return a job summary for GitHub or GitLab, cut between blocks to fit GitHub's size limit."""
    blocks, size = [], 0
    for block in _markdown_blocks(report):
        size += len(block.encode())
        if size > _MAX_MARKDOWN_BYTES:
            blocks.append("The rest is left out for its size. The HTML report has it all.")
            break
        blocks.append(block)
    return "\n\n".join(blocks) + "\n"


def render_junit(report: Report) -> str:
    """Return JUnit XML with a suite for each SDK and configuration tested, and one for builds."""
    package = report.matrix.package
    root = Element("testsuites", name=_printable(package))
    for name, row in report.rows.items():
        suite = SubElement(root, "testsuite", name=_printable(name))
        suite.extend(_junit_case(f"{package}.{name}", cell) for cell in row if cell)
    if report.builds:
        suite, group = SubElement(root, "testsuite", name="builds"), f"{package}.builds"
        for build in report.builds:
            case = _element("testcase", classname=group, name=build.id, time=str(build.seconds))
            if build.status == "failed":
                case.append(_element("failure", build.log_tail, message=build.reason))
            suite.append(case)
    if report.changes:
        lines = [f"{kind}: {where}: {old} -> {new}" for kind, where, old, new in report.change_rows]
        root[-1].append(_element("system-out", "\n".join(["What changed:", *lines])))
    for parent in (root, *root):
        _add_junit_totals(parent)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _printable(text: str) -> str:
    """Remove terminal colours, normalize newlines, and replace unprintable characters with ?."""
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("?", text)


def _markdown_blocks(report: Report) -> Iterator[str]:
    icon = _STATUS_ICONS["passed" if report.matrix.ok else "failed"]
    yield f"## {icon} {_code_span(report.matrix.package)}: {report.summary}"
    if report.rows:
        rows = [[_code_span(name), *map(_markdown_cell, row)] for name, row in report.rows.items()]
        yield _markdown_table(["SDK", *map(_code_span, report.archs)], rows)
    for build in report.failed_builds:
        heading = f"{_code_span(build.id)} was not built"
        yield _markdown_section(heading, build.reason, "", build.log_tail)
    for cell in report.notable_cells:
        heading = f"{_code_span(cell.label)}: {status_word(cell)}"
        yield _markdown_section(heading, cell.reason, cell.reproduce, cell.log_tail)
    if report.changes:
        rows = [[kind, *map(_code_span, others)] for kind, *others in report.change_rows]
        yield "### What changed\n\n" + _markdown_table(CHANGE_HEADER, rows)
    elif report.has_earlier:
        yield "Nothing changed against the earlier run."


def _markdown_cell(cell: CellRecord | None) -> str:
    if cell is None:
        return ""
    return f"{_STATUS_ICONS[cell.status]} {'<br>'.join(cell_lines(cell, quote=_code_span))}"


def _markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        lines.append(" | ".join(text.replace("|", "\\|") for text in row))
    return "\n".join(f"| {line} |" for line in lines)


def _markdown_section(heading: str, reason: str, command: str, log: str) -> str:
    """Return a heading, then code blocks with the reason, the command and the end of the log."""
    texts = [reason[:_MAX_REASON_LENGTH]]
    if command:
        texts.append(f"To run it again: {command}")
    log_lines = _printable(log).split("\n")[-_MAX_LOG_LINES:]
    texts.append("\n".join(line[:_MAX_LINE_LENGTH] for line in log_lines))
    return "\n\n".join([f"### {heading}", *(_code_block(text) for text in texts if text)])


def _code_span(text: str) -> str:
    """Return the text as inline code, in which nothing is markup, a link or a mention."""
    text = " ".join(_printable(text).split())
    if "`" in text:
        text = f" {text} "
    fence = _fence(text, at_least=1)
    return f"{fence}{text}{fence}"


def _code_block(text: str) -> str:
    text = _printable(text)
    fence = _fence(text, at_least=3)
    return f"{fence}text\n{text}\n{fence}"


def _fence(text: str, at_least: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(at_least, longest + 1)


def _element(tag: str, text: str = "", **attributes: str) -> Element:
    element = Element(tag, {name: _printable(value) for name, value in attributes.items()})
    element.text = _printable(text)
    return element


def _junit_case(group: str, cell: CellRecord) -> Element:
    case = _element("testcase", classname=group, name=cell.label, time=str(cell.seconds))
    facts = {
        "level": cell.level,
        "backend": cell.backend,
        "device": cell.device,
        "marks": ", ".join(cell.marks),
    }
    known = [_element("property", name=name, value=text) for name, text in facts.items() if text]
    if known:
        SubElement(case, "properties").extend(known)
    if cell.status == "failed":
        details = "\n\n".join(filter(None, [cell.reproduce, cell.log_tail]))
        case.append(_element("failure", details, message=cell.reason))
    elif cell.status == "skipped":
        case.append(_element("skipped", message=cell.reason))
    # Most viewers show no properties, and a pass must not hide its level.
    case.append(_element("system-out", f"level: {cell.level or 'none'}\n{cell.reason}"))
    return case


def _add_junit_totals(parent: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        parent.set(name, str(len(list(parent.iter(tag)))))
    seconds = sum(float(case.attrib["time"]) for case in parent.iter("testcase"))
    parent.attrib.update(errors="0", time=f"{seconds:.2f}")
