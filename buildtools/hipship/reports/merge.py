"""Merges shards, jobs and reruns into one matrix, and finds what changed since an earlier run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from hipship.config.cells import Variant
from hipship.testing.journal import BuildRecord, CellName, CellRecord, Run, SdkRecord, SourceRecord
from hipship.util.errors import BadInputError

# Shards, jobs and reruns as one matrix, in which each cell has its newest result.

Key = tuple[str, str | None]

_UNFINISHED = "its run was cancelled or crashed, or is still going"
_NO_RESULT = "there is no result: its shard or job never ran, or left none"
_STALE = "its shard has not run since the source changed, though another has"


@dataclass
class ResultMatrix:
    package: str = ""
    cells: dict[Key, CellRecord] = field(default_factory=dict)
    builds: dict[str, BuildRecord] = field(default_factory=dict)
    # Each SDK's packages and their versions.
    sdks: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        statuses = [each.status for each in self.cells.values()]
        return "failed" not in (*statuses, *(each.status for each in self.builds.values()))


def merge(runs: Sequence[Run]) -> tuple[ResultMatrix, ResultMatrix]:
    """The newest of everything, and what each of those took the place of."""
    packages = sorted({run.header.package for run in runs})
    if len(packages) > 1:
        raise BadInputError(
            f"these are the results of several packages: {', '.join(packages)}",
            "Give each recipe its own --results or --output folder.",
        )
    latest, earlier = ResultMatrix("".join(packages)), ResultMatrix()
    for run, outdated in zip(runs, _outdated_by_each(runs), strict=True):
        _add(run, outdated, latest, earlier)
    _add_absent(runs, latest)
    return latest, earlier


def _outdated_by_each(runs: Sequence[Run]) -> Iterator[list[CellName]]:
    """Once a shard runs again on a new source, what its fellows found on the old one is void."""
    of_shard: dict[frozenset[Key], str] = {}
    of_cell: dict[Key, str] = {}
    for run in runs:
        source = "".join(each.digest for each in run.all(SourceRecord))
        shard = frozenset(cell.key for cell in run.header.planned)
        old = of_shard.get(shard, source)
        has_moved = source and old != source
        yield [cell for cell in run.header.elsewhere if has_moved and of_cell.get(cell.key) == old]
        if source:
            of_shard[shard] = source
            of_cell |= {cell.key: source for cell in run.all(CellRecord)}


def _add(
    run: Run, outdated: Iterable[CellName], latest: ResultMatrix, earlier: ResultMatrix
) -> None:
    left_out = {cell for sdk in run.all(SdkRecord) for cell in sdk.left_out}
    cells = {
        cell.key: _missing(cell, _UNFINISHED, run.header.started)
        for cell in run.header.planned
        if cell.id not in left_out
    }
    cells |= {cell.key: _missing(cell, _STALE, run.header.started) for cell in outdated}
    for key, cell in (cells | {cell.key: cell for cell in run.all(CellRecord)}).items():
        if key in latest.cells and "missing" not in latest.cells[key].marks:
            earlier.cells[key] = latest.cells[key]
        latest.cells[key] = cell
    for build in run.all(BuildRecord):
        before = latest.builds.get(build.id)
        if before and before.status != "failed":
            earlier.builds[build.id] = before
        # A test job's word on the artifacts that it was given adds nothing to their build's.
        is_same = before and (before.archs, before.patches) == (build.archs, build.patches)
        if not (is_same and build.status == "given"):
            latest.builds[build.id] = build
    for name, packages in {
        sdk.name: sdk.packages for sdk in run.all(SdkRecord) if sdk.packages
    }.items():
        if name in latest.sdks:
            earlier.sdks[name] = latest.sdks[name]
        latest.sdks[name] = packages


def _add_absent(runs: Sequence[Run], matrix: ResultMatrix) -> None:
    """What some run said that others would do."""
    left_out = {cell for run in runs for sdk in run.all(SdkRecord) for cell in sdk.left_out}
    for header in (run.header for run in runs):
        for name in header.builds:
            sdk = (
                name.removesuffix(Variant.of_cell(name).suffix)
                .rpartition("-")[0]
                .removeprefix("rocm")
            )
            absent = BuildRecord(id=name, rocm=sdk, status="failed", reason=_NO_RESULT)
            matrix.builds.setdefault(name, absent)
        for cell in header.elsewhere:
            if cell.id not in left_out and cell.key not in matrix.cells:
                matrix.cells[cell.key] = _missing(cell, _NO_RESULT, header.started)
        for cell in header.built_only:
            if cell.key not in matrix.cells:
                matrix.cells[cell.key] = _built_only(cell, matrix.builds.values(), header.started)


def _missing(cell: CellName, reason: str, time: str) -> CellRecord:
    name = cell.model_dump()
    return CellRecord(**name, status="failed", reason=reason, marks=["missing"], finished=time)


def _built_only(cell: CellName, builds: Iterable[BuildRecord], time: str) -> CellRecord:
    own = [
        build
        for build in builds
        if build.rocm == cell.rocm and cell.variant.covers(Variant.of_cell(build.id))
    ]
    faults = [
        f"{build.id}: {build.reason or f'it has no code for {cell.arch}'}"
        for build in own
        if build.status == "failed" or cell.arch not in build.archs
    ]
    if faults or not own:
        reason = "; ".join(faults) or _NO_RESULT
        return CellRecord(**cell.model_dump(), status="failed", reason=reason, finished=time)
    reason = "no runner has this GPU, so no test ran"
    return CellRecord(
        **cell.model_dump(), status="skipped", reason=reason, marks=["built only"], finished=time
    )


# What changed against an earlier run: results, SDK packages and patches.

Kind = Literal["result", "package", "patch"]


@dataclass(frozen=True)
class RunChange:
    kind: Kind
    # A cell or an SDK, and the package or patch in it.
    where: str
    name: str
    # None if it was not there.
    before: str | None
    after: str | None


def changes_between(earlier: ResultMatrix, latest: ResultMatrix) -> list[RunChange]:
    """Only what both have is compared: a narrower run has not lost the other cells."""
    return [*_results(earlier, latest), *_patches(earlier, latest), *_packages(earlier, latest)]


def _results(earlier: ResultMatrix, latest: ResultMatrix) -> Iterator[RunChange]:
    for key, cell in latest.cells.items():
        before, after = _summary(earlier.cells.get(key, cell)), _summary(cell)
        if before != after:
            yield RunChange("result", cell.label, "", before, after)


def _summary(cell: CellRecord) -> str:
    return ", ".join(filter(None, [cell.status, cell.level, cell.backend, *cell.marks]))


def _patches(earlier: ResultMatrix, latest: ResultMatrix) -> Iterator[RunChange]:
    def hashes(build: BuildRecord) -> dict[str, str]:
        return {patch.name: patch.sha256[:12] for patch in build.patches}

    for name, build in latest.builds.items():
        # A build that failed early never chose its patches.
        if build.status != "failed" or build.patches:
            yield from _differences(
                "patch", name, hashes(earlier.builds.get(name, build)), hashes(build)
            )


def _packages(earlier: ResultMatrix, latest: ResultMatrix) -> Iterator[RunChange]:
    for name, packages in latest.sdks.items():
        yield from _differences(
            "package", f"SDK {name}", earlier.sdks.get(name, packages), packages
        )


def _differences(
    kind: Kind, where: str, before: Mapping[str, str], after: Mapping[str, str]
) -> Iterator[RunChange]:
    for name in sorted({*before, *after}):
        if before.get(name) != after.get(name):
            yield RunChange(kind, where, name, before.get(name), after.get(name))
