"""Building the cells of a plan side by side, each from the cache if it can."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from hipship.build import universal
from hipship.build.cell import BuildCell, BuildResult, Cell
from hipship.build.install import build_requirements, fetch_tools
from hipship.build.output import OutputDirectory, intact_artifacts
from hipship.build.source import scan_source
from hipship.executors.base import Cluster
from hipship.formats.base import BuildInputs, get_format
from hipship.patches.series import patches_of
from hipship.plan.plan import make_plan
from hipship.plan.selection import Selection
from hipship.project.version import versions_of
from hipship.python_env.packages import wheels_for
from hipship.python_env.sysroot import sysroot_for
from hipship.registry import per_sdk_formats
from hipship.util import progress, settings
from hipship.util.cache import Cache
from hipship.util.errors import HipshipError, explaining_os_errors
from hipship.util.parallel import JobShares, default_jobs, in_parallel
from hipship.util.source_tree import Tree


class Builder:
    """Making one reads all the user's files, so a mistake shows before anything is downloaded."""

    def __init__(
        self,
        cache: Cache,
        selection: Selection,
        output: Path,
        jobs: int,
        cluster: Cluster | None = None,
    ) -> None:
        recipe = selection.recipe
        self._cache = cache
        self._selection = selection
        self._delivery = OutputDirectory(cache, output)
        self._jobs = jobs
        self._cluster = cluster
        self._needs = {
            name: get_format(name).needs(recipe) for name in per_sdk_formats(selection.formats)
        }
        self._versions = versions_of(recipe, self._needs)
        self._series = patches_of(recipe)
        epoch = settings.source_date_epoch()
        self._epoch = recipe.config.build.source_date_epoch if epoch is None else epoch

    def build(self, *, use_cache: bool) -> list[BuildResult]:
        with self._cache.scratch() as self._delivery.unasked:
            results, source = self._look_up(use_cache=use_cache, keep_wider=False)
            if any(result.is_missing for result in results):
                with self._frozen(source, results):
                    self._build_missing(results, use_cache)
            return self._merged(results, use_cache)

    def cells(self) -> list[BuildResult]:
        """Each with its cell or its error, and nothing built."""
        return self._look_up(use_cache=False, keep_wider=False)[0]

    @contextmanager
    def for_testing(self) -> Iterator[tuple[list[BuildResult], Tree]]:
        """Current artifacts with more architectures than were asked for will do here."""
        with self._cache.scratch() as self._delivery.unasked:
            results, source = self._look_up(use_cache=True, keep_wider=True)
            with self._frozen(source, results) as copy:
                self._build_missing(results, use_cache=True)
                yield self._merged(results, use_cache=True), copy

    def _merged(self, results: list[BuildResult], use_cache: bool) -> list[BuildResult]:
        results = universal.with_universal(results)
        self._build_missing(results, use_cache)
        return results

    def _look_up(self, *, use_cache: bool, keep_wider: bool) -> tuple[list[BuildResult], Tree]:
        self._cache.sweep()
        targets = make_plan(self._cache, self._selection, install=True, jobs=self._jobs)
        source = scan_source(self._selection.recipe, self._cache)
        results = universal.results_for(targets)

        def look_up(result: BuildResult) -> None:
            with _recording_failure(result):
                cell = self._cell(result, source)
                result.cell = cell = self._delivery.widened(cell, result) if keep_wider else cell
                if use_cache and (artifacts := intact_artifacts(cell, self._entry(cell))):
                    self._delivery.deliver(result, cell, artifacts, "cached")

        in_parallel(look_up, results, self._jobs)
        return results, source

    @contextmanager
    def _frozen(self, source: Tree, results: list[BuildResult]) -> Iterator[Tree]:
        """Gives the cells a copy of the source, so that the user can go on editing it."""
        with self._cache.scratch() as scratch:
            copy = source.copy_to(scratch / "source")
            for result in results:
                result.cell = result.cell and replace(result.cell, source=copy)
            yield copy

    def _build_missing(self, results: list[BuildResult], use_cache: bool) -> None:
        missing = [result for result in results if result.is_missing]
        # The longest first, so that no core waits for one last cell. A distro's package costs
        # more than a wheel: it has debug information, and is linted.
        missing.sort(
            key=lambda result: (
                not get_format(result.format_name).ships_source,
                -len(result.target.archs),
            )
        )
        shares = JobShares(self._jobs, len(missing))

        def build(result: BuildResult) -> None:
            with shares.take() as jobs, _recording_failure(result):
                self._build(result, jobs, use_cache)

        in_parallel(build, missing, self._cluster.max_jobs if self._cluster else self._jobs)

    def _build(self, result: BuildResult, jobs: int, use_cache: bool) -> None:
        assert result.cell
        cell, entry = result.cell, self._entry(result.cell)
        with self._cache.lock(f"build-{cell.key}", waiting_for=cell.id):
            if use_cache and (artifacts := intact_artifacts(cell, entry)):
                self._delivery.deliver(result, cell, artifacts, "cached")
                return
            with progress.step(f"build {cell.id}"), self._cache.scratch() as scratch:
                made = scratch / "entry"
                made.mkdir()
                if self._cluster:
                    if isinstance(cell, BuildCell):
                        fetch_tools(cell.sdk, cell.inputs.wheels, cell.inputs.sysroot)
                    work = partial(_produce, cell, made, None, use_cache)
                    result.compiled += self._cluster.call(cell.id, None, work)
                else:
                    result.compiled += _produce(cell, made, jobs, use_cache)
                if use_cache:
                    if entry.exists():
                        self._cache.discard(entry)
                    made = made.rename(self._cache.directory("builds") / entry.name)
                self._delivery.deliver(result, cell, intact_artifacts(cell, made), "built")

    def _cell(self, result: BuildResult, source: Tree) -> Cell:
        target, name, recipe = result.target, result.format_name, self._selection.recipe
        if target.error:
            raise target.error
        patches = [
            patch
            for patch in self._series
            if patch.conditions.hold_for(name, target.rocm, target.features)
        ]
        common = (
            result.id,
            recipe,
            name,
            target.archs,
            target.features,
            source,
            patches,
            self._epoch,
        )
        assert target.sdk
        variety = get_format(name).for_sdk(target.sdk)
        needs = self._needs[name] if variety is get_format(name) else variety.needs(recipe)
        wheels = wheels_for(target.sdk, build_requirements(recipe, needs, target.facts(name)))
        sysroot = sysroot_for(target.sdk) if needs.sysroot else []
        inputs = BuildInputs(needs.packaging, wheels, sysroot)
        return BuildCell(*common, target.sdk, inputs, version=self._versions[name])

    def _entry(self, cell: Cell) -> Path:
        return self._cache.root / "builds" / cell.key


def _produce(cell: Cell, directory: Path, jobs: int | None, ccache: bool) -> list[str]:
    from hipship.build.steps import produce  # Slow to import, and a cached run needs none.

    return produce(cell, directory, jobs=jobs or default_jobs(), use_ccache=ccache)


@contextmanager
def _recording_failure(result: BuildResult) -> Iterator[None]:
    started = time.monotonic()
    try:
        with explaining_os_errors():
            yield
    except HipshipError as error:
        result.error = error
    result.seconds += time.monotonic() - started
