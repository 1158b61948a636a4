"""Patch files that lie beside a series, and are not in it."""

import re
from collections.abc import Iterator

from hipship.base.files import read_user_text
from hipship.patches.findings import PatchFinding
from hipship.patches.series import LEFTOVER, PATCH_NAME, Series, looks_like_a_patch

_CODE = "not-in-series"


def check_forgotten(series: Series) -> Iterator[PatchFinding]:
    text = _all_listings(series)
    active = re.sub(r"(?m)(^|\s)#.*", "", text)
    where = series.listing.name if series.listing else "the series, by its name"
    for file in sorted(series.directory.glob("*" if series.is_spec else "**/*")):
        name = str(file.relative_to(series.directory))
        if name in series.names or LEFTOVER.search(name):
            continue
        if not looks_like_a_patch(file) or _is_named(name, active, series.is_spec):
            continue
        if _is_named(name, text, series.is_spec):
            message = f"{name}: is commented out in {where}"
            yield PatchFinding(_CODE, "note", message, "Drop the file if it is done with.", name)
        else:
            message = f"{name}: is not in {where}, so it is never applied"
            yield PatchFinding(_CODE, "warning", message, "List it, or remove the file.", name)


def _all_listings(series: Series) -> str:
    """A patch for another vendor, or under another condition of a spec, is not forgotten."""
    text = read_user_text(series.listing) if series.listing else ""
    if series.is_spec:
        name = re.search(r"(?im)^name\s*:\s*(\S+)", text)
        code = re.split(r"(?m)^%changelog\b", text)[0]
        return code.replace("%{name}", name[1]) if name else code
    others = [*series.directory.glob("*.series"), *series.directory.glob("series.*")]
    kept = [file for file in others if file.is_file() and not LEFTOVER.search(file.name)]
    return "\n".join([text, *map(read_user_text, kept)])


def _is_named(name: str, text: str, is_spec: bool) -> bool:
    words = [word.rpartition("/")[2] if is_spec else word for word in re.split(r"[\s#:]+", text)]
    # A macro in a spec can stand for any part of a name.
    parts = (re.split(r"%\{[^}]*\}|%\w+", word) for word in words if PATCH_NAME.fullmatch(word))
    patterns = (".*".join(map(re.escape, each)) for each in parts)
    return name in words or any(re.fullmatch(pattern, name) for pattern in patterns)
