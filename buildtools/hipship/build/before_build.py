"""Turns what the before-build commands change into a patch, which a source package can hold."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hipship.formats.base import BuildContext
from hipship.formats.source_package import dry_run, files_in
from hipship.patches.author.commits import rewrite_patch
from hipship.patches.patch import make_patch
from hipship.patches.snapshot import Snapshot
from hipship.patches.transaction import write_changes
from hipship.util.files import sha256_of

_NAME = "hipship-before-build.patch"
_HEADER = b"Description: What the recipe's before-build commands change\nForwarded: not-needed\n"


def with_commands_as_patch(build: BuildContext, run: Callable[[], None]) -> BuildContext:
    """Run the commands, and return the build with their changes as one more patch.

    They see the patched source, as they do for a wheel. Afterwards the source is unpatched again.
    """
    source, unpatched = build.workspace / "source", build.workspace / "unpatched"
    shutil.copytree(source, unpatched, symlinks=True)
    _, patched_files = dry_run(source, build.patches)
    write_changes(source, patched_files)
    before, hashes = Snapshot(unpatched, patched_files), _hashes(source)
    run()
    new_binaries, edits = {}, {}
    for name in sorted({name for name, _ in hashes.items() ^ _hashes(source).items()}):
        if "__pycache__" in name:
            continue
        entry = Snapshot(source).get(name)
        # No patch can hold a new binary file, so it goes into the source itself.
        if entry and b"\0" in entry.data and not before.get(name):
            new_binaries[name] = entry
        else:
            edits[name] = entry
    originals = {name: before.get(name) for name in edits}
    shutil.rmtree(source)
    unpatched.rename(source)
    write_changes(source, new_binaries)
    if not edits:
        return build
    patch = rewrite_patch(make_patch(_NAME, b""), originals, edits, _HEADER)
    return replace(build, patches=[*build.patches, patch])


def _hashes(directory: Path) -> dict[str, tuple[int, str]]:
    """Describe each file and link by its mode and hash, since all of them may not fit in memory."""
    hashes = {}
    for name, path in files_in(directory).items():
        if path.is_symlink():
            hashes[name] = 0, os.readlink(path)
        else:
            hashes[name] = path.stat().st_mode & 0o100, sha256_of(path)
    return hashes
