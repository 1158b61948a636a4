"""Counts a log's calls and errors. A call in several formats or libraries counts once."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gemm_core.logs.records import NAMES, Activity, Call, Failure, Hint, Item, Problem, Query

MAX_KEPT = 100  # of errors and of unreadable records; the rest are only counted
_MAX_DETAILS = 5

Place = tuple[str, int]

_VENDORS = ("hipblaslt", "rocblas", "cublaslt", "cublas")
_PARTIAL_FORMATS = ("error", "internal")  # these never show every call
# hipBLASLt's trace prints strides in 32 bits, so they may differ from those of its other formats.
_WITHIN_LIBRARY = [name for name in Problem._fields if not name.startswith("stride_")]
_BETWEEN_LIBRARIES = ("m", "n", "k", "batch", "trans_a", "trans_b", "a_type", "bias", "activation")


@dataclass(slots=True)
class Gemm:
    """A distinct GEMM (sizes, types, layout) in one library's log, with its number of calls."""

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
        """Merge in another record: keep the larger workspace, the first solution and kernel."""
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
    """Running totals of a log's GEMM calls, errors and hints. Repeated calls take no memory."""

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


def _sizes(gemm: Gemm) -> tuple[int, ...]:
    problem = gemm.problem
    return min(problem.m, problem.n), max(problem.m, problem.n), problem.k


def _grouped(gemms: Iterable[Gemm], key: Callable[[Gemm], object]) -> dict[object, list[Gemm]]:
    groups = defaultdict(list)
    for gemm in gemms:
        groups[key(gemm)].append(gemm)
    return groups


def _match_calls(
    these: Iterable[Gemm],
    those: Iterable[Gemm],
    fields: Sequence[str],
    available: Callable[[Gemm], int] = lambda gemm: gemm.calls,
) -> list[tuple[Gemm, Gemm, int]]:
    """Find the GEMM calls that two logs both recorded, comparing the `fields` that both give.

    Returns an item of `these`, an item of `those`, and the number of calls that they share.
    `available` returns how many calls of an item of `those` can be paired.
    """
    pairs = []
    candidates = _grouped(those, _sizes)
    for sizes, group in _grouped(these, _sizes).items():
        if not (others := candidates.get(sizes)):
            continue
        problems = [gemm.problem for gemm in (*group, *others)]
        stated = [x for x in fields if all(getattr(problem, x) is not None for problem in problems)]

        def key(gemm: Gemm, stated: list[str] = stated) -> object:
            # Only some formats tell the two FP8 encodings apart.
            return tuple(re.sub("fn(uz)?$", "", str(getattr(gemm.problem, x))) for x in stated)

        waiting = _grouped(reversed(others), key)
        left = {id(other): available(other) for other in others}
        for gemm in group:
            wanted, stack = gemm.calls, waiting.get(key(gemm), [])
            while wanted and stack:
                other = stack[-1]
                if count := min(wanted, left[id(other)]):
                    pairs.append((gemm, other, count))
                wanted, left[id(other)] = wanted - count, left[id(other)] - count
                if not left[id(other)]:
                    stack.pop()
    return pairs


def _merge_details(kept: Gemm, other: Gemm) -> None:
    kept.merge_details(other)
    kept.formats = list(dict.fromkeys(kept.formats + other.formats))


def _merge_formats(gemms: list[Gemm], counts: Counts) -> list[Gemm]:
    """Merge the GEMMs that one library logged in several formats, such as trace and profile.

    The most detailed format describes a problem, and the highest number of calls counts.
    """
    formats = _grouped(gemms, lambda gemm: gemm.formats[0])
    totals = {name: sum(gemm.calls for gemm in group) for name, group in formats.items()}
    merged: list[Gemm] = []
    for group in sorted(
        formats.values(), key=lambda group: max(g.problem.count(None) for g in group)
    ):
        matches = {}
        for gemm, match, count in _match_calls(group, merged, _WITHIN_LIBRARY):
            _merge_calls(match, gemm, count)
            gemm.calls -= count
            matches[id(gemm)] = match
        for gemm in group:
            if last_match := matches.get(id(gemm)):
                last_match.calls += gemm.calls
                _merge_calls(last_match, gemm, gemm.calls)
            elif gemm.calls:
                _merge_calls(gemm, gemm, gemm.calls)
                merged.append(gemm)
    totals = {name: calls for name, calls in totals.items() if name not in _PARTIAL_FORMATS}
    if len(merged) < len(gemms) and len(set(totals.values())) > 1:
        listing = ", ".join(f"{calls:,} in {name}" for name, calls in totals.items())
        counts.add(Hint("formats-differ", f"{NAMES[gemms[0].library]} has {listing}"), 1)
    return merged


def _merge_calls(kept: Gemm, other: Gemm, calls: int) -> None:
    """Merge into `kept` the details of `other`, the same GEMM logged in another format."""
    _merge_details(kept, other)
    kept.failed = max(kept.failed, other.failed)
    if other.library == "rocblas" and other.problem.backend == "hipblaslt":
        kept.forwarded += calls
    elif other.problem.backend:
        kept.problem = kept.problem._replace(backend=other.problem.backend)


def _seem_forwarded(counts: Counts) -> set[tuple[int, ...]]:
    """Return GEMM sizes that rocBLAS seems to pass on: hipBLASLt first logs them right after."""
    return {
        _sizes(first)
        for first, second in itertools.pairwise(counts.gemms.values())
        if (first.library, second.library) == ("rocblas", "hipblaslt")
        and _sizes(first) == _sizes(second)
    }


def _move_rocblas_calls(libraries: dict[object, list[Gemm]], counts: Counts) -> Iterator[Gemm]:
    """Credit hipBLASLt with the calls that rocBLAS passed on. Yield any that only rocBLAS logs."""
    outer, inner = libraries["rocblas"], libraries["hipblaslt"]
    stated = [replace(gemm, calls=gemm.forwarded, via={}) for gemm in outer if gemm.forwarded]
    unsure = [gemm for gemm in outer if "internal" not in gemm.formats]
    for gemm in outer:
        gemm.calls -= gemm.forwarded
    pairs = _match_calls([*stated, *unsure], inner, (*_BETWEEN_LIBRARIES, "d_type", "lda", "ldb"))
    all_matched = sum(count for *_, count in pairs) == sum(g.calls for g in (*stated, *unsure))
    adjacent = _seem_forwarded(counts)
    for gemm, match, count in pairs:
        if gemm.forwarded or all_matched or _sizes(gemm) in adjacent:
            gemm.calls -= count
            match.add_caller("rocblas", count)
        else:
            counts.add(Hint("maybe-forwarded"), 1)
    for gemm in stated:
        problem = gemm.problem._replace(backend=None)
        yield replace(gemm, library="hipblaslt", problem=problem, via={"rocblas": gemm.calls})


def _move_gemm_core_calls(outer: list[Gemm], inner: list[Gemm]) -> None:
    """Credit the calls in gemm-core's log to the vendor libraries that ran them, counted once.

    gemm-core's description is kept, because a library may see only part of the epilogue.
    """
    for backend in _VENDORS:
        served = [gemm for gemm in outer if gemm.problem.backend == backend]
        for gemm in served:
            gemm.library, gemm.via = backend, {"gemm-core": gemm.calls}
            gemm.problem = gemm.problem._replace(backend=None)

        def available(gemm: Gemm, backend: str = backend) -> int:
            direct = gemm.calls - gemm.via.get("cublas", 0) - gemm.via.get("rocblas", 0)
            return direct if gemm.library == backend else gemm.via.get(backend, 0)

        for gemm, match, count in _match_calls(served, inner, ("batch", "a_type"), available):
            _merge_details(gemm, match)
            match.calls -= count
            if match.library != backend:
                gemm.library = match.library
                gemm.add_caller(backend, count)
                match.add_caller(backend, -count)


def distinct_gemms(counts: Counts) -> list[Gemm]:
    """Return each logged GEMM once, under the library that ran it, most total FLOPs first."""
    libraries = _grouped(counts.gemms.values(), lambda gemm: gemm.library)
    for name, gemms in libraries.items():
        libraries[name] = _merge_formats(gemms, counts)
    forwarded = list(_move_rocblas_calls(libraries, counts))
    for gemm, match, count in _match_calls(
        libraries["cublas"],
        libraries["cublaslt"],
        _BETWEEN_LIBRARIES,
        lambda gemm: gemm.via.get("cublas", 0),
    ):
        _merge_details(match, gemm)
        gemm.calls -= count
    ran = [*forwarded, *(gemm for name in _VENDORS for gemm in libraries[name])]
    _move_gemm_core_calls(libraries["gemm-core"], ran)
    for gemm, _, _ in _match_calls(libraries["tunableop"], ran, _BETWEEN_LIBRARIES):
        gemm.calls = 0
    found = [g for g in (*ran, *libraries["gemm-core"], *libraries["tunableop"]) if g.calls]
    for gemm in found:
        gemm.via = {name: calls for name, calls in gemm.via.items() if calls}
    return sorted(found, key=lambda gemm: (-gemm.flops, -gemm.calls))
