"""Counts what the records say. Memory grows with distinct problems alone."""

from collections import Counter
from dataclasses import dataclass, field

from gemm_core.logs.problem import Problem
from gemm_core.logs.records import NAMES, Activity, Call, Failure, Hint, Item, Query

MAX_KEPT = 100  # of errors and of unreadable records; the rest are only counted
_MAX_DETAILS = 5

Place = tuple[str, int]


@dataclass(slots=True)
class Gemm:
    """One distinct problem of one library."""

    library: str
    problem: Problem
    formats: list[str]
    calls: int = 0
    failed: int = 0
    forwarded: int = 0
    """The number of calls that rocBLAS says it passed to hipBLASLt."""
    via: dict[str, int] = field(default_factory=dict)
    """The number of calls that came through each other library."""
    workspace: int | None = None
    solution: str | None = None
    kernel: str | None = None

    @property
    def flops(self) -> int:
        return self.problem.flops * self.calls

    def __str__(self) -> str:
        return f"{NAMES[self.library]}'s {self.problem.m} x {self.problem.n} x {self.problem.k}"

    def merge_details(self, other: "Gemm | Call") -> None:
        """Keep the larger workspace, and the first solution and kernel."""
        if other.workspace is not None:
            self.workspace = max(self.workspace or 0, other.workspace)
        self.solution = self.solution or other.solution
        self.kernel = self.kernel or other.kernel

    def add_caller(self, library: str, calls: int) -> None:
        self.via[library] = self.via.get(library, 0) + calls


@dataclass
class LoggedError:
    file: str
    line: int
    library: str | None
    message: str
    count: int = 0
    explanation: str | None = None


@dataclass
class UnreadRecord:
    file: str
    line: int
    reason: str
    text: str


class Counts:
    """The totals of all records read. Its size depends only on the number of distinct problems."""

    def __init__(self) -> None:
        self.gemms: dict[tuple[str, str, Problem], Gemm] = {}
        """Keyed by library, format and problem, in order of first occurrence."""
        self.active: set[str] = set()
        self.queries: Counter[str] = Counter()
        self.hints: dict[str, list[str]] = {}
        self.errors: dict[Failure, LoggedError] = {}
        self.error_count = 0
        self.unreadable: list[UnreadRecord] = []
        self.unreadable_count = 0

    def add(self, item: Item, count: int, place: Place = ("", 0)) -> None:
        if isinstance(item, Call):
            self._add_call(item, count)
        elif isinstance(item, Activity):
            self.active.add(item.library)
        elif isinstance(item, Query):
            self.queries[item.library] += count
        elif isinstance(item, Hint):
            details = self.hints.setdefault(item.code, [])
            if item.detail and item.detail not in details and len(details) < _MAX_DETAILS:
                details.append(item.detail)
        elif isinstance(item, Failure):
            self.error_count += count
            if item in self.errors or len(self.errors) < MAX_KEPT:
                self.errors.setdefault(item, LoggedError(*place, *item)).count += count
        else:
            self.unreadable_count += count
            if len(self.unreadable) < MAX_KEPT:
                self.unreadable.append(UnreadRecord(*place, *item))

    def _add_call(self, call: Call, count: int) -> None:
        if (gemm := self.gemms.get(key := call[:3])) is None:
            gemm = self.gemms[key] = Gemm(call.library, call.problem, [call.format])
            self.active.add(call.library)
        # How often TunableOp names a problem says nothing about the number of calls.
        gemm.calls = 1 if call.library == "tunableop" else gemm.calls + call.calls * count
        if call.format == "error":
            gemm.failed += count
        if call.caller:
            gemm.add_caller(call.caller, count)
        gemm.merge_details(call)
