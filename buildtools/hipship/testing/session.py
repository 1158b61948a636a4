"""One `hipship test`, from the artifacts to the last line of the journal."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from hipship.build.builder import Builder
from hipship.build.cell import BuildResult
from hipship.build.source import scan_source
from hipship.build.universal import with_every_share
from hipship.config.cells import Variant
from hipship.executors.base import Cluster
from hipship.plan.selection import Selection
from hipship.sdk.provider import SdkRequest
from hipship.testing import recording
from hipship.testing.artifact_sets import ArtifactSet, subjects_of
from hipship.testing.context import CellGroup, TestContext, TestPolicy
from hipship.testing.devices import find_gpus
from hipship.testing.emulators import Emulators
from hipship.testing.evaluate import TestResult
from hipship.testing.install import TestSdk
from hipship.testing.journal import Journal, RunRecord, SdkRecord
from hipship.testing.scheduling import run_here, run_on_cluster
from hipship.testing.selection import ChosenCells
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, SdkUnavailableError, StepFailedError
from hipship.util.files import remove_tree
from hipship.util.parallel import in_parallel
from hipship.util.source_tree import Tree


@dataclass(frozen=True)
class Session:
    cache: Cache
    selection: Selection
    choice: ChosenCells
    policy: TestPolicy
    emulators: Emulators
    output: Path
    results: Path
    jobs: int
    command_line: Sequence[str]
    on: str | None = None
    # In place of builds.
    given: Sequence[ArtifactSet] | None = None
    cluster: Cluster | None = None

    def run(self) -> tuple[list[BuildResult], list[TestResult]]:
        recipe, choice = self.selection.recipe, self.choice
        selection = self.selection.only_variants({(c.rocm, c.variant) for c in choice.cells})
        to_build = with_every_share(selection, self.selection)
        # Made first, so that a mistake in the user's files leaves no run behind.
        builder = (
            None
            if self.given
            else Builder(self.cache, to_build, self.output, self.jobs, self.cluster)
        )
        header = RunRecord(
            package=recipe.config.package.name, planned=choice.planned, elsewhere=choice.elsewhere
        )
        journal = Journal(self.results, header)
        progress.note(f"results: {journal.directory}")
        if not choice.cells:
            return [], []
        try:
            return self._run(selection, builder, journal)
        except BadInputError:
            # No cell has begun, and their earlier results must not give way to `missing`.
            remove_tree(journal.directory)
            raise

    def _run(
        self, selection: Selection, builder: Builder | None, journal: Journal
    ) -> tuple[list[BuildResult], list[TestResult]]:
        recipe = selection.recipe
        with self._artifacts(builder) as (builds, source):
            subjects = self.given or [
                subject for build in builds for subject in subjects_of(build, selection)
            ]
            records = (
                map(recording.given_record, self.given)
                if self.given
                else map(recording.build_record, builds)
            )
            journal.add(recording.source_record(recipe, source))
            for record in records:
                journal.add(record)
            groups = in_parallel(
                lambda each: self._group(*each, subjects, builds, journal),
                [(sdk, each) for sdk, part in selection.parts.items() for each in part.by_variant],
                self.jobs,
            )
            orders = TestContext(
                self.cache,
                recipe,
                source,
                self.policy,
                self.emulators,
                journal.directory,
                self.command_line,
            )
            return builds, self._test(orders, groups, journal)

    @contextmanager
    def _artifacts(self, builder: Builder | None) -> Iterator[tuple[list[BuildResult], Tree]]:
        if builder:
            with builder.for_testing() as built:
                yield built
            return
        self.cache.sweep()
        with self.cache.scratch() as scratch:
            yield [], scan_source(self.selection.recipe, self.cache).copy_to(scratch / "source")

    def _group(
        self,
        sdk: str,
        variant: Variant,
        subjects: Sequence[ArtifactSet],
        builds: list[BuildResult],
        journal: Journal,
    ) -> CellGroup:
        subjects = [each for each in subjects if each.sdk == sdk and variant.covers(each.variant)]
        archs = [c.arch for c in self.choice.cells if (c.rocm, c.variant) == (sdk, variant)]
        targets = [each for build in builds for each in build.targets if each.name == sdk]
        left_out = list(dict.fromkeys(a for each in targets if each.archs for a in each.left_out))
        runtime = TestSdk(self.on or sdk)
        try:
            if not any(subject.error for subject in subjects):
                runtime = self._runtime(sdk)
        except (SdkUnavailableError, StepFailedError) as error:
            subjects = [replace(subject, error=error) for subject in subjects]
        group = CellGroup(
            sdk, [arch for arch in archs if arch not in left_out], subjects, runtime, variant
        )
        journal.add(SdkRecord(name=sdk, left_out=list(map(group.cell_id, left_out))))
        journal.add(recording.sdk_record(runtime.name, runtime.sdk))
        return group

    def _runtime(self, sdk: str) -> TestSdk:
        name = self.on or sdk
        request = SdkRequest.of(self.selection.recipe, name, builds=False)
        return TestSdk(name, request.install(self.cache))

    def _test(
        self, orders: TestContext, groups: list[CellGroup], journal: Journal
    ) -> list[TestResult]:
        archs, done, mutex = (
            [arch for group in groups for arch in group.archs],
            [],
            threading.Lock(),
        )

        def ended(verdict: TestResult) -> None:
            cell = verdict.record
            journal.add(cell)
            with mutex:
                done.append(cell.id)
                words = ", ".join([cell.status, *filter(None, [cell.level]), *cell.marks])
                progress.note(f"[{len(done)}/{len(archs)}] {cell.id}: {words}")
                for note in verdict.notes:
                    progress.note(f"{cell.id}: {note}")

        if self.cluster:
            return run_on_cluster(orders, groups, self.cluster, ended)
        gpus = find_gpus(archs) if self.policy.allows("hardware") else []
        return run_here(orders, groups, gpus, self.jobs, ended)
