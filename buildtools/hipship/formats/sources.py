"""An sdist in which a cell's patches stand under their own names."""

import os
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from hipship.base.archives import untar
from hipship.base.errors import StepFailedError
from hipship.base.files import remove_tree
from hipship.base.listing import QUILT_STATE
from hipship.formats.interface import SOURCE, WORKSPACE, BuildContext
from hipship.formats.kinds import UNPUBLISHED
from hipship.formats.staging import files_in
from hipship.formats.tarballs import write_tarball
from hipship.patches.apply import apply_patches
from hipship.patches.patch import Patch
from hipship.patches.series import listing_line
from hipship.patches.snapshot import FileEntry
from hipship.patches.transaction import write_changes
from hipship.sdk.sandbox import Sandbox

APPLIED = "applied-patches"


def make_sdist(build: BuildContext, sandbox: Sandbox, patches: Sequence[Patch]) -> list[Path]:
    """pip applies no patches, so the source has them, and their files are there as a record."""
    apply_patches(patches, build.workspace / "source")
    remove_tree(build.workspace / "source" / QUILT_STATE)
    return [pack_sdist(build, sandbox, patches)[0]]


def pack_sdist(
    build: BuildContext, sandbox: Sandbox, patches: Sequence[Patch]
) -> tuple[Path, Path]:
    """Return the sdist of a source that has the patches, and a folder with its files."""
    command = ["python3", "-m", "build", "--sdist", "--no-isolation", "-o", f"{WORKSPACE}/sdist"]
    sandbox.check("the sdist", command)
    (sdist,) = (build.workspace / "sdist").iterdir()
    top = sdist.name.removesuffix(".tar.gz")
    if build.imposed_version not in (None, Version(top.rpartition("-")[2]).public):
        raise StepFailedError(
            f"the back end made {sdist.name}, but the project is at {build.imposed_version}",
            "The build has no .git: have the project take its version from $HIPSHIP_VERSION.",
            sandbox.log,
        )
    (build.workspace / "sdist-files").mkdir()
    directory = untar(sdist, build.workspace / "sdist-files")
    added = {f"{APPLIED}/{patch.name}": FileEntry(patch.saved) for patch in patches}
    if patches:
        added[f"{APPLIED}/series"] = _listing([listing_line(patch) for patch in patches])
    if any(os.path.lexists(directory / name) for name in _untracked_in_project(build)):
        first, _, rest = (directory / "PKG-INFO").read_bytes().partition(b"\n")
        added["PKG-INFO"] = FileEntry(
            b"\n".join([first, f"Classifier: {UNPUBLISHED}".encode(), rest])
        )
    write_changes(directory, added)
    return write_tarball(sdist, top, files_in(directory), _epoch(sandbox)), directory


def _untracked_in_project(build: BuildContext) -> list[str]:
    inside = os.path.relpath(build.project, SOURCE)
    return [os.path.relpath(name, inside) for name in build.untracked]


def _listing(lines: Sequence[str]) -> FileEntry:
    return FileEntry(os.fsencode("".join(f"{line}\n" for line in lines)))


def _epoch(sandbox: Sandbox) -> int:
    return int(sandbox.env["SOURCE_DATE_EPOCH"])
