"""The result of a check. Every command that checks something reports a list of findings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """One error, warning or note. Its fields, and those of a subclass, are its JSON keys."""

    code: str
    severity: Severity
    message: str
    remedy: str

    def details(self) -> list[str]:
        """Return the lines to print below the message, with their indentation."""
        return []

    def shows_remedy(self) -> bool:
        """Return whether text output prints the suggested fix. JSON output always has it."""
        return self.severity != "note"


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
