"""A finding that has a place, in a patch and in the tree."""

from collections.abc import Iterable
from dataclasses import dataclass

from hipship.base.findings import Finding


@dataclass(frozen=True)
class PatchFinding(Finding):
    patch: str | None = None
    patch_line: int | None = None
    file: str | None = None
    line: int | None = None
    suggestion: str | None = None
    hunk: int | None = None
    expected: tuple[str, ...] = ()
    found: tuple[str, ...] = ()


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
