"""Prints any command's findings as text or JSON, and sets the exit status from them."""

import json
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import NoReturn, TextIO

import typer

from hipship.cli import output
from hipship.util.findings import Finding, Severity, has_error

_WORST_FIRST: tuple[Severity, ...] = ("error", "warning", "note")
_MAX_SIMILAR = 12


def print_findings(
    findings: Sequence[Finding], *, keep_order: bool = False, file: TextIO | None = None
) -> None:
    """Print the findings, with one suggested fix below each run of similar ones.

    The worst come first and long runs are shortened, unless `keep_order` is set.
    """
    ordered = findings if keep_order else sorted(findings, key=_similarity)
    lines = []
    for _, group in groupby(ordered, _similarity):
        similar = list(group)
        shown = similar if keep_order else similar[:_MAX_SIMILAR]
        for finding in shown:
            lines += [f"{finding.severity}: {finding.message} [{finding.code}]", *finding.details()]
        if hidden := len(similar) - len(shown):
            lines.append(f"  and {hidden} more, which --json lists")
        if shown[0].remedy and shown[0].shows_remedy():
            lines.append(f"  {shown[0].remedy}")
    for line in lines:
        print(one_line(line), file=file)


def _similarity(finding: Finding) -> tuple[int, str, str]:
    return _WORST_FIRST.index(finding.severity), finding.code, finding.remedy


def one_line(text: str) -> str:
    """Replace line breaks and direction controls, with which a file name could fake our output."""
    return output.printable(re.sub(r"[\n\u2028-\u202e\u2066-\u2069]", "?", text))


def count_line(findings: Sequence[Finding]) -> str:
    """Return a summary such as `2 errors, 1 note`."""
    counts = Counter(finding.severity for finding in findings)
    words = []
    for severity in sorted(counts, key=_WORST_FIRST.index):
        words.append(f"{counts[severity]} {severity}{'s' if counts[severity] > 1 else ''}")
    return ", ".join(words) or "no findings"


def end(findings: Sequence[Finding], document: Mapping[str, object] | None = None) -> NoReturn:
    """Print the JSON document, or without one the counts, and exit with 1 if there is an error."""
    if document is None:
        print(count_line(findings))
    else:
        # As a stream, since `audit --kernels` can be very large.
        json.dump({**document, "findings": list(map(asdict, findings))}, sys.stdout, indent=2)
        print()
    raise typer.Exit(int(has_error(findings)))
