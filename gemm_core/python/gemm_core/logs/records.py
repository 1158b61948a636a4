"""What a format is, and what its reader may find in one record."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gemm_core.logs.problem import Problem

NAMES = {
    "hipblaslt": "hipBLASLt",
    "rocblas": "rocBLAS",
    "cublaslt": "cuBLASLt",
    "cublas": "cuBLAS",
    "gemm-core": "gemm-core",
    "tunableop": "TunableOp",
}
_NOT_TEXT = re.compile(r"[^ -~]|[*`\\]|<br */?>")
# Editors and chat programs turn the dashes before a flag into one of these.
_LONG_DASH = re.compile(r"(?<!\S)[\u2013\u2014](?=[a-z]([A-Za-z_])?)")


class Call(NamedTuple):
    """A record of one or more GEMM calls."""

    library: str
    format: str
    problem: Problem
    calls: int = 1
    workspace: int | None = None
    solution: str | None = None
    kernel: str | None = None
    caller: str | None = None
    """The library that made this call, if the record shows it."""


class Query(NamedTuple):
    """A record of a query to a library's heuristic."""

    library: str


class Activity(NamedTuple):
    """Any other record of a library."""

    library: str


class Hint(NamedTuple):
    """Evidence for the advice with this code."""

    code: str
    detail: str = ""


class Failure(NamedTuple):
    """An error message."""

    library: str | None
    message: str


class Unreadable(NamedTuple):
    """A record that looks like a GEMM, but cannot be parsed."""

    reason: str
    text: str


Item = Call | Query | Activity | Hint | Failure | Unreadable


class UnreadableError(Exception):
    """Raised by a format's parser, with the reason, to give an `Unreadable`."""


def cleaned(line: str) -> str:
    """Remove stray bytes, Markdown marks and surrounding spaces from a line."""
    if not line.isascii():
        line = _LONG_DASH.sub(lambda dash: "--" if dash[1] else "-", line)
    return _NOT_TEXT.sub("", line.replace("\t", " ").replace("\xa0", " ")).strip()


class Record(NamedTuple):
    """The text of one log record, which may have been wrapped over several lines."""

    raw: str
    """The first line, from the marker on."""
    text: str
    """All lines, cleaned and joined with nothing between them."""
    is_cut: bool = False
    """Whether the file ends here, with no line break."""

    @property
    def without_spaces(self) -> str:
        """The text without spaces, since a copy from a terminal may lose those at line breaks."""
        return self.text.replace(" ", "")


class Format(NamedTuple):
    """How to find and parse the records of one log format."""

    marker: str
    """A pattern for the start of a record. For speed, each alternative begins with one literal
    character, preferably a rare one."""
    read: Callable[[Record], Iterable[Item]]
    fragment: str = ""
    """A pattern that counts only outside other records, as for a record whose start is missing."""
    end: re.Pattern[str] = re.compile("")
    """Matches the text without spaces once the record is complete."""
    continuation: Callable[[str, str], str | None] = lambda text, line: None
    """Takes the record so far and the next line, and returns the part that continues it, if any."""
    reads_line: bool = False
    """Whether the record is the whole line, with the text before its marker."""


def lines_with(pattern: str) -> Callable[[str, str], str | None]:
    """Return a `continuation` that accepts the lines which contain the pattern."""
    search = re.compile(pattern).search
    return lambda text, line: line if search(line) else None
