"""One run of `hipship test`, from building the artifacts to saving the last result."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.build.builder import Builder
from hipship.build.cell import BuildResult
from hipship.build.source import scan_source
from hipship.config.cells import CellId
from hipship.executors.base import Cluster
from hipship.patches.series import recipe_patches
from hipship.plan.plan import Plan
from hipship.plan.selection import Selection, unique
from hipship.registry import tools_for_tests
from hipship.sdk.provider import SdkRequest
from hipship.testing.artifact_sets import ArtifactSet, artifact_sets_of
from hipship.testing.context import CellGroup, TestContext, TestPolicy
from hipship.testing.emulators import Emulators
from hipship.testing.evaluate import TestResult
from hipship.testing.journal import (
    BuildRecord,
    CellName,
    Journal,
    RunRecord,
    SdkRecord,
    SourceRecord,
)
from hipship.testing.scheduling import run_here, run_on_cluster
from hipship.testing.selection import ChosenCells
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, SdkUnavailableError, StepFailedError
from hipship.util.files import digest_of, remove_tree
from hipship.util.parallel import in_parallel
from hipship.util.source_tree import Tree


@dataclass(frozen=True)
class Session:
    cache: Cache
    selection: Selection
    chosen: ChosenCells
    policy: TestPolicy
    emulators: Emulators
    output: Path
    results: Path
    jobs: int
    command_line: Sequence[str]
    # The SDK to test in, in place of each cell's own.
    on: str | None = None
    # Artifacts to test, in place of builds.
    prebuilt: Sequence[ArtifactSet] = ()
    cluster: Cluster | None = None

    def run(self) -> tuple[list[BuildResult], list[TestResult]]:
        """Build what is missing and test it. Each result is saved as soon as it is known."""
        chosen, builder = self.chosen, None
        if not self.prebuilt:
            # Made first, so that a mistake in the user's files leaves no journal behind.
            to_build = self.selection.needed_for(chosen.cells)
            builder = Builder(self.cache, to_build, self.output, self.jobs, self.cluster)
        header = RunRecord(
            package=self.selection.recipe.config.package.name,
            planned=[CellName.of(cell, self.on) for cell in chosen.planned],
            elsewhere=[CellName.of(cell, self.on) for cell in chosen.elsewhere],
        )
        journal = Journal(self.results, header)
        progress.note(f"results: {journal.directory}")
        if not chosen.cells:
            return [], []
        try:
            with builder.for_testing() if builder else self._without_builds() as built:
                plan, builds, source = built
                results = self._test(journal, plan, builds, source)
        except BadInputError:
            # No cell has begun, and their earlier results must not give way to `missing`.
            remove_tree(journal.directory)
            raise
        if not results and not chosen.is_shard:
            raise BadInputError(
                "no cell is left: the SDKs' compilers lack the chosen architectures"
            )
        return builds, results

    @contextmanager
    def _without_builds(self) -> Iterator[tuple[Plan, list[BuildResult], Tree]]:
        self.cache.sweep()
        with self.cache.scratch() as scratch:
            source = scan_source(self.selection.recipe, self.cache)
            yield Plan((), (), ()), [], source.copy_to(scratch / "source")

    def _test(
        self, journal: Journal, plan: Plan, builds: Sequence[BuildResult], source: Tree
    ) -> list[TestResult]:
        recipe, sets = self.selection.recipe, list(self.prebuilt)
        for build in builds:
            sets += artifact_sets_of(build, self.selection)
        patches = [patch.sha256 for patch in recipe_patches(recipe)]
        journal.add(SourceRecord(digest=digest_of([source.digest, patches])))
        for record in (*map(_prebuilt_record, self.prebuilt), *map(BuildRecord.of, builds)):
            journal.add(record)
        by_variant = itertools.groupby(self.chosen.cells, key=lambda cell: (cell.sdk, cell.variant))
        groups = in_parallel(
            lambda cells: self._make_group(journal, plan, sets, cells),
            [list(cells) for _, cells in by_variant],
            self.jobs,
        )
        groups = [group for group in groups if group.cells]
        total = sum(len(group.cells) for group in groups)
        numbers, mutex = itertools.count(1), threading.Lock()

        def save(result: TestResult) -> None:
            cell = result.record
            journal.add(cell)
            words = ", ".join(filter(None, [cell.status, cell.level, *cell.marks]))
            with mutex:
                progress.note(f"[{next(numbers)}/{total}] {cell.id}: {words}")
                for note in result.notes:
                    progress.note(f"{cell.id}: {note}")

        logs = journal.directory
        context = TestContext(
            self.cache, recipe, source, self.policy, self.emulators, logs, self.command_line
        )
        if self.cluster:
            return run_on_cluster(context, groups, self.cluster, save)
        return run_here(context, groups, self.jobs, save, use_gpus=self.policy.allows("hardware"))

    def _make_group(
        self, journal: Journal, plan: Plan, sets: Sequence[ArtifactSet], cells: Sequence[CellId]
    ) -> CellGroup:
        """Install the SDK for cells that differ only in arch, and group them with their packages.

        Cells whose architecture the SDK's compiler lacks are dropped.
        """
        first = cells[0]
        sets = [
            artifacts
            for artifacts in sets
            if artifacts.id.sdk == first.sdk and first.variant.covers(artifacts.id.variant)
        ]
        # A build that is left with no architecture has failed, and its test cells fail with it.
        builds = [cell for cell in plan.sdk_builds if cell.id.sdk == first.sdk and cell.archs]
        left_out = unique(first.sibling(arch) for cell in builds for arch in cell.left_out)
        on, sdk = self.on or first.sdk, None
        try:
            if not any(artifacts.error for artifacts in sets):
                sdk = SdkRequest.of(self.selection.recipe, on, builds=False).install(self.cache)
                archs = [cell.arch for cell in cells if cell not in left_out]
                sdk = sdk.with_kernels(archs)
                # Now, since a cluster's nodes may have no network.
                for artifacts in sets:
                    sdk.with_tools(tools_for_tests(artifacts.id.format_name))
        except (SdkUnavailableError, StepFailedError) as error:
            sets = [replace(artifacts, error=error) for artifacts in sets]
        journal.add(SdkRecord(name=first.sdk, left_out=list(map(str, left_out))))
        journal.add(SdkRecord(name=on, packages=sdk.versions if sdk else {}))
        return CellGroup([cell for cell in cells if cell not in left_out], sets, on, sdk)


def _prebuilt_record(artifacts: ArtifactSet) -> BuildRecord:
    return BuildRecord(
        id=str(artifacts.id),
        rocm=artifacts.id.sdk,
        status="given",
        archs=list(artifacts.archs),
        patches=list(artifacts.patch_records),
    )
