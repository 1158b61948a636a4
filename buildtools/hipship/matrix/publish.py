"""Copying a cell's proven artifacts to the output folder."""

import filecmp
from pathlib import Path

from hipship.base.files import copy_file, sha256_of
from hipship.matrix.cell import BuildCell
from hipship.matrix.manifest import manifest_of, manifests_in


def intact_artifacts(cell: BuildCell, entry: Path) -> list[Path]:
    """The artifacts of a cache entry, or none if one was damaged or deleted."""
    manifests = manifests_in(entry, cell.recipe.config.package.name, cell.id)
    is_whole = len(list(entry.glob("*"))) == 2 * len(manifests) and all(
        file.exists() and sha256_of(file) == manifest.artifact.sha256
        for file, manifest in manifests.items()
    )
    return list(manifests) if is_whole else []


def publish(cell: BuildCell, artifacts: list[Path], folder: Path) -> list[Path]:
    """A manifest never describes other bytes: it goes before its artifact, and comes after it."""
    folder.mkdir(parents=True, exist_ok=True)
    targets = [folder / artifact.name for artifact in artifacts]
    for artifact, target in zip(artifacts, targets, strict=True):
        if not (_same(artifact, target) and _same(manifest_of(artifact), manifest_of(target))):
            manifest_of(target).unlink(missing_ok=True)
            copy_file(artifact, target)
            copy_file(manifest_of(artifact), manifest_of(target))
    # What this cell no longer makes, such as the package of a feature that is now off.
    for earlier in manifests_in(folder, cell.recipe.config.package.name, cell.id):
        if earlier not in targets:
            earlier.unlink(missing_ok=True)
            manifest_of(earlier).unlink(missing_ok=True)
    return targets


def _same(original: Path, copy: Path) -> bool:
    return copy.exists() and filecmp.cmp(original, copy, shallow=False)
