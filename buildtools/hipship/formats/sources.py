"""Source packages, in which a cell's patches stand under their own names."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hipship.base.errors import StepFailedError
from hipship.formats.interface import SOURCE, WORKSPACE
from hipship.formats.tarballs import read_tarball, write_tarball
from hipship.patches.apply import apply_patches, push_all
from hipship.patches.author.for_dpkg import patches_for_dpkg
from hipship.patches.author.history import whole
from hipship.patches.findings import listed
from hipship.patches.patch import Patch
from hipship.patches.series import listing_line
from hipship.patches.snapshot import Entry, Snapshot
from hipship.patches.transaction import write_changes
from hipship.sdk.sandbox import Sandbox

APPLIED = "applied-patches"


def make_sdist(sandbox: Sandbox, workspace: Path, patches: Sequence[Patch]) -> list[Path]:
    """pip applies no patches, so the source has them, and their files are there as a record."""
    apply_patches(patches, workspace / "source")
    command = ["python3", "-m", "build", "--sdist", "--no-isolation", "-o", f"{WORKSPACE}/built"]
    sandbox.check("the sdist", command)
    (sdist,) = (workspace / "built").iterdir()
    files, top = read_tarball(sdist), sdist.name.removesuffix(".tar.gz")
    files |= {f"{top}/{APPLIED}/{patch.name}": Entry(patch.saved) for patch in patches}
    if patches:
        files[f"{top}/{APPLIED}/series"] = _listing([listing_line(patch) for patch in patches])
    return [write_tarball(sdist, files, _epoch(sandbox))]


def make_dsc(
    sandbox: Sandbox, workspace: Path, patches: Sequence[Patch], package: str, version: str
) -> list[Path]:
    """3.0 (quilt). dpkg-source applies the patches itself, and must get what we get."""
    tree = workspace / "source"
    pushes = push_all(patches, Snapshot(tree))
    if pushes and not pushes[-1].ok:
        apply_patches(patches, tree)
    # Read now: dpkg-source changes the files below these snapshots.
    expected = dict(pushes[-1].after.changes) if pushes else {}
    files = patches_for_dpkg(pushes) | {"series": _listing([patch.name for patch in patches])}
    for earlier in ("debian/patches", ".pc"):
        shutil.rmtree(tree / earlier, ignore_errors=True)
    write_changes(tree / "debian/patches", files if patches else {})
    upstream = re.sub(r"^\d+:|-[^-]*$", "", version)
    original = {
        f"{package}-{upstream}/{name}": entry
        for name, entry in whole(Snapshot(tree)).items()
        if entry and not name.startswith("debian/")
    }
    write_tarball(workspace / f"{package}_{upstream}.orig.tar.gz", original, _epoch(sandbox))
    options = "--format='3.0 (quilt)' --no-unapply-patches --build"
    sandbox.check("dpkg-source", ["sh", "-c", f"cd {WORKSPACE} && dpkg-source {options} {SOURCE}"])
    if other := Snapshot(tree).differences(Snapshot(tree, expected), expected):
        raise StepFailedError(
            f"dpkg-source makes something else of {listed(other)} than the other formats get",
            "It removes a file that a patch leaves empty: give that file a line.",
            sandbox.log,
        )
    return sorted(workspace.glob(f"{package}_*"))


def _listing(lines: Sequence[str]) -> Entry:
    return Entry(os.fsencode("".join(f"{line}\n" for line in lines)))


def _epoch(sandbox: Sandbox) -> int:
    return int(sandbox.env["SOURCE_DATE_EPOCH"])
