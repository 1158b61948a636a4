"""What changed against an earlier run: results, SDK packages and patches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from hipship.reports.merge import ResultMatrix
from hipship.runner.records import BuildRecord, CellRecord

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
