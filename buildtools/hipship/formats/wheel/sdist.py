"""Builds an sdist that carries a cell's patches, and a wheel from it to prove and test it."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from hipship.artifacts.manifest import Manifest
from hipship.config.loader import Recipe
from hipship.formats.base import BuildContext, CellSteps, FormatNeeds
from hipship.formats.source_package import files_in, write_tarball
from hipship.formats.wheel import UNPUBLISHED
from hipship.formats.wheel.build import Wheel
from hipship.patches.apply import apply_patches
from hipship.patches.series import listing_line
from hipship.patches.snapshot import FileEntry
from hipship.patches.transaction import write_changes
from hipship.runtime.base import Runtime
from hipship.util.archives import untar
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import remove_tree
from hipship.util.source_tree import QUILT_STATE

# An sdist in which a cell's patches stand under their own names.

APPLIED = "applied-patches"


def make_sdist(build: BuildContext, runtime: Runtime) -> list[Path]:
    """pip applies no patches, so the source has them, and their files are there as a record."""
    apply_patches(build.patches, build.workspace / "source")
    remove_tree(build.workspace / "source" / QUILT_STATE)
    return [pack_sdist(build, runtime)[0]]


def pack_sdist(build: BuildContext, runtime: Runtime) -> tuple[Path, Path]:
    """Return the sdist of a source that has the patches, and a folder with its files."""
    command = ["python3", "-m", "build", "--sdist", "--no-isolation", "-o", build.inside("sdist")]
    runtime.check("the sdist", command)
    (sdist,) = (build.workspace / "sdist").iterdir()
    top = sdist.name.removesuffix(".tar.gz")
    if build.imposed_version not in (None, Version(top.rpartition("-")[2]).public):
        raise StepFailedError(
            f"the back end made {sdist.name}, but the project is at {build.imposed_version}",
            "The build has no .git: have the project take its version from $HIPSHIP_VERSION.",
            runtime.log,
        )
    (build.workspace / "sdist-files").mkdir()
    directory = untar(sdist, build.workspace / "sdist-files")
    patches = build.patches
    added = {f"{APPLIED}/{patch.name}": FileEntry(patch.saved) for patch in patches}
    if patches:
        added[f"{APPLIED}/series"] = _listing([listing_line(patch) for patch in patches])
    if any(os.path.lexists(directory / name) for name in _untracked_in_project(build)):
        first, _, rest = (directory / "PKG-INFO").read_bytes().partition(b"\n")
        added["PKG-INFO"] = FileEntry(
            b"\n".join([first, f"Classifier: {UNPUBLISHED}".encode(), rest])
        )
    write_changes(directory, added)
    return write_tarball(sdist, top, files_in(directory), build.epoch), directory


def _untracked_in_project(build: BuildContext) -> list[str]:
    inside = build.recipe.config.package.subdirectory or "."
    return [os.path.relpath(name, inside) for name in build.untracked]


def _listing(lines: Sequence[str]) -> FileEntry:
    return FileEntry(os.fsencode("".join(f"{line}\n" for line in lines)))


# An sdist, and the wheel that is built from it alone to prove and test it.


class Sdist(Wheel):
    ships_source = True
    names_variants = False
    supports_cuda = False

    def produce(self, steps: CellSteps, directory: Path) -> list[str]:
        return steps.build(directory)

    def annotate(self, build: BuildContext, artifact: Path, manifest: Manifest) -> Manifest:
        return manifest

    def is_published(self, file: Path) -> bool:
        return not self.is_installable(file)

    def needs(self, recipe: Recipe) -> FormatNeeds:
        if not any((recipe.project / name).exists() for name in ("pyproject.toml", "setup.py")):
            raise BadInputError(f"an sdist needs a pyproject.toml or setup.py in {recipe.project}")
        return super().needs(recipe)

    def build(self, build: BuildContext) -> list[Path]:

        runtime = self.runtime(build).extended(cwd=build.inside(build.project))
        sdist, unpacked = pack_sdist(build, runtime)
        # In the source's own place, where ccache knows the files from the wheel's build.
        project = Path(os.path.normpath(build.project))
        remove_tree(build.workspace / "source")
        project.parent.mkdir(parents=True, exist_ok=True)
        unpacked.rename(project)
        try:
            return [sdist, *super().build(build)]
        except StepFailedError as error:
            error.message = f"{sdist.name} does not build: {error.message}"
            error.remedy = (
                "If the wheel cell builds, the sdist lacks a file: have its back end add it."
            )
            raise
