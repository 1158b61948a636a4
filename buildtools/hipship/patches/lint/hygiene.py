"""Rules on a patch's form, and on a series as a whole."""

import re
from collections.abc import Iterator
from pathlib import Path

from hipship.base.files import read_user_text
from hipship.base.suggest import near_miss
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.lint.subject import Severity
from hipship.patches.patch import Patch
from hipship.patches.series import PATCH_NAME, Series
from hipship.patches.targets import plain_name, stripped, why_unsafe

_DEP3 = (("Description", "Subject"), ("Author", "From", "Origin"))


def _about(
    name: str, code: str, severity: Severity, problem: str, remedy: str, line: int | None = None
) -> PatchFinding:
    message = f"{name}{f':{line}' if line else ''}: {problem}"
    return PatchFinding(code, severity, message, remedy, name, line)


def check_form(patch: Patch) -> Iterator[PatchFinding]:
    if not patch.files:
        yield _about(patch.name, "empty-patch", "warning", "the file is empty", "Drop it.")
    for line in patch.diff.stray_lines:
        problem = "this line lies past the length that its hunk states, and is ignored"
        yield _about(
            patch.name, "stray-lines", "warning", problem, "Mend the hunk's `@@` line.", line
        )
    for file in patch.files:
        name = plain_name(file, patch)
        if file.lacks_data:
            problem, remedy = (
                f"holds no data for the binary file {name}",
                "Use `git diff --binary`.",
            )
            yield _about(
                patch.name, "binary-without-data", "warning", problem, remedy, file.patch_line
            )
        target = stripped(file.new or file.old or "", patch)
        if target and (problem := why_unsafe(target) or ""):
            remedy = "A patch may only write inside the tree."
            yield _about(
                patch.name, "unsafe-path", "error", f"{target} {problem}", remedy, file.patch_line
            )


def check_for_debian(patch: Patch, *, is_dpkg_input: bool) -> Iterator[PatchFinding]:
    fields = re.findall(
        r"(?m)^(?:# *)?([\w-]+):[ \t]*(?:\n[ \t]+)?(?!<[^@\n]*>|TODO)\S", patch.header
    )
    present = {field.lower() for field in fields}
    for names in _DEP3:
        if not present & {name.lower() for name in names}:
            problem = f"the DEP-3 header lacks {', '.join(names[:-1])} or {names[-1]}"
            slip = next((field for field in fields if near_miss(field, names)), None)
            remedy = f"Is {slip} a slip?" if slip else f"Add `{names[0]}: …` above the diff."
            yield _about(patch.name, "dep3-missing", "warning", problem, remedy, 1)
    if is_dpkg_input and patch.why_dpkg_refuses:
        remedy = "Make it a unified diff of text files, for -p1."
        problem = f"dpkg-source takes {patch.why_dpkg_refuses}"
        yield _about(patch.name, "dpkg-source-refuses", "warning", problem, remedy)


def check_order(series: Series) -> Iterator[PatchFinding]:
    numbers = [re.sub(r"^0+|\D.*", "", name) for name in series.names]
    unclear = [name for name, n in zip(series.names, numbers, strict=True) if numbers.count(n) > 1]
    if unclear and not series.listing:
        spec = next(series.folder.glob("*.spec"), None)
        message = f"{series.folder}: no number orders {listed(unclear)}, so their names do"
        remedy = f"Take the order from the spec: --spec {spec}" if spec else "Add a series file."
        yield PatchFinding("unclear-order", "warning", message, remedy)


def check_forgotten(series: Series) -> Iterator[PatchFinding]:
    """A spec's text counts, since a patch under another condition is not forgotten."""
    text = read_user_text(series.listing) if series.listing else ""
    others = (
        [] if series.is_spec else [*series.folder.glob("*.series"), *series.folder.glob("series.*")]
    )
    active = re.sub(
        r"(?m)(^|\s)#.*", "", "\n".join([text, *map(read_user_text, filter(_is_listing, others))])
    )
    for file in sorted(series.folder.glob("*" if series.is_spec else "**/*")):
        name = str(file.relative_to(series.folder))
        if (
            name in series.names
            or re.search(r"(^|/)\.|(~|\.orig|\.bak|\.spec)$|-cover-letter\.", name)
            or not file.is_file()
        ):
            continue
        if not _looks_like_a_patch(file) or _is_named(name, active, series.is_spec):
            continue
        where = series.listing.name if series.listing else "the series, by its name"
        if _is_named(name, text, series.is_spec):
            yield _about(
                name,
                "not-in-series",
                "note",
                f"is commented out in {where}",
                "Drop the file if it is done with.",
            )
        else:
            yield _about(
                name,
                "not-in-series",
                "warning",
                f"is not in {where}, so it is never applied",
                "List it, or remove the file.",
            )


def _is_listing(file: Path) -> bool:
    return file.is_file() and file.suffix not in (".orig", ".bak") and not file.name.endswith("~")


def _looks_like_a_patch(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(1 << 16)
    return bool(
        PATCH_NAME.fullmatch(file.name) or re.search(rb"(?m)^--- .*\n\+\+\+ .*\n@@ -", start)
    )


def _is_named(name: str, text: str, is_spec: bool) -> bool:
    words = [word.rpartition("/")[2] if is_spec else word for word in re.split(r"[\s#:]+", text)]
    # A macro in a spec can stand for any part of a name.
    patterns = (re.split(r"%\{[^}]*\}|%\w+", word) for word in words if PATCH_NAME.fullmatch(word))
    return name in words or any(
        re.fullmatch(".*".join(map(re.escape, each)), name) for each in patterns
    )
