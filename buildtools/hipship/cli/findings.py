"""The findings of audit, doctor and diff, as text or JSON, and the exit status."""

import json
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import NoReturn

import typer

from hipship.cli import output
from hipship.util.findings import Finding, Severity

_ORDER: tuple[Severity, ...] = ("error", "warning", "note")
_MOST_OF_A_KIND = 12


def print_findings(findings: Sequence[Finding]) -> None:
    """The worst first, and a remedy once for all that it serves."""

    def kind_of(finding: Finding) -> tuple[int, str, str]:
        return _ORDER.index(finding.severity), finding.code, finding.remedy

    lines = []
    for (_, code, remedy), group in groupby(sorted(findings, key=kind_of), kind_of):
        alike = list(group)
        for finding in alike[:_MOST_OF_A_KIND]:
            lines.append(f"{finding.severity}: {finding.message} [{code}]")
            lines += [f"  Waived: {why}"] if (why := getattr(finding, "waived", None)) else []
        if more := len(alike[_MOST_OF_A_KIND:]):
            lines.append(f"  and {more} more, which --json lists")
        lines += [f"  {remedy}"] if remedy and alike[0].severity != "note" else []
    for line in lines:
        print(one_line(line))


def one_line(text: str) -> str:
    """A file's name can't pass for a line of ours, or turn the rest of one around."""
    return output.as_text(re.sub(r"[\n\u2028-\u202e\u2066-\u2069]", "?", text))


def end(findings: Sequence[Finding], document: Mapping[str, object] | None = None) -> NoReturn:
    """With the document if --json was given, else with a count."""
    counts = Counter(finding.severity for finding in findings)
    if document is not None:
        # Written as it is made: --kernels can give hundreds of megabytes.
        json.dump({**document, "findings": list(map(asdict, findings))}, sys.stdout, indent=2)
        print()
    else:
        words = [
            f"{counts[each]} {each}{'s' * (counts[each] > 1)}" for each in _ORDER if counts[each]
        ]
        print(", ".join(words) or "no findings")
    raise typer.Exit(int(counts["error"] > 0))
