"""Building the cells of a plan side by side, each from the cache if it can."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from hipship.base import progress, settings
from hipship.base.cache import Cache
from hipship.base.errors import HipshipError, explaining_os_errors
from hipship.base.files import digest_of
from hipship.base.parallel import JobShares, in_parallel
from hipship.base.tree import Tree, scan_tree
from hipship.formats.interface import Inputs
from hipship.formats.registry import FORMAT_BY_NAME
from hipship.matrix.cell import BuildCell
from hipship.matrix.manifest import SUFFIX, manifests_in
from hipship.matrix.plan import Target, make_plan
from hipship.matrix.publish import intact_artifacts, publish
from hipship.matrix.selection import Selection
from hipship.patches.series import read_series
from hipship.recipe.loader import Recipe

_MANIFEST_ENDINGS = (f".whl{SUFFIX}", f".deb{SUFFIX}")


@dataclass
class BuildResult:
    target: Target
    format_name: str
    status: Literal["built", "cached", "failed"] = "failed"
    cell: BuildCell | None = None
    artifacts: list[Path] = field(default_factory=list)
    # The cache's copies, which no other run replaces as it may those in the output folder.
    originals: list[Path] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    seconds: float = 0.0
    error: HipshipError | None = None

    @property
    def id(self) -> str:
        return self.target.cell_id(self.format_name)

    @property
    def is_missing(self) -> bool:
        return not self.error and not self.artifacts


class Builder:
    """Making one reads all the user's files, so a mistake shows before anything is downloaded."""

    def __init__(self, cache: Cache, selection: Selection, output: Path, jobs: int) -> None:
        recipe = selection.recipe
        self._cache = cache
        self._selection = selection
        self._output = output.absolute()
        self._jobs = jobs
        self._needs = {name: FORMAT_BY_NAME[name].needs(recipe) for name in selection.formats}
        self._series = read_series(recipe.patches, recipe.config.features) if recipe.patches else []
        epoch = settings.source_date_epoch()
        self._epoch = recipe.config.build.source_date_epoch if epoch is None else epoch

    def build(self, *, use_cache: bool) -> list[BuildResult]:
        results, source = self._look_up(use_cache=use_cache, keep_wider=False)
        if any(result.is_missing for result in results):
            with self._frozen(source, results):
                self._build_missing(results, use_cache)
        return results

    @contextmanager
    def for_testing(self) -> Iterator[list[BuildResult]]:
        """Current artifacts with more architectures than were asked for will do here."""
        results, source = self._look_up(use_cache=True, keep_wider=True)
        with self._frozen(source, results):
            self._build_missing(results, use_cache=True)
            yield results

    def _look_up(self, *, use_cache: bool, keep_wider: bool) -> tuple[list[BuildResult], Tree]:
        self._cache.sweep()
        targets = make_plan(self._cache, self._selection, install=True, jobs=self._jobs)
        source = _scan_source(self._selection.recipe, self._cache)
        results = [BuildResult(target, name) for target in targets for name in self._needs]

        def look_up(result: BuildResult) -> None:
            with _recording_failure(result):
                result.cell = cell = self._cell(result, source, keep_wider)
                if use_cache and (artifacts := intact_artifacts(cell, self._entry(cell))):
                    self._deliver(result, cell, artifacts, "cached")

        in_parallel(look_up, results, self._jobs)
        return results, source

    @contextmanager
    def _frozen(self, source: Tree, results: list[BuildResult]) -> Iterator[None]:
        """Gives the cells a copy of the source, so that the user can go on editing it."""
        with self._cache.scratch() as scratch:
            copy = source.copy_to(scratch / "source")
            for result in results:
                result.cell = result.cell and replace(result.cell, source=copy)
            yield

    def _build_missing(self, results: list[BuildResult], use_cache: bool) -> None:
        missing = [result for result in results if result.is_missing]
        # The longest first, so that no core waits for one last cell.
        missing.sort(key=lambda result: -len(result.target.archs))
        shares = JobShares(self._jobs, len(missing))

        def build(result: BuildResult) -> None:
            with shares.take() as jobs, _recording_failure(result):
                self._build(result, jobs, use_cache)

        in_parallel(build, missing, self._jobs)

    def _build(self, result: BuildResult, jobs: int, use_cache: bool) -> None:
        from hipship.matrix.produce import produce  # Slow to import; a cached run needs none.

        assert result.cell
        cell, entry = result.cell, self._entry(result.cell)
        with self._cache.lock(f"build-{cell.key}", waiting_for=cell.id):
            if use_cache and (artifacts := intact_artifacts(cell, entry)):
                self._deliver(result, cell, artifacts, "cached")
                return
            with progress.step(f"build {cell.id}"), self._cache.scratch() as scratch:
                made = scratch / "entry"
                made.mkdir()
                result.compiled = produce(cell, made, jobs=jobs, ccache=use_cache)
                if use_cache:
                    if entry.exists():
                        self._cache.discard(entry)
                    made = made.rename(self._cache.folder("builds") / entry.name)
                self._deliver(result, cell, intact_artifacts(cell, made), "built")

    def _cell(self, result: BuildResult, source: Tree, keep_wider: bool) -> BuildCell:
        target, needs = result.target, self._needs[result.format_name]
        if target.error:
            raise target.error
        assert target.toolbox
        cell = BuildCell(
            id=result.id,
            recipe=self._selection.recipe,
            toolbox=target.toolbox,
            format_name=result.format_name,
            archs=target.archs,
            features=target.features,
            source=source,
            patches=[
                patch
                for patch in self._series
                if patch.conditions.hold_for(result.format_name, target.rocm, target.features)
            ],
            inputs=Inputs(
                packaging=needs.packaging,
                wheels=target.toolbox.wheels(list(needs.python)),
                sysroot=target.toolbox.sysroot() if needs.sysroot else [],
            ),
            epoch=self._epoch,
        )
        return _widened(cell, self._output / target.folder_name) if keep_wider else cell

    def _entry(self, cell: BuildCell) -> Path:
        return self._cache.root / "builds" / cell.key

    def _deliver(
        self,
        result: BuildResult,
        cell: BuildCell,
        artifacts: list[Path],
        status: Literal["built", "cached"],
    ) -> None:
        folder = self._output / result.target.folder_name
        with self._cache.lock(f"output-{digest_of(str(folder.resolve()))}"):
            result.artifacts = publish(cell, artifacts, folder)
        result.status, result.originals = status, artifacts


def _scan_source(recipe: Recipe, cache: Cache) -> Tree:
    """Without what hipship itself writes there: its cache, its own output, any run's artifacts."""
    redirected = [Path(f"/proc/self/fd/{descriptor}") for descriptor in (1, 2)]
    tree = scan_tree(recipe.source, leave_out=[cache.root, *redirected])
    manifests = [name for name in tree.entries if name.endswith(_MANIFEST_ENDINGS)]
    return tree.without([*manifests, *(name.removesuffix(SUFFIX) for name in manifests)])


def _widened(cell: BuildCell, folder: Path) -> BuildCell:
    for manifest in manifests_in(folder, cell.recipe.config.package.name, cell.id).values():
        wider = replace(cell, archs=manifest.archs)
        if set(cell.archs) <= set(wider.archs) and wider.key == manifest.key:
            return wider
    return cell


@contextmanager
def _recording_failure(result: BuildResult) -> Iterator[None]:
    started = time.monotonic()
    try:
        with explaining_os_errors():
            yield
    except HipshipError as error:
        result.error = error
    result.seconds += time.monotonic() - started
