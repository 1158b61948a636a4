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
# What an editor or a chat makes of the dashes before a flag.
_LONG_DASH = re.compile(r"(?<!\S)[\u2013\u2014](?=[a-z]([A-Za-z_])?)")


class Call(NamedTuple):
    library: str
    format: str
    problem: Problem
    calls: int = 1
    workspace: int | None = None
    solution: str | None = None
    kernel: str | None = None
    caller: str | None = None
    """The library that made this call, where the record shows it."""


class Query(NamedTuple):
    """A heuristic was asked for a kernel."""

    library: str


class Activity(NamedTuple):
    """Any other record of a library."""

    library: str


class Clue(NamedTuple):
    """Grounds for advice."""

    code: str
    detail: str = ""


class Failure(NamedTuple):
    library: str | None
    message: str


class Unreadable(NamedTuple):
    reason: str
    text: str


Item = Call | Query | Activity | Clue | Failure | Unreadable


class UnreadableError(Exception):
    """The record looks like a GEMM, and does not state one."""


def cleaned(line: str) -> str:
    """Without stray bytes, Markdown's marks and the space at its ends."""
    if not line.isascii():
        line = _LONG_DASH.sub(lambda dash: "--" if dash[1] else "-", line)
    return _NOT_TEXT.sub("", line.replace("\t", " ").replace("\xa0", " ")).strip()


class Record(NamedTuple):
    raw: str
    """The first line, from the marker on."""
    text: str
    """All lines, cleaned and joined with nothing between them."""
    is_cut: bool = False
    """The file ends here, with no line break."""

    @property
    def squeezed(self) -> str:
        """A copy from a terminal may or may not keep the space at a line break, so none counts."""
        return self.text.replace(" ", "")


class Format(NamedTuple):
    marker: str
    """A pattern for the start of a record. For speed, each alternative begins with one plain
    character, and a rare one where it can."""
    read: Callable[[Record], Iterable[Item]]
    fragment: str = ""
    """Likewise, for what counts only outside other records, such as the rest of a headless one."""
    end: re.Pattern[str] = re.compile("")
    """What shows, in the squeezed text, that no more of the record follows."""
    continuation: Callable[[str, str], str | None] = lambda text, line: None
    """Given the record so far and the next line: the part of that line which belongs to it."""
    reads_line: bool = False
    """Whether the record is the whole line, with the text before its marker."""


def lines_with(pattern: str) -> Callable[[str, str], str | None]:
    """A continuation that takes the lines in which the pattern is found."""
    search = re.compile(pattern).search
    return lambda text, line: line if search(line) else None
