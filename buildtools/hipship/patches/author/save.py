"""Writes a changed series to its directory, through symbolic links, and keeps backups."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from hipship.patches.findings import PatchFinding
from hipship.patches.patch import Patch
from hipship.patches.series import PATCH_NAME, Series, numeric_sort_key, updated_series_file
from hipship.patches.snapshot import (
    LINK,
    Changes,
    FileEntry,
    read_entry,
    same_file_entry,
    why_unsafe,
)
from hipship.patches.transaction import write_changes
from hipship.util import progress, settings
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_bytes


def name_for(wanted: str, taken: Sequence[str], is_listed: bool) -> str:
    """Return a new patch's file name, like 0003-fix.patch. With a series file, no number."""
    name = os.path.normpath(wanted)
    if not PATCH_NAME.fullmatch(os.path.basename(name)):
        name += ".patch"
    if why_unsafe(name) or re.search(r"\s|^[-#.]", name) or ("/" in name and not is_listed):
        raise BadInputError(f"{wanted!r} can't name a patch", "Use a plain name without spaces.")
    numbers = [number[0] for other in taken if (number := re.match(r"\d+", other))]
    if numbers and not is_listed and not name[0].isdecimal():
        name = f"{max(map(int, numbers)) + 1:0{len(numbers[-1])}}-{name}"
    return name


def save_series(
    series: Series, patches: Sequence[Patch], listing: bytes | None = None
) -> list[PatchFinding]:
    """Write and remove files so the series is `patches`. `listing` is a series file to edit."""
    names = [patch.name for patch in patches]
    gone = [name for name in series.names if name not in names]
    files: dict[str, FileEntry | None] = {patch.name: FileEntry(patch.saved) for patch in patches}
    findings = []
    if series.is_single_patch:
        if set(names) - set(series.names):
            raise BadInputError(
                f"{series.directory / series.names[0]} is one patch, not a series to add to",
                f"Name its directory: --series {series.directory}",
            )
        for name in gone:
            message = f"{name}: is no longer needed, and was left in place, as a series may list it"
            remedy = "Remove it, and its line."
            findings.append(PatchFinding("remove-patch", "warning", message, remedy, name))
    elif series.is_spec:
        findings += [_spec_finding(series, name, "remove") for name in gone]
        added = [name for name in names if name not in series.names]
        findings += [_spec_finding(series, name, "add") for name in added]
    else:
        files |= dict.fromkeys(gone)
        is_numbered = names and (series.patches or all(name[0].isdecimal() for name in names))
        names_give_order = is_numbered and names == sorted(names, key=numeric_sort_key)
        if series.listing or listing is not None or not names_give_order:
            if listing is None:
                listing = read_user_bytes(series.listing) if series.listing else b""
            name = series.listing.name if series.listing else "series"
            files[name] = FileEntry(updated_series_file(listing, series.directory, patches))
    _write(series, files)
    return findings


def _write(series: Series, files: Changes) -> None:
    """Write the files that differ, following symbolic links and keeping modes and backups."""
    own = series.directory.resolve()
    listing = series.series_file.resolve() if series.series_file else own / "series"
    changes: dict[Path, FileEntry | None] = {}
    replaced = {}
    for name, new in files.items():
        path = (own / name).parent.resolve() / Path(name).name
        old = read_entry(path.resolve()) if path.is_file() else None
        if (new and new.data) == (old and old.data):
            continue
        if old and name != "series":
            replaced[name] = old
        if new and old:
            changes[path.resolve()] = FileEntry(new.data, old.mode)
        elif new:
            changes |= _new_file(series, path, new, listing.parent)
        elif path.is_relative_to(own):
            # Only the link goes: other series may need the original, or a shared directory's file.
            changes[path] = None
    if replaced:
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        backups = settings.cache_directory() / "replaced-patches" / stamp
        write_changes(backups, replaced)
        progress.note(f"the earlier patch files are kept in {backups}")
    _write_in_each_directory(series, changes, series.real_directory_of(listing))


def _new_file(
    series: Series, path: Path, entry: FileEntry, listing_directory: Path
) -> dict[Path, FileEntry]:
    """Return the files to write for a new patch: the patch, and perhaps a link to it.

    If the series file links into a directory that has all its patches, the new one goes there.
    """
    own = series.directory.resolve()
    is_shared = all((listing_directory / name).is_file() for name in series.names)
    if listing_directory == own or not is_shared or not path.is_relative_to(own):
        return {path: entry}
    original = listing_directory / path.relative_to(own)
    if os.path.lexists(original) and not same_file_entry(read_entry(original), entry):
        raise BadInputError(f"{original} exists", "Nothing was written. Choose another name.")
    link = FileEntry(os.fsencode(os.path.relpath(original, path.parent)), LINK)
    return {original: entry, path: link}


def _write_in_each_directory(
    series: Series, changes: Mapping[Path, FileEntry | None], listing_directory: Path
) -> None:
    """Write all changes or none, ordered so the series file never lists a missing patch."""
    steps: dict[tuple[int, Path], dict[str, FileEntry | None]] = defaultdict(dict)
    for path, entry in changes.items():
        directory = series.real_directory_of(path)
        if directory == listing_directory:
            rank = 1
        elif entry:
            rank = 0
        else:
            rank = 2
        steps[rank, directory][str(path.relative_to(directory))] = entry
    with ExitStack() as undo:
        for (_, directory), step in sorted(steps.items()):
            earlier = {name: read_entry(directory / name) for name in step}
            write_changes(directory, step)
            undo.callback(write_changes, directory, earlier)
        undo.pop_all()


def _spec_finding(series: Series, name: str, verb: str) -> PatchFinding:
    message = f"{series.listing}: {verb} the Patch line of {name}"
    return PatchFinding("edit-spec", "warning", message, "hipship never edits a spec.", name)
