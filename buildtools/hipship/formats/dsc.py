"""Debian source packages."""

import os
import shutil
from pathlib import Path

from hipship.base.errors import StepFailedError
from hipship.formats.interface import SOURCE, WORKSPACE
from hipship.formats.staging import StagedPatches
from hipship.formats.tarballs import write_tarball
from hipship.patches.findings import listed
from hipship.patches.patch import packed
from hipship.patches.snapshot import FileEntry, Snapshot
from hipship.patches.transaction import write_changes
from hipship.recipe.version import upstream_part
from hipship.sdk.sandbox import Sandbox


def make_dsc(
    sandbox: Sandbox, workspace: Path, staged: StagedPatches, package: str, version: str
) -> list[Path]:
    """Leaves the source patched. dpkg-source does that itself, and must get what we get."""
    tree, is_native = workspace / "source", "-" not in version
    expected = {name: new for name, new in staged.expected.items() if name[:7] != "debian/"}
    for earlier in ("debian/patches", ".pc"):
        shutil.rmtree(tree / earlier, ignore_errors=True)
    if is_native:
        write_changes(tree, expected)
    else:
        files = {
            patch.name: FileEntry(packed(patch.name, patch.contents)) for patch in staged.patches
        }
        series = FileEntry(os.fsencode("".join(f"{name}\n" for name in files)))
        write_changes(tree / "debian/patches", files and files | {"series": series})
        upstream = upstream_part(version)
        write_tarball(
            workspace / f"{package}_{upstream}.orig.tar.gz",
            f"{package}-{upstream}",
            staged.original,
            int(sandbox.env["SOURCE_DATE_EPOCH"]),
        )
    layout = "3.0 (native)" if is_native else "3.0 (quilt)"
    write_changes(tree, {"debian/source/format": FileEntry(f"{layout}\n".encode())})
    # hipship wrote these files, with the user's umask.
    sandbox.check("chmod", ["chmod", "-R", "u=rwX,go=rX", SOURCE])
    # Any pattern replaces the usual ones, which would drop a *.a or *.so that the build needs.
    options = ["--tar-ignore=.git"] if is_native else ["--no-unapply-patches"]
    sandbox.extended(cwd=WORKSPACE).check("dpkg-source", ["dpkg-source", *options, "-b", "source"])
    if other := Snapshot(tree).differences(Snapshot(tree, expected), expected):
        raise StepFailedError(
            f"dpkg-source makes something else of {listed(other)} than the other formats get",
            "It removes a file that a patch leaves empty: give that file a line.",
            sandbox.log,
        )
    return sorted(workspace.glob(f"{package}_*"))
