"""Holds a test run against the recipe's expectations and known failures."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hipship.config.model import Expectation, KnownFailure
from hipship.patches.findings import listed
from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.test_output import is_named_by, pattern_for
from hipship.util.errors import HipshipError, StepFailedError

# The failures of a test run, and which of them the recipe's known failures excuse.

_MOST_NAMES = 20


@dataclass(frozen=True)
class Failure:
    error: HipshipError
    # The tests that failed, if that is what it is.
    tests: Sequence[str] = ()
    # For a failure of the test command that no test accounts for: how the command ended.
    ending: str = ""


@dataclass
class ClassifiedFailures:
    """A cell's failures by their subjects, such as rocm7.2-wheel."""

    new: dict[str, list[HipshipError]] = field(default_factory=dict)
    known: dict[str, list[HipshipError]] = field(default_factory=dict)
    # Of the entries that excused something.
    reasons: list[str] = field(default_factory=list)


def sort_failures(
    entries: Sequence[KnownFailure], failures: Mapping[str, Sequence[Failure]]
) -> ClassifiedFailures:
    """Sort a cell's failures into new and known ones. `entries` are those for the cell."""
    result = ClassifiedFailures()
    endings = (failure.ending for own in failures.values() for failure in own)
    first_ending = next(filter(None, endings), "")
    for subject, own in failures.items():
        for failure in own:
            excusing = [entry for entry in entries if _excuses(entry, failure, first_ending)]
            patterns = [pattern for entry in excusing for pattern in entry.tests]
            others = [name for name in failure.tests if not is_named_by(name, patterns)]
            if excusing and not others:
                result.known.setdefault(subject, []).append(_known_error(failure))
                result.reasons += [entry.reason for entry in excusing]
            elif entries and isinstance(failure.error, StepFailedError):
                result.new.setdefault(subject, []).append(_new_error(failure, others))
            else:
                result.new.setdefault(subject, []).append(failure.error)
    return replace(result, reasons=list(dict.fromkeys(result.reasons)))


def _excuses(entry: KnownFailure, failure: Failure, first_ending: str) -> bool:
    # A full disk or a stale lock is not the failure that is known.
    if not isinstance(failure.error, StepFailedError):
        return False
    if failure.tests:
        return any(is_named_by(name, entry.tests) for name in failure.tests)
    if entry.message:
        return entry.message in failure.error.message
    # An entry that names nothing excuses one failure, so every format must end in the same way.
    return not entry.tests and bool(failure.ending) and failure.ending == first_ending


def _known_error(failure: Failure) -> HipshipError:
    if not failure.tests:
        return failure.error
    return StepFailedError(f"{listed(failure.tests, _MOST_NAMES)} failed", log=failure.error.log)


def _new_error(failure: Failure, tests: Sequence[str]) -> HipshipError:
    error = failure.error
    if tests:
        message = f"{listed(tests, _MOST_NAMES)} failed, which no known failure names"
        line = f"tests = {json.dumps(list(map(pattern_for, tests)), ensure_ascii=False)}"
    else:
        message = error.message
        line = f"message = {json.dumps(message, ensure_ascii=False)}"
    advice = f"If this is known too, put this line in a [[test.known-failures]] table: {line}"
    return StepFailedError(
        message, advice if tests else f"{error.remedy} {advice}".strip(), error.log
    )


# What a cell's `describe` line must show, and what --with and --without change about that.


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
