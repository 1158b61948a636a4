"""Checks a test run against the recipe's test.expect and test.known-failures."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hipship.config.cells import CellId
from hipship.config.model import Expectation, KnownFailure
from hipship.testing.output_parsers import is_named_by, pattern_for
from hipship.util.errors import HipshipError, StepFailedError, join_names

_MAX_NAMES = 20


@dataclass(frozen=True)
class Failure:
    error: HipshipError
    # The names of the tests that failed, if it is a failure of tests.
    tests: Sequence[str] = ()
    # For a failure of the test command that no test accounts for: how the command ended.
    ending: str = ""


@dataclass(frozen=True)
class ClassifiedFailures:
    """A test cell's errors, split into new and known, and keyed by build, such as rocm7.2-wheel."""

    new: Mapping[CellId, Sequence[HipshipError]]
    known: Mapping[CellId, Sequence[HipshipError]]
    # The reasons of the entries that excused something.
    reasons: Sequence[str]


def classify_failures(
    entries: Sequence[KnownFailure], failures: Mapping[CellId, Sequence[Failure]]
) -> ClassifiedFailures:
    """Split a cell's failures into new ones and ones that its known-failures `entries` excuse."""
    new: dict[CellId, list[HipshipError]] = {}
    known: dict[CellId, list[HipshipError]] = {}
    reasons = []
    endings = (failure.ending for own in failures.values() for failure in own)
    first_ending = next(filter(None, endings), "")
    for origin, own in failures.items():
        for failure in own:
            excusing = [entry for entry in entries if _excuses(entry, failure, first_ending)]
            patterns = [pattern for entry in excusing for pattern in entry.tests]
            others = [name for name in failure.tests if not is_named_by(name, patterns)]
            if excusing and not others:
                known.setdefault(origin, []).append(_known_error(failure))
                reasons += [entry.reason for entry in excusing]
            elif entries and isinstance(failure.error, StepFailedError):
                new.setdefault(origin, []).append(_new_error(failure, others))
            else:
                new.setdefault(origin, []).append(failure.error)
    return ClassifiedFailures(new, known, list(dict.fromkeys(reasons)))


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
    return StepFailedError(f"{join_names(failure.tests, _MAX_NAMES)} failed", log=failure.error.log)


def _new_error(failure: Failure, tests: Sequence[str]) -> HipshipError:
    """Return the error for an unexpected failure, with the known-failures line to excuse it."""
    error = failure.error
    advice = "If this is known too, put this line in a [[test.known-failures]] table:"
    if tests:
        message = f"{join_names(tests, _MAX_NAMES)} failed, which no known failure names"
        patterns = json.dumps(list(map(pattern_for, tests)), ensure_ascii=False)
        return StepFailedError(message, f"{advice} tests = {patterns}", error.log)
    remedy = f"{error.remedy} {advice} message = {json.dumps(error.message, ensure_ascii=False)}"
    return StepFailedError(error.message, remedy.strip(), error.log)


def check_expectations(
    expectations: Sequence[Expectation], cell: CellId, line: str, switched: Mapping[str, bool]
) -> tuple[list[Failure], list[str]]:
    """Check the line that test.describe printed against a cell's test.expect entries.

    `switched` has the features that --with and --without changed. Return the failures, and a note
    for each entry that such a flag waives.
    """
    failures, notes = [], []
    for expectation in expectations:
        if _starts_with(line, expectation.shows):
            continue
        if flag := _flag_that_lifts(expectation, line, switched):
            notes.append(f"with {flag}, it need not show {expectation.shows!r}")
            continue
        remedy = "Something fell back. If that is now right, change test.expect."
        if False in switched.values():
            remedy += " If --without is the cause, name that feature in the expectation's `needs`."
        message = f"{cell} should show {expectation.shows!r}, but shows {line!r}"
        failures.append(Failure(StepFailedError(message, remedy)))
    return failures, notes


def _flag_that_lifts(expectation: Expectation, line: str, switched: Mapping[str, bool]) -> str:
    for name, is_on in switched.items():
        if is_on and _starts_with(line.lower(), name.lower()):
            return f"--with {name}"
        is_named = _starts_with(expectation.shows.lower(), name.lower())
        if not is_on and (is_named or name in expectation.needs):
            return f"--without {name}"
    return ""


def _starts_with(line: str, words: str) -> bool:
    """Tell whether a line starts with these whole words."""
    return bool(re.match(rf"{re.escape(words)}(?![\w-])", line))
