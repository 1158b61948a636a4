"""The outcome of a patch command, as text or JSON."""

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NoReturn, TextIO

import typer

from hipship.cli import output
from hipship.patches.check import PatchReport
from hipship.patches.findings import PatchFinding, has_error, listed
from hipship.patches.mismatch import side_by_side

# The remedy of these is the same every time, and no one has to act on it.
_WITHOUT_REMEDY = ("offset",)


def finish(
    report: PatchReport,
    as_json: bool,
    *,
    findings_are_the_result: bool = False,
    selections: Sequence[tuple[Sequence[str], PatchReport]] | None = None,
) -> NoReturn:
    if as_json:
        document = {"patches": _rows(report), "findings": list(map(asdict, report.findings))}
        if selections is not None:
            document["selections"] = [
                {"cells": cells, "patches": _rows(each)} for cells, each in selections
            ]
        output.print_json(document)
    elif selections and len(selections) > 1:
        for cells, each in selections:
            print(output.as_text(f"{listed(cells, 6)}:"))
            _print_statuses(each.statuses, indent="  ")
    else:
        _print_statuses(report.statuses)
    sys.stdout.flush()
    if not (as_json and findings_are_the_result):
        _print_findings(report.findings, sys.stdout if findings_are_the_result else sys.stderr)
    raise typer.Exit(int(has_error(report.findings)))


def _rows(report: PatchReport) -> list[dict[str, object]]:
    return [{"name": name, "status": status} for name, status in report.statuses.items()]


def _print_statuses(statuses: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, statuses.values()), default=0)
    lines = [f"{status:{width}}  {name}" for name, status in statuses.items()] or ["no patches"]
    print(output.as_text("\n".join(indent + line for line in lines)))


def _print_findings(findings: Sequence[PatchFinding], stream: TextIO) -> None:
    lines = []
    for finding, following in zip(findings, [*findings[1:], None], strict=False):
        lines += [f"{finding.severity}: {finding.message} [{finding.code}]", *side_by_side(finding)]
        is_repeated = following and following.remedy == finding.remedy
        lines += [] if is_repeated or finding.code in _WITHOUT_REMEDY else [f"  {finding.remedy}"]
    if len(findings) > 1:
        lines.append(_tally(finding.severity for finding in findings))
    if lines:
        print(output.as_text("\n".join(["", *lines])), file=stream)


def _tally(severities: Iterable[str]) -> str:
    counts = sorted(Counter(severities).items(), key=lambda item: "ewn".index(item[0][0]))
    return ", ".join(f"{count} {name}{'s' if count > 1 else ''}" for name, count in counts)
