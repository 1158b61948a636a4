"""Reads and writes .pc, where quilt and dpkg-source record the patches that a tree has."""

import copy
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.patches.patch import Patch
from hipship.patches.push import Push
from hipship.patches.series import Series, names_listed_in
from hipship.patches.snapshot import (
    Changes,
    FileEntry,
    Snapshot,
    fingerprint,
    parents_of,
    why_unsafe,
)
from hipship.util.errors import BadInputError
from hipship.util.files import digest_of

_APPLIED = ".pc/applied-patches"
_RECORD = ".pc/.hipship.json"
_VERSION = 1


@dataclass(frozen=True)
class ApplyRecord:
    """The hashes and notes that hipship adds to quilt's .pc, to notice edits and to unapply."""

    # A hash of each applied patch.
    patches: dict[str, str] = field(default_factory=dict)
    # The fingerprint of each patched file as we left it.
    files: dict[str, str] = field(default_factory=dict)
    # Backups of files that were empty. Any other empty backup stands for no file.
    empty: list[str] = field(default_factory=list)
    # New files that can have no backup, as the patch swaps a file and a directory of one name.
    unsaved: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class QuiltState:
    """The patches that a tree's .pc lists as applied, and the tree without them."""

    tree: Snapshot
    # Patches of another series, which lie below ours and count as part of the source.
    foreign: list[str]
    applied: list[str]
    record: ApplyRecord
    # The backups in .pc that belong to our series.
    backups: list[str]
    # The tree without our patches.
    base: Snapshot

    @property
    def edited(self) -> list[str]:
        """The patched files that differ from both the original and what hipship last wrote."""
        return [
            name
            for name, entry in self.tree.differences(self.base, self.base.changes).items()
            if fingerprint(entry) != self.record.files.get(name)
        ]

    @property
    def is_unchanged(self) -> bool:
        """Whether patches are applied, and the tree is as hipship's last run left it."""
        if not self.applied or self.applied != list(self.record.patches):
            return False
        current = {name: fingerprint(self.tree.get(name)) for name in self.record.files}
        return current == self.record.files and not self.edited

    def is_prefix_of(self, patches: Sequence[Patch]) -> bool:
        """Return whether `patches` starts with the applied patches, none known to be changed."""
        first = patches[: len(self.applied)]
        return [patch.name for patch in first] == self.applied and all(
            self.record.patches.get(patch.name) in (None, _identity(patch)) for patch in first
        )


def read_state(directory: Path, known: Collection[str]) -> QuiltState:
    """Read which patches are applied from quilt's .pc. `known` names the series' patches."""
    tree = Snapshot(directory)
    listing = tree.get(_APPLIED)
    lines = os.fsdecode(listing.data).splitlines() if listing else []
    names = [os.path.normpath(line) for line in lines if line]
    if bad := next((name for name in names if why_unsafe(name)), None):
        raise BadInputError(f"{directory / _APPLIED}: {bad!r} is not a valid patch name")
    record = _read_record(tree)
    ours = (index for index, name in enumerate(names) if name in known or name in record.patches)
    first = next(ours, len(names))
    # If quilt works on our series, a patch that we don't know was removed from it.
    if first and _quilt_uses_series(tree, known):
        first = 0
    backups: list[str] = []
    originals: dict[str, FileEntry | None] = {}
    for patch in reversed(names[first:]):
        originals |= {name: None for name in record.unsaved.get(patch, ()) if not why_unsafe(name)}
        for path in (directory / ".pc" / patch).rglob("*"):
            backup = str(path.relative_to(directory))
            name = str(path.relative_to(directory / ".pc" / patch))
            if entry := tree.get(backup):
                backups.append(backup)
                if name != ".timestamp" and not why_unsafe(name):
                    originals[name] = entry if entry.data or backup in record.empty else None
    return QuiltState(tree, names[:first], names[first:], record, backups, tree.changed(originals))


def state_files(
    state: QuiltState,
    series: Series,
    pushes: Sequence[Push],
    *,
    on_top: bool,
    edited: Collection[str],
) -> Changes:
    """Return the changes to quilt's .pc that record `pushes` as applied.

    With `on_top` they are added to the patches already recorded, and otherwise they replace them.
    Files that are `edited` get no new fingerprint, so their edits are never taken for ours.
    """
    record = copy.deepcopy(state.record) if on_top else ApplyRecord()
    files: dict[str, FileEntry | None] = {} if on_top else dict.fromkeys(state.backups)
    for step in pushes:
        record.patches[step.patch.name] = _identity(step.patch)
        directories = {parent for name in step.touched for parent in parents_of(name)}
        for name in step.touched:
            backup, original = f".pc/{step.patch.name}/{name}", step.before.get(name)
            if not original and (name in directories or step.touched.keys() & parents_of(name)):
                record.unsaved.setdefault(step.patch.name, []).append(name)
            else:
                files[backup] = original or FileEntry(b"")
            if original and not original.data:
                record.empty.append(backup)
            if name not in edited:
                record.files[name] = fingerprint(step.after.get(name))
    kept = state.applied if on_top else []
    names = [*state.foreign, *kept, *(step.patch.name for step in pushes)]
    stored = json.dumps({"version": _VERSION, **vars(record)}, indent=1) + "\n"
    files[_RECORD] = FileEntry(stored.encode()) if record.patches else None
    texts = {} if state.foreign else _quilt_settings(state.tree.directory, series)
    texts[_APPLIED] = "\n".join(names)
    for name, text in texts.items():
        files[name] = FileEntry(os.fsencode(f"{text}\n")) if names else None
    return files


def _identity(patch: Patch) -> str:
    """Return a hash of a patch's diff and options. A change to its header does not count."""
    return digest_of([patch.contents[len(patch.diff.header) :].hex(), patch.options])


def _quilt_uses_series(tree: Snapshot, known: Collection[str]) -> bool:
    """Return whether the series file that .pc points to lists exactly these patches."""
    settings = (tree.get(f".pc/.quilt_{name}") for name in ("patches", "series"))
    parts = [os.fsdecode(setting.data).strip() for setting in settings if setting]
    listing = tree.directory.joinpath(*parts)
    return os.path.isfile(listing) and names_listed_in(listing) == set(known)


def _read_record(tree: Snapshot) -> ApplyRecord:
    entry, file = tree.get(_RECORD), tree.directory / _RECORD
    if entry is None:
        return ApplyRecord()
    try:
        stored = json.loads(entry.data)
        if stored["version"] > _VERSION:
            raise BadInputError(f"{file} is newer than this hipship reads", "Upgrade hipship.")
        patches, files, unsaved = (dict(stored[key]) for key in ("patches", "files", "unsaved"))
        return ApplyRecord(patches, files, list(stored["empty"]), unsaved)
    except (ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{file} is damaged", "Remove it: .pc works without it.") from error


def _quilt_settings(tree: Path, series: Series) -> dict[str, str]:
    directory = series.directory.resolve()
    if directory.is_relative_to(tree.resolve()):
        directory = directory.relative_to(tree.resolve())
    listing = series.series_file.name if series.series_file else "series"
    return {".pc/.version": "2", ".pc/.quilt_patches": str(directory), ".pc/.quilt_series": listing}
