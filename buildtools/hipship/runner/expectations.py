"""What a cell's `describe` line must show, and what --with and --without change about that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from hipship.base.errors import StepFailedError
from hipship.recipe.testing import Expectation
from hipship.runner.known_failures import Failure
from hipship.runner.subjects import ArtifactSet


@dataclass
class Checked:
    failures: list[Failure] = field(default_factory=list)
    # One for each expectation that a flag made void.
    notes: list[str] = field(default_factory=list)


def check_expectations(
    expectations: Sequence[Expectation], cell: str, subject: ArtifactSet, line: str
) -> Checked:
    """Hold the line that describes one format against the expectations for its cell."""
    checked = Checked()
    for expectation in expectations:
        if _shows(line, expectation.shows):
            continue
        if flag := _flag_that_voids(expectation, subject, line):
            checked.notes.append(f"with {flag}, it need not show {expectation.shows!r}")
            continue
        remedy = "Something fell back. If that is now right, change test.expect."
        if False in subject.switched.values():
            remedy += " If --without is the cause, name that feature in the expectation's `needs`."
        message = f"{cell} should show {expectation.shows!r}, but shows {line!r}"
        checked.failures.append(Failure(StepFailedError(message, remedy)))
    return checked


def _flag_that_voids(expectation: Expectation, subject: ArtifactSet, line: str) -> str:
    for name, is_on in subject.switched.items():
        if is_on and _shows(line.lower(), name.lower()):
            return f"--with {name}"
        is_needed = name in expectation.needs or _shows(expectation.shows.lower(), name.lower())
        if is_needed and not is_on:
            return f"--without {name}"
    return ""


def _shows(line: str, words: str) -> bool:
    return bool(re.match(rf"{re.escape(words)}(?![\w-])", line))
