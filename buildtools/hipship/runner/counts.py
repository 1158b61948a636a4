"""How many tests ran, so that a run in which all were skipped is not taken for a pass."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from hipship.base.documents import Stored

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OUTCOME = r"\d+ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warnings?|errors?|rerun)"
_PYTEST = re.compile(rf"^=* ?((?:{_OUTCOME}, )*{_OUTCOME}|no tests ran) in [\d.]+s", re.M)
_UNITTEST = re.compile(r"^Ran (\d+) tests? in [\d.]+s\s+\w+(.*)", re.M)
_GTEST = re.compile(
    r"^\[=+\] (\d+) tests? from .* ran\.(?:.*\n\[ +PASSED +\] (\d+) test)?"
    r"(?:.*\n\[ +SKIPPED +\] (\d+) test)?",
    re.M,
)
_CTEST = re.compile(r"^\d+% tests passed(?:, (\d+) tests? failed)?.* out of (\d+)", re.M)
_CTEST_NONE = re.compile(r"^No tests were found", re.M)
_CTEST_SKIP = re.compile(r"^\s+\d+ - .* \(Skipped\)", re.M)


class TestCounts(Stored):
    ran: int
    skipped: int


class SummaryLine(NamedTuple):
    """The line with which a runner sums up."""

    position: int
    ran: int
    skipped: int
    failed: int


def total(counts: list[TestCounts]) -> TestCounts | None:
    ran, skipped = sum(each.ran for each in counts), sum(each.skipped for each in counts)
    return TestCounts(ran=ran, skipped=skipped) if counts else None


def without_colour(output: str) -> str:
    return _COLOUR.sub("", output)


def counts_in_output(output: str) -> TestCounts | None:
    """From the closing lines of pytest, unittest, GoogleTest and CTest."""
    closings = closing_lines(without_colour(output))
    return total([TestCounts(ran=closing.ran, skipped=closing.skipped) for closing in closings])


def closing_lines(output: str) -> list[SummaryLine]:
    """Return each runner's closing line, in the order in which they were printed."""
    return sorted(_closings(output))


def _closings(output: str) -> Iterator[SummaryLine]:
    for line in _PYTEST.finditer(output):
        numbers = {word: int(number) for number, word in re.findall(r"(\d+) (\w+)", line[1])}
        ran = sum(numbers.get(word, 0) for word in ("passed", "failed", "xpassed"))
        # As in pytest's JUnit XML: an expected failure shows nothing to work, and need not run.
        skipped = numbers.get("skipped", 0) + numbers.get("xfailed", 0)
        failed = sum(numbers.get(word, 0) for word in ("failed", "error", "errors"))
        yield SummaryLine(line.start(), ran, skipped, failed)
    for line in _UNITTEST.finditer(output):
        numbers = {word: int(number) for word, number in re.findall(r"(\w[\w ]*)=(\d+)", line[2])}
        skipped = numbers.get("skipped", 0)
        failed = sum(
            numbers.get(word, 0) for word in ("failures", "errors", "unexpected successes")
        )
        yield SummaryLine(line.start(), max(0, int(line[1]) - skipped), skipped, failed)
    for line in _GTEST.finditer(output):
        skipped = int(line[3] or 0)
        ran = max(0, int(line[1]) - skipped)
        yield SummaryLine(line.start(), ran, skipped, ran - int(line[2] or ran))
    lines = list(_CTEST.finditer(output))
    for line, end in zip(lines, [*(line.start() for line in lines[1:]), len(output)], strict=False):
        skipped = len(_CTEST_SKIP.findall(output, line.end(), end))
        yield SummaryLine(line.start(), max(0, int(line[2]) - skipped), skipped, int(line[1] or 0))
    for line in _CTEST_NONE.finditer(output):
        yield SummaryLine(line.start(), 0, 0, 0)


def junit_cases(file: Path) -> list[ElementTree.Element] | None:
    """Return the test cases of a JUnit XML file, or None if it can't be read."""
    try:
        return list(ElementTree.parse(file).iter("testcase"))
    except (OSError, ElementTree.ParseError, LookupError, ValueError):  # Or a strange encoding.
        return None


def counts_in_junit(file: Path) -> TestCounts | None:
    cases = junit_cases(file)
    if cases is None:
        return None
    skipped = sum(
        case.find("skipped") is not None or case.get("status") in ("notrun", "disabled")
        for case in cases
    )
    return TestCounts(ran=len(cases) - skipped, skipped=skipped)
