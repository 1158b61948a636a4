"""The types that log parsers share: a record's text, what is parsed from it, and a log format."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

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


class Problem(NamedTuple):
    """A GEMM in the libraries' column-major terms: D[m, n] = op(A)[m, k] @ op(B)[k, n].

    None means that the log does not say, and "none" that the feature is not used. Every string is a
    plain word, so it is safe in a command or a spreadsheet.
    """

    m: int
    n: int
    k: int
    batch: int | None = 1
    trans_a: str = "N"
    trans_b: str = "N"
    a_type: str | None = None
    b_type: str | None = None
    c_type: str | None = None
    d_type: str | None = None
    compute_type: str | None = None
    with_c: bool | None = None
    bias: bool = False
    bias_type: str | None = None
    activation: str = "none"
    scale_a: str | None = "none"
    scale_b: str | None = "none"
    scale_c: bool | None = False
    scale_d: bool | None = False
    scale_alpha: bool | None = False
    aux: bool = False
    gradient: bool = False
    bias_gradient: str = "none"
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    ldd: int | None = None
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    stride_d: int | None = None
    backend: str | None = None

    @property
    def flops(self) -> int:
        """The floating-point operations of one call."""
        per_product = 8 if (self.a_type or "").startswith("complex") else 2
        return per_product * (1 if self.batch is None else self.batch) * self.m * self.n * self.k

    @property
    def is_fp8(self) -> bool:
        return (self.a_type or "").startswith("float8")

    def rows(self, operand: str) -> int:
        """Return the row count, as stored, of matrix "a", "b", "c" or "d": its smallest ld."""
        if operand == "a":
            return self.m if self.trans_a == "N" else self.k
        if operand == "b":
            return self.k if self.trans_b == "N" else self.n
        return self.m

    def columns(self, operand: str) -> int:
        if operand == "a":
            return self.k if self.trans_a == "N" else self.m
        if operand == "b":
            return self.n if self.trans_b == "N" else self.k
        return self.n

    def exchanged(self) -> "Problem":
        """Swap A with B and m with n, which converts between row-major and column-major."""
        pairs = ("m n", "trans_a trans_b", "a_type b_type", "scale_a scale_b", "lda ldb")
        changes: dict[str, Any] = {}
        for first, second in map(str.split, (*pairs, "stride_a stride_b")):
            changes |= {first: getattr(self, second), second: getattr(self, first)}
        return self._replace(**changes)


class Call(NamedTuple):
    """A parsed log record of one GEMM call, or in a profile log of several identical calls."""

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
    """A log record of a call to the heuristic that picks a hipBLASLt or cuBLASLt kernel."""

    library: str


class Activity(NamedTuple):
    """A log record that shows only that a library was in use, such as a call that is no GEMM."""

    library: str


class Hint(NamedTuple):
    """A sign in the log that triggers advice. `code` names the advice, such as "stride-size"."""

    code: str
    detail: str = ""


class Failure(NamedTuple):
    """An error message found in a log, and the library that it is about, if known."""

    library: str | None
    message: str


class Unreadable(NamedTuple):
    """A record that looks like a GEMM, but cannot be parsed."""

    reason: str
    text: str


Item = Call | Query | Activity | Hint | Failure | Unreadable


class UnreadableError(Exception):
    """A log record cannot be parsed. The reason is reported to the user, and reading goes on."""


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
