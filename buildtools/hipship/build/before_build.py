"""Turns what the before-build commands change into a patch, which a source package can carry."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hipship.formats.base import BuildContext
from hipship.formats.source_package import files_in
from hipship.patches.apply import apply_patches, push_all
from hipship.patches.author.commits import rewritten
from hipship.patches.patch import make_patch
from hipship.patches.snapshot import Snapshot
from hipship.patches.transaction import write_changes
from hipship.util.files import sha256_of

_NAME = "hipship-before-build.patch"
_HEADER = b"Description: What the recipe's before-build commands change\nForwarded: not-needed\n"


def with_commands_as_patch(build: BuildContext, run: Callable[[], None]) -> BuildContext:
    """They see the patched source, as for a wheel, and the source package gets what they did."""
    source, unpatched = build.workspace / "source", build.workspace / "unpatched"
    shutil.copytree(source, unpatched, symlinks=True)
    apply_patches(build.patches, source)
    before = (
        push_all(build.patches, Snapshot(unpatched))[-1].after
        if build.patches
        else Snapshot(unpatched)
    )
    hashes = _hashes(source)
    run()
    changed = {name for name, _ in hashes.items() ^ _hashes(source).items()}
    changes = {
        name: Snapshot(source).get(name) for name in sorted(changed) if "__pycache__" not in name
    }
    # No patch can hold a new binary file, and none of the series can touch one.
    added = {
        name: entry
        for name, entry in changes.items()
        if entry and b"\0" in entry.data and not before.get(name)
    }
    edits = {name: entry for name, entry in changes.items() if name not in added}
    earlier = {name: before.get(name) for name in edits}
    shutil.rmtree(source)
    unpatched.rename(source)
    write_changes(source, added)
    if not edits:
        return build
    patch = rewritten(make_patch(_NAME, b""), earlier, edits, _HEADER)
    return replace(build, patches=[*build.patches, patch])


def _hashes(directory: Path) -> dict[str, tuple[int, str]]:
    """Describe each file and link by its mode and hash, since all of them may not fit in memory."""
    return {
        name: (0, os.readlink(path))
        if path.is_symlink()
        else (path.stat().st_mode & 0o100, sha256_of(path))
        for name, path in files_in(directory).items()
    }
