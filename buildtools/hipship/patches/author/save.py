"""Writing a changed series to its folder."""

import os
import re
import time
from collections.abc import Sequence

from hipship.base import progress, settings
from hipship.base.errors import BadInputError
from hipship.base.files import read_user_bytes
from hipship.patches.findings import PatchFinding
from hipship.patches.patch import Patch
from hipship.patches.series import PATCH_NAME, Series, by_number, relisted
from hipship.patches.snapshot import Entry, Snapshot
from hipship.patches.targets import why_unsafe
from hipship.patches.transaction import write_changes


def name_for(wanted: str, taken: Sequence[str], is_listed: bool) -> str:
    """With a suffix, and with the next number where names give the order."""
    name = os.path.normpath(wanted)
    name += "" if PATCH_NAME.fullmatch(os.path.basename(name)) else ".patch"
    if why_unsafe(name) or re.search(r"\s|^[-#.]", name) or ("/" in name and not is_listed):
        raise BadInputError(f"{wanted!r} can't name a patch", "Take a plain name without spaces.")
    numbers = [number[0] for other in taken if (number := re.match(r"\d+", other))]
    if numbers and not is_listed and not name[0].isdecimal():
        name = f"{max(map(int, numbers)) + 1:0{len(numbers[-1])}}-{name}"
    return name


def save_series(
    series: Series, patches: Sequence[Patch], listing: bytes | None = None
) -> list[PatchFinding]:
    """Make the folder hold these patches. `listing` is the series file to start from."""
    names = [patch.name for patch in patches]
    gone = [name for name in series.names if name not in names]
    files: dict[str, Entry | None] = {patch.name: Entry(patch.saved) for patch in patches}
    findings = []
    if series.is_lone:
        if set(names) - set(series.names):
            raise BadInputError(
                f"{series.folder / series.names[0]} is one patch, and no series to add to",
                f"Name its folder: --series {series.folder}",
            )
        findings += [_left_in_place(name) for name in gone]
    elif series.is_spec:
        findings += [_edit_the_spec(series, name, "remove") for name in gone]
        findings += [_edit_the_spec(series, n, "add") for n in names if n not in series.names]
    else:
        files |= dict.fromkeys(gone)
        is_numbered = names and (series.patches or all(name[0].isdecimal() for name in names))
        if (
            series.listing
            or listing is not None
            or not is_numbered
            or names != sorted(names, key=by_number)
        ):
            if listing is None:
                listing = read_user_bytes(series.listing) if series.listing else b""
            name = series.listing.name if series.listing else "series"
            files[name] = Entry(relisted(listing, series.folder, patches))
    folder = series.folder
    old = {name: (folder / name).read_bytes() for name in files if (folder / name).is_file()}
    changes = {name: new for name, new in files.items() if (new and new.data) != old.get(name)}
    for name in changes.keys() & old.keys():
        if new := changes[name]:
            changes[name] = Entry(new.data, (folder / name).stat().st_mode & 0o777)
    _keep_copies(series, [name for name in changes if name in old and name != "series"])
    write_changes(folder, changes)
    return findings


def _edit_the_spec(series: Series, name: str, verb: str) -> PatchFinding:
    message = f"{series.listing}: {verb} the Patch line of {name}"
    return PatchFinding("edit-spec", "warning", message, "hipship never edits a spec.", name)


def _left_in_place(name: str) -> PatchFinding:
    message = f"{name}: is no longer needed, and was left in place, as a series may list it"
    return PatchFinding("remove-patch", "warning", message, "Remove it, and its line.", name)


def _keep_copies(series: Series, names: Sequence[str]) -> None:
    if names:
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        folder = settings.cache_folder() / "replaced-patches" / stamp
        write_changes(folder, {name: Snapshot(series.folder).get(name) for name in names})
        progress.note(f"the earlier patch files are kept in {folder}")
