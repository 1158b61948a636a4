"""One run's output folder: what each cell puts there, and what earlier runs left."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from hipship.base.cache import Cache
from hipship.base.errors import BadInputError
from hipship.base.files import digest_of
from hipship.matrix import universal
from hipship.matrix.cell import Cell
from hipship.matrix.outcome import BuildResult
from hipship.matrix.publish import for_output, publish


class OutputDirectory:
    # A scratch folder, for the wheels that are built only to be merged.
    unasked: Path

    def __init__(self, cache: Cache, output: Path) -> None:
        self._cache = cache
        self._output = output.absolute()
        self._makers: dict[Path, str] = {}

    def deliver(
        self,
        result: BuildResult,
        cell: Cell,
        artifacts: list[Path],
        status: Literal["built", "cached"],
    ) -> None:
        output = self.unasked if universal.is_share_only(result) else self._output
        directory = output / result.directory
        with self._cache.lock(f"output-{digest_of(str(directory.resolve()))}"):
            self._refuse_twins(result, for_output(cell, artifacts), directory)
            result.artifacts = publish(cell, for_output(cell, artifacts), directory, output)
        result.status, result.originals = status, artifacts

    def widened(self, cell: Cell, result: BuildResult) -> Cell:
        """The same cell with more architectures, if the output has a current build of that."""
        package = cell.recipe.config.package.name
        for manifest in universal.earlier_builds(result, self._output, package):
            wider = replace(cell, archs=manifest.archs)
            if set(cell.archs) <= set(wider.archs) and wider.key == manifest.key:
                return wider
        return cell

    def _refuse_twins(self, result: BuildResult, artifacts: list[Path], directory: Path) -> None:
        for name in (artifact.name for artifact in artifacts):
            if (other := self._makers.setdefault(directory / name, result.id)) != result.id:
                raise BadInputError(
                    f"{other} also makes {name}",
                    "Drop the axis in which they differ, or name it in build.local-version.",
                )
