"""Copies each cell's proven artifacts to the output directory."""

import filecmp
from dataclasses import replace
from pathlib import Path
from typing import Literal

from hipship.artifacts.manifest import manifest_of, manifests_in, with_records
from hipship.build import universal
from hipship.build.cell import BuildResult, Cell
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError
from hipship.util.files import PREVIOUS_BUILDS, copying, digest_of, sha256_of

# Copying a cell's proven artifacts to the output folder.


def intact_artifacts(cell: Cell, entry: Path) -> list[Path]:
    """The artifacts of a cache entry, or none if one was damaged or deleted."""
    manifests = manifests_in(entry, cell.recipe.config.package.name, cell.id)
    expected = {file for artifact in manifests for file in with_records(artifact)}
    is_whole = set(entry.glob("*")) == expected and all(
        sha256_of(file) == manifest.artifact.sha256 for file, manifest in manifests.items()
    )
    return list(manifests) if is_whole else []


def for_output(cell: Cell, artifacts: list[Path]) -> list[Path]:
    """The wheel that was built from an sdist is only there to be proven and tested."""
    return [each for each in artifacts if cell.format.is_published(each)]


def publish(cell: Cell, artifacts: list[Path], directory: Path, output: Path) -> list[Path]:
    """Copy a cell's artifacts to `folder` in `output`, and set aside those it no longer makes.

    A full disk changes nothing in `folder`, and a kill leaves no manifest beside other bytes.
    """
    directory.mkdir(parents=True, exist_ok=True)
    targets = [directory / artifact.name for artifact in artifacts]
    copies: dict[Path, Path] = {}
    for artifact, target in zip(artifacts, targets, strict=True):
        files = dict(zip(with_records(artifact), with_records(target), strict=True))
        if not all(_same(original, copy) for original, copy in files.items()):
            copies |= files
    earlier = manifests_in(directory, cell.recipe.config.package.name, cell.id)
    # Those of another version, or the package of a feature that is now off.
    outdated = [artifact for artifact in earlier if artifact not in targets]
    with copying(copies):
        if any(artifact.exists() for artifact in outdated):
            # All of that build: a .dsc needs its .orig.tar.gz, whose name the next may share.
            _set_aside(list(earlier), output / PREVIOUS_BUILDS, cell.id)
        for artifact in outdated:
            for file in with_records(artifact):
                file.unlink(missing_ok=True)
        for target in set(targets).intersection(copies.values()):
            manifest_of(target).unlink(missing_ok=True)
    return targets


def _set_aside(artifacts: list[Path], previous: Path, cell_id: str) -> None:
    """Copy artifacts and their records to a directory that is named after their contents."""
    hashes = {artifact: sha256_of(artifact) for artifact in artifacts if artifact.exists()}
    contents = digest_of({artifact.name: sha256 for artifact, sha256 in hashes.items()})
    directory = previous / f"{cell_id}-{contents[:12]}"
    directory.mkdir(parents=True, exist_ok=True)
    files = [file for artifact in hashes for file in with_records(artifact) if file.exists()]
    with copying({file: directory / file.name for file in files}):
        pass
    progress.note(f"{cell_id} now makes files of other names: its earlier ones are in {directory}")


def _same(original: Path, copy: Path) -> bool:
    return copy.exists() and filecmp.cmp(original, copy, shallow=False)


# One run's output folder: what each cell puts there, and what earlier runs left.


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
