"""Builds an sdist that has a cell's patches, and a wheel from the sdist to check and test it."""

import os
from pathlib import Path

from packaging.version import Version

from hipship.config.loader import Recipe
from hipship.formats.base import BuildContext, Format, FormatNeeds
from hipship.formats.source_package import files_in, write_tarball
from hipship.formats.wheel import UNPUBLISHED
from hipship.formats.wheel.build import Wheel
from hipship.patches.series import series_line
from hipship.patches.snapshot import FileEntry
from hipship.runtime.base import Runtime
from hipship.util.archives import untar
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import remove_tree
from hipship.util.source_tree import QUILT_STATE

_PATCH_DIRECTORY = "applied-patches"


class Sdist(Wheel):
    """The sdist format. A wheel is built from it only for tests, and is never split or merged."""

    ships_source = True
    names_variants = False
    supports_cuda = False
    produce = Format.produce
    annotate = Format.annotate

    def is_published(self, file: Path) -> bool:
        return not self.is_installable(file)

    def needs(self, recipe: Recipe) -> FormatNeeds:
        if not any((recipe.project / name).exists() for name in ("pyproject.toml", "setup.py")):
            raise BadInputError(f"an sdist needs a pyproject.toml or setup.py in {recipe.project}")
        return super().needs(recipe)

    def build(self, build: BuildContext) -> list[Path]:
        runtime = self.runtime(build).extended(cwd=build.inside(build.project))
        sdist, unpacked = _pack(build, runtime)
        # At the source's own path, where ccache knows the files from the wheel cell's build.
        project = Path(os.path.normpath(build.project))
        remove_tree(build.workspace / "source")
        project.parent.mkdir(parents=True, exist_ok=True)
        unpacked.rename(project)
        try:
            return [sdist, *super().build(build)]
        except StepFailedError as error:
            raise StepFailedError(
                f"{sdist.name} does not build: {error.message}",
                "If the wheel cell builds, the sdist lacks a file: have its back end add it.",
                error.log,
            ) from error


def make_sdist(build: BuildContext, runtime: Runtime) -> list[Path]:
    """Make an sdist from the unpatched source. pip applies no patches, so they are applied here."""
    from hipship.patches.apply import apply_patches  # Slow to import.

    apply_patches(build.patches, build.workspace / "source")
    remove_tree(build.workspace / "source" / QUILT_STATE)
    return [_pack(build, runtime)[0]]


def _pack(build: BuildContext, runtime: Runtime) -> tuple[Path, Path]:
    """Build an sdist of the patched source. Return its path, and its unpacked directory.

    The patch files are added to the sdist, as a record of what was applied.
    """
    from hipship.patches.transaction import write_changes  # Slow to import.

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
    added = {f"{_PATCH_DIRECTORY}/{patch.name}": FileEntry(patch.saved) for patch in build.patches}
    if series := "".join(f"{series_line(patch)}\n" for patch in build.patches):
        added[f"{_PATCH_DIRECTORY}/series"] = FileEntry(os.fsencode(series))
    subdirectory = build.recipe.config.package.subdirectory or "."
    untracked = (directory / os.path.relpath(name, subdirectory) for name in build.untracked)
    if any(map(os.path.lexists, untracked)):
        classifier = f"\nClassifier: {UNPUBLISHED}\n".encode()
        metadata = (directory / "PKG-INFO").read_bytes()
        added["PKG-INFO"] = FileEntry(metadata.replace(b"\n", classifier, 1))
    write_changes(directory, added)
    return write_tarball(sdist, top, files_in(directory), build.epoch), directory
