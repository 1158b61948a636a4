"""Reads the test counts and failures of pytest, unittest, GoogleTest, CTest and JUnit XML."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from hipship.util.documents import Stored

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OUTCOME = r"\d+ (?:subtests )?(?:x?passed|x?failed|skipped|deselected|warnings?|errors?|rerun)"
_PYTEST_COUNTS = re.compile(rf"^=* ?((?:{_OUTCOME}, )*{_OUTCOME}|no tests ran) in [\d.]+s", re.M)
_UNITTEST_COUNTS = re.compile(r"^Ran (\d+) tests? in [\d.]+s\s+\w+(.*)", re.M)
_GTEST_COUNTS = re.compile(
    r"^\[=+\] (\d+) tests? from .* ran\.(?:.*\n\[ +PASSED +\] (\d+) test)?"
    r"(?:.*\n\[ +SKIPPED +\] (\d+) test)?",
    re.M,
)
_CTEST_COUNTS = re.compile(r"^\d+% tests passed(?:, (\d+) tests? failed)?.* out of (\d+)", re.M)
_CTEST_NONE = re.compile(r"^No tests were found", re.M)
_CTEST_SKIP = re.compile(r"^\s+\d+ - .* \(Skipped\)", re.M)

# The lists that end a run. They have one line for each failure that the summary line counts.
_PYTEST_ID = r"[^\s\[]+(?:::[^\s\[]+|\.py)(?:\[.*?\])?"
_PYTEST = re.compile(rf"^(?:FAILED|ERROR|SUBFAIL\w*[\[(].*?[\])]) ({_PYTEST_ID})(?: - |$)", re.M)
_UNITTEST = re.compile(r"(?:^=+\n(?:FAIL|ERROR)|^UNEXPECTED SUCCESS): (\w+) \(([\w.]+)\)", re.M)
_GTEST = re.compile(r"^\[  FAILED  \] ([^\s,]+\.[^\s,]+)(?:, where .*?)?( \(\d+ ms\))?$", re.M)
_CTEST = re.compile(r"^\s+\d+ - (.+?) \((?!Skipped|Disabled)[^()]+\)(?:\s+[^()\n]*)?$", re.M)
_CTEST_LIST = re.compile(r"^The following tests FAILED:\n((?:\s+\d+ - .*\n?)+)", re.M)
# What is printed as a test ends, which is all that a crash or the time limit leaves.
_FAILURE_AS_IT_HAPPENS = [
    re.compile(rf"^({_PYTEST_ID}) (?:FAILED|ERROR)\b", re.M),
    re.compile(rf"^\[gw\d+\] .*?(?:FAILED|ERROR) ({_PYTEST_ID}) *$", re.M),
    re.compile(r"^\w+ \(([\w.]+)\) \.\.\. (?:FAIL|ERROR)$", re.M),
    re.compile(r"^ *\d+/\d+ Test +#\d+: (.+?) \.* ?\*\*\*(?!Skipped|Not Run \(Disabled)", re.M),
]
_PROGRESS = re.compile(r"^(?:\S+\.py )?([.sxXuFE]+)(?: +\[ *\d+%\]|Fatal Python error.*)?$", re.M)
_STOPPED = re.compile(r"^!+ (.*(?:stopping after|Interrupt|Exit).*?) !+$", re.M)


class TestCounts(Stored):
    """How many tests ran, so that a run in which all were skipped is not taken for a pass."""

    ran: int
    skipped: int


class SummaryLine(NamedTuple):
    """The line at the end of a test runner's output that counts the tests."""

    position: int
    ran: int
    skipped: int
    failed: int


def total(counts: list[TestCounts]) -> TestCounts | None:
    ran, skipped = sum(count.ran for count in counts), sum(count.skipped for count in counts)
    return TestCounts(ran=ran, skipped=skipped) if counts else None


def counts_in_output(output: str) -> TestCounts | None:
    """Return the total of the summary lines in a command's output, or None if it has none."""
    summaries = _summary_lines(_COLOUR.sub("", output))
    return total([TestCounts(ran=summary.ran, skipped=summary.skipped) for summary in summaries])


def _summary_lines(output: str) -> Iterator[SummaryLine]:
    for line in _PYTEST_COUNTS.finditer(output):
        numbers = {word: int(number) for number, word in re.findall(r"(\d+) (\w+)", line[1])}
        ran = sum(numbers.get(word, 0) for word in ("passed", "failed", "xpassed"))
        # As in pytest's JUnit XML: an expected failure shows nothing to work, and need not run.
        skipped = numbers.get("skipped", 0) + numbers.get("xfailed", 0)
        failed = sum(numbers.get(word, 0) for word in ("failed", "error", "errors"))
        yield SummaryLine(line.start(), ran, skipped, failed)
    for line in _UNITTEST_COUNTS.finditer(output):
        numbers = {word: int(number) for word, number in re.findall(r"(\w[\w ]*)=(\d+)", line[2])}
        skipped = numbers.get("skipped", 0)
        failed = sum(
            numbers.get(word, 0) for word in ("failures", "errors", "unexpected successes")
        )
        yield SummaryLine(line.start(), max(0, int(line[1]) - skipped), skipped, failed)
    for line in _GTEST_COUNTS.finditer(output):
        skipped = int(line[3] or 0)
        ran = max(0, int(line[1]) - skipped)
        yield SummaryLine(line.start(), ran, skipped, ran - int(line[2] or ran))
    lines = list(_CTEST_COUNTS.finditer(output))
    for line, end in zip(lines, [*(line.start() for line in lines[1:]), len(output)], strict=False):
        skipped = len(_CTEST_SKIP.findall(output, line.end(), end))
        yield SummaryLine(line.start(), max(0, int(line[2]) - skipped), skipped, int(line[1] or 0))
    for line in _CTEST_NONE.finditer(output):
        yield SummaryLine(line.start(), 0, 0, 0)


def _junit_cases(file: Path) -> list[ElementTree.Element] | None:
    """Return the test cases of a JUnit XML file, or None if it can't be read."""
    try:
        return list(ElementTree.parse(file).iter("testcase"))
    except (OSError, ElementTree.ParseError, LookupError, ValueError):  # Or a strange encoding.
        return None


def counts_in_junit(file: Path) -> TestCounts | None:
    cases = _junit_cases(file)
    if cases is None:
        return None
    skipped = sum(
        case.find("skipped") is not None or case.get("status") in ("notrun", "disabled")
        for case in cases
    )
    return TestCounts(ran=len(cases) - skipped, skipped=skipped)


@dataclass(frozen=True)
class FailedTests:
    names: list[str]
    # How many more failed, by the runner's own count.
    unnamed: int
    # pytest's reason for leaving the remaining tests out.
    stopped: str
    # Whether the last test runner in the output reports a failure.
    is_final: bool


def find_failed_tests(output: str, junit: Path, source: str) -> FailedTests:
    """Find failed tests in a command's output and JUnit file. Names lose the `source` prefix."""
    output = _COLOUR.sub("", output)
    summaries = sorted(_summary_lines(output))
    listed, in_file = list(_listed_failures(output)), list(_failures_in_junit(junit))
    unnamed = sum(summary.failed for summary in summaries) - len(listed)
    # The file has the last run's failures, which may be the ones that are listed.
    unnamed = max(0, unnamed - max(0, len(in_file) - len(_PYTEST.findall(output))))
    unfinished = output[summaries[-1].position :] if summaries else output
    so_far = [name for pattern in _FAILURE_AS_IT_HAPPENS for name in pattern.findall(unfinished)]
    marks = "".join(_PROGRESS.findall(unfinished))
    if summaries or not (listed or in_file):
        unnamed += max(0, marks.count("F") + marks.count("E") - len(so_far))
    # pytest's names start at a directory that differs from one runtime to the next.
    prefix = re.compile(rf"^(\.\./)*({re.escape(source)}/|{re.escape(Path(source).name)}[/.])")
    printed = [*listed, *so_far]
    names = {_dotted(name): name for name in (prefix.sub("", name) for name in printed)}
    for name in (prefix.sub("", name) for name in in_file):
        if _dotted(name) not in names and not _is_listed_under_another_path(_dotted(name), names):
            names[_dotted(name)] = name
    stopped = _STOPPED.search(output)
    is_final = bool(in_file or (summaries and summaries[-1].failed))
    return FailedTests(list(names.values()), unnamed, stopped[1] if stopped else "", is_final)


def _listed_failures(output: str) -> Iterator[str]:
    yield from _PYTEST.findall(output)
    for name, place in _UNITTEST.findall(output):
        # Before Python 3.11, the place is the class alone.
        yield place if place.endswith(f".{name}") else f"{place}.{name}"
    # GoogleTest names a test with its time as it fails, and again at the end unless it is brief.
    lines = _GTEST.findall(output)
    timed, at_end = [name for name, ms in lines if ms], [name for name, ms in lines if not ms]
    yield from max(timed, at_end, key=len)
    for rows in _CTEST_LIST.findall(output):
        yield from _CTEST.findall(rows)


def _failures_in_junit(file: Path) -> Iterator[str]:
    for case in _junit_cases(file) or ():
        group, name = case.get("classname", ""), case.get("name", "")
        for child in case:
            if child.tag in ("failure", "error"):
                yield name if group in ("", name) else f"{group}.{name}"


def _dotted(name: str) -> str:
    """Return `tests/test_a.py::test_b[1]` as JUnit has it: `tests.test_a.test_b[1]`."""
    path, bracket, parameters = name.partition("[")
    return re.sub(r"\.py::|::|/", ".", path.removesuffix(".py")) + bracket + parameters


def _is_listed_under_another_path(name: str, others: Iterable[str]) -> bool:
    """Tell whether `others` has this dotted test name with more or fewer directories in front."""
    return any(name.endswith(f".{other}") or other.endswith(f".{name}") for other in others)


def pattern_for(name: str) -> str:
    """Return the pattern for `known-failures.tests` that fits just this test."""
    return name.replace("*", r"\*")


def is_named_by(name: str, patterns: Iterable[str]) -> bool:
    """Tell whether a pattern matches a test's name, or its end after a separator. `*` is wild."""
    for pattern in patterns:
        pieces = re.split(r"(?<!\\)\*", _dotted(pattern))
        expression = ".*".join(re.escape(piece.replace(r"\*", "*")) for piece in pieces)
        if re.fullmatch(rf"([^\[]*\.)?{expression}(\[.*\])?", _dotted(name)):
            return True
    return False
