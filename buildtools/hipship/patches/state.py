"""Which patches a tree has, kept in .pc as quilt and dpkg-source keep it."""

import copy
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.patches.patch import Patch
from hipship.patches.push import Push
from hipship.patches.series import Series, names_listed_in
from hipship.patches.snapshot import Changes, FileEntry, Snapshot, fingerprint, parents_of
from hipship.patches.targets import why_unsafe
from hipship.util.errors import BadInputError
from hipship.util.files import digest_of

_APPLIED = ".pc/applied-patches"
_RECORD = ".pc/.hipship.json"
_VERSION = 1


@dataclass(frozen=True)
class AppliedPatch:
    """What quilt's files don't say."""

    patches: dict[str, str] = field(default_factory=dict)
    # The fingerprint of each patched file as we left it.
    files: dict[str, str] = field(default_factory=dict)
    # Backups of files that were empty. Any other empty backup stands for no file.
    empty: list[str] = field(default_factory=list)
    # New files that can have no backup, as the patch swaps a file and a folder of one name.
    unsaved: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class QuiltState:
    tree: Snapshot
    # Patches of another series, which lie below ours and count as part of the source.
    foreign: list[str]
    applied: list[str]
    record: AppliedPatch
    # Our files in .pc.
    backups: list[str]
    # The tree without our patches.
    base: Snapshot

    @property
    def edited(self) -> list[str]:
        """Patched files that hold something that neither the source nor our last run put there."""
        return [
            name
            for name, entry in self.tree.differences(self.base, self.base.changes).items()
            if fingerprint(entry) != self.record.files.get(name)
        ]

    @property
    def is_as_we_left_it(self) -> bool:
        return (
            bool(self.applied)
            and self.applied == list(self.record.patches)
            and all(fingerprint(self.tree.get(n)) == mark for n, mark in self.record.files.items())
            and not self.edited
        )

    def starts(self, patches: Sequence[Patch]) -> bool:
        """Whether the applied patches are the first of these, unchanged as far as we can tell."""
        first = patches[: len(self.applied)]
        return [patch.name for patch in first] == self.applied and all(
            self.record.patches.get(patch.name) in (None, identity(patch)) for patch in first
        )


def identity(patch: Patch) -> str:
    """A new header does not make a new patch."""
    return digest_of([patch.contents[len(patch.diff.header) :].hex(), patch.options])


def read_state(directory: Path, known: Collection[str]) -> QuiltState:
    """`known` names the patches of our series."""
    tree = Snapshot(directory)
    listing = tree.get(_APPLIED)
    names = [line for line in os.fsdecode(listing.data).splitlines() if line] if listing else []
    names = list(map(os.path.normpath, names))
    if bad := next((name for name in names if why_unsafe(name)), None):
        raise BadInputError(f"{directory / _APPLIED}: {bad!r} is no name of a patch")
    record = _read_record(tree)
    ours = (index for index, name in enumerate(names) if name in known or name in record.patches)
    first = next(ours, len(names))
    if first and _is_quilts_series(tree, known):
        first = 0
    backups: list[str] = []
    originals: dict[str, FileEntry | None] = {}
    for patch in reversed(names[first:]):
        originals |= {name: None for name in record.unsaved.get(patch, ()) if not why_unsafe(name)}
        for path in (directory / ".pc" / patch).rglob("*"):
            backup, name = (
                str(path.relative_to(top)) for top in (directory, directory / ".pc" / patch)
            )
            if entry := tree.get(backup):
                backups.append(backup)
                if name != ".timestamp" and not why_unsafe(name):
                    originals[name] = entry if entry.data or backup in record.empty else None
    return QuiltState(tree, names[:first], names[first:], record, backups, tree.changed(originals))


def _is_quilts_series(tree: Snapshot, known: Collection[str]) -> bool:
    """Then an applied patch that it does not name was taken out of it, and is no one else's."""
    settings = (tree.get(f".pc/.quilt_{name}") for name in ("patches", "series"))
    listing = tree.directory.joinpath(
        *(os.fsdecode(each.data).strip() for each in settings if each)
    )
    return os.path.isfile(listing) and names_listed_in(listing) == set(known)


def _read_record(tree: Snapshot) -> AppliedPatch:
    entry, file = tree.get(_RECORD), tree.directory / _RECORD
    if entry is None:
        return AppliedPatch()
    try:
        stored = json.loads(entry.data)
        if stored["version"] > _VERSION:
            raise BadInputError(f"{file} is newer than this hipship reads", "Upgrade hipship.")
        return AppliedPatch(
            **{key: type(value)(stored[key]) for key, value in vars(AppliedPatch()).items()}
        )
    except (ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{file} is damaged", "Remove it: .pc does without.") from error


def state_files(
    state: QuiltState,
    series: Series,
    pushes: Sequence[Push],
    *,
    on_top: bool,
    edited: Collection[str],
) -> Changes:
    """The changes to .pc that put `pushes` on top of the applied patches, or in their place.

    Files that are `edited` get no new fingerprint, so their edits are never taken for ours.
    """
    record = copy.deepcopy(state.record) if on_top else AppliedPatch()
    files: dict[str, FileEntry | None] = {} if on_top else dict.fromkeys(state.backups)
    for each in pushes:
        record.patches[each.patch.name] = identity(each.patch)
        directories = {parent for name in each.touched for parent in parents_of(name)}
        for name in each.touched:
            backup, original = f".pc/{each.patch.name}/{name}", each.before.get(name)
            if not original and (name in directories or each.touched.keys() & parents_of(name)):
                record.unsaved.setdefault(each.patch.name, []).append(name)
            else:
                files[backup] = original or FileEntry(b"")
            record.empty.extend([backup] if original and not original.data else [])
            if name not in edited:
                record.files[name] = fingerprint(each.after.get(name))
    names = [*state.foreign, *(state.applied if on_top else []), *(p.patch.name for p in pushes)]
    stored = json.dumps({"version": _VERSION, **vars(record)}, indent=1) + "\n"
    files[_RECORD] = FileEntry(stored.encode()) if record.patches else None
    if not state.foreign:
        for name, text in _quilt_settings(state.tree.directory, series).items():
            files[name] = FileEntry(os.fsencode(f"{text}\n")) if names else None
    files[_APPLIED] = (
        FileEntry(os.fsencode("".join(f"{name}\n" for name in names))) if names else None
    )
    return files


def _quilt_settings(tree: Path, series: Series) -> dict[str, str]:
    directory = series.directory.resolve()
    if directory.is_relative_to(tree.resolve()):
        directory = directory.relative_to(tree.resolve())
    listing = series.listing.name if series.listing and not series.is_spec else "series"
    return {".pc/.version": "2", ".pc/.quilt_patches": str(directory), ".pc/.quilt_series": listing}
