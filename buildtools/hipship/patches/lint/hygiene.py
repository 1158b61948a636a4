"""Rules on a patch's form, and on a series as a whole."""

import os
import re
from collections.abc import Iterator

from hipship.base.findings import Severity
from hipship.base.suggest import near_miss
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.patch import Patch
from hipship.patches.series import Series
from hipship.patches.targets import plain_name, stripped, why_unsafe

# What `diff -r` says of a file that one side lacks, unless that is a backup or an object file.
_ONLY_IN = re.compile(rb"(?m)^Only in (\S+): (\S+)(?<!~)(?<!\.o)(?<!\.orig)(?<!\.rej)\r?$")
_DEP3 = (("Description", "Subject"), ("Author", "From", "Origin"))


def _about(
    name: str, code: str, severity: Severity, problem: str, remedy: str, line: int | None = None
) -> PatchFinding:
    message = f"{name}{f':{line}' if line else ''}: {problem}"
    return PatchFinding(code, severity, message, remedy, name, line)


def check_reading(series: Series) -> Iterator[PatchFinding]:
    """Where a series may be read otherwise than it was meant, and still apply."""
    yield from check_order(series)
    for patch in series.patches:
        yield from _check_text(patch)


def _check_text(patch: Patch) -> Iterator[PatchFinding]:
    if not patch.files:
        yield _about(patch.name, "empty-patch", "warning", "the file is empty", "Drop it.")
    for text in (patch.diff.header, patch.diff.remarks, patch.diff.footer):
        if lone := [os.fsdecode(b"/".join(parts)) for parts in _ONLY_IN.findall(text)]:
            problem = f"diff only mentions {listed(lone)}, so the patch adds or removes nothing"
            remedy = "If it should, make the patch with `diff -N`."
            yield _about(patch.name, "only-in", "warning", problem, remedy)
    for line in patch.diff.stray_lines:
        problem = "this line lies past the length that its hunk states, and is ignored"
        yield _about(
            patch.name, "stray-lines", "warning", problem, "Mend the hunk's `@@` line.", line
        )


def check_form(patch: Patch) -> Iterator[PatchFinding]:
    yield from _check_text(patch)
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
        spec = next(series.directory.glob("*.spec"), None)
        message = f"{series.directory}: no number orders {listed(unclear)}, so their names do"
        remedy = f"Take the order from the spec: --spec {spec}" if spec else "Add a series file."
        yield PatchFinding("unclear-order", "warning", message, remedy)
