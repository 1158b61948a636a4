"""Runs the linter, and has its rules for architecture lists, patch files, series and specs."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hipship.patches.findings import PatchFinding, PatchReport
from hipship.patches.lint import cmake, preprocessor
from hipship.patches.lint.context import (
    ChangedFile,
    Excerpt,
    LineLocation,
    LintContext,
    similar_names,
    similar_short_names,
)
from hipship.patches.patch import REMOVE_EMPTY, Patch
from hipship.patches.push import push, without_patches
from hipship.patches.rpm_spec import Spec, declared_conditions
from hipship.patches.series import (
    IGNORED_NAME,
    PATCH_NAME,
    PatchSet,
    Series,
    is_in_debian,
    looks_like_a_patch,
    read_single_patch,
)
from hipship.patches.snapshot import Snapshot, why_unsafe
from hipship.patches.upstream import unpatched
from hipship.util.errors import join_names, likely_typo_of
from hipship.util.files import read_user_text
from hipship.util.findings import Severity

# Does not match `__gfx90a__`, a macro that the compiler defines.
_ARCH = re.compile(r"(?<![\w/])(?:gfx(?:\d{2,3}[\da-fX]|\d+(?:-\d)?-generic)|sm_\d{2,3}[af]?)\b")
# CUDA architectures are bare numbers, so only their variable identifies them.
_CUDA_LIST = re.compile(r"CUDA_ARCH(?:ITECTURES|_LIST|S)[\s:?=\"']+((?:\d[\w.+-]*[;, ]*)+)")
_TARGET_VARIABLE = re.compile(
    r"(GPU_TARGETS|HIP_ARCHITECTURES|ROCM_ARCH|GPU_ARCHS|offload-arch|amdgpu-target)\b"
    r"|CUDA_ARCH(ITECTURES|_LIST|S)\b"
)
_ARCH_REMEDY = (
    "Take the architectures from the build (GPU_TARGETS), or ask the library at run time."
)
_UNLISTED = "not-in-series"
# What `diff -r` says of a file that one side lacks, unless that is a backup or an object file.
_ONLY_IN = re.compile(rb"(?m)^Only in (\S+): (\S+)(?<!~)(?<!\.o)(?<!\.orig)(?<!\.rej)\r?$")
_DEP3 = (("Description", "Subject"), ("Author", "From", "Origin"))
_BCOND_TEST = re.compile(r"(?<!%)%\{?(with|without)\s+(\w+)\b(?!%)")


def lint_series(
    series: Series, sets: Sequence[PatchSet], spec: Spec | None, tree: Path | None
) -> PatchReport:
    """Lint a series: each cell's subset of patches against the tree, unused ones without it."""
    source = unpatched(tree, series.names) if tree else None
    findings = [*_check_order(series), *_check_unlisted(series)]
    if spec:
        findings += _check_spec(spec)
    for patch_set in sets:
        for_debian = series.is_debian or patch_set.for_debian
        findings += _lint_patches(patch_set.patches, source, for_debian=for_debian)
    used = {patch.name for patch_set in sets for patch in patch_set.patches}
    others = [patch for patch in series.patches if patch.name not in used]
    findings += _lint_patches(others, None, for_debian=series.is_debian)
    return PatchReport(dict.fromkeys(series.names, "clean"), findings)


def lint_files(files: Sequence[Path], tree: Path | None) -> PatchReport:
    """Lint patch files together. They go by their base names, unless two share one."""
    by_name = {file.name: file for file in files}
    if len(by_name) < len(files):
        by_name = {str(file): file for file in files}
    patches = [read_single_patch(file, name, None) for name, file in by_name.items()]
    source = unpatched(tree, by_name) if tree else None
    for_debian = all(is_in_debian(file.parent) for file in files)
    findings = _lint_patches(patches, source, for_debian=for_debian)
    return PatchReport(dict.fromkeys(by_name, "clean"), findings)


def summarize(reports: Sequence[PatchReport]) -> PatchReport:
    """Merge reports: each finding once and in series order, each patch with its worst severity."""
    names = [name for report in reports for name in report.statuses]
    statuses = dict.fromkeys(names, "clean")
    order = {name: index for index, name in enumerate(names)}
    findings = list(dict.fromkeys(finding for report in reports for finding in report.findings))
    findings.sort(key=lambda item: (order.get(item.patch or "", len(order)), item.patch_line or 0))
    for severity in ("warning", "error"):
        for finding in findings:
            if finding.severity == severity and finding.patch in statuses:
                statuses[finding.patch] = severity
    return PatchReport(statuses, findings)


def check_parsing(series: Series) -> Iterator[PatchFinding]:
    """Warn of an unclear patch order, empty patches, and patch text that is silently ignored."""
    yield from _check_order(series)
    for patch in series.patches:
        yield from _check_text(patch)


def _lint_patches(
    patches: Sequence[Patch], tree: Snapshot | None, *, for_debian: bool
) -> list[PatchFinding]:
    """Run all lint rules on the patches together, since one may define a macro another tests."""
    context, findings = _make_context(patches, tree)
    findings += cmake.check_found_variables(context)
    findings += preprocessor.check_macros(context)
    findings += preprocessor.check_conditionals(context)
    findings += _check_architectures(context)
    for patch in patches:
        findings += _check_form(patch)
        if for_debian:
            findings += _check_for_debian(patch)
    return findings


def _make_context(
    patches: Sequence[Patch], tree: Snapshot | None
) -> tuple[LintContext, list[PatchFinding]]:
    """Return the lint rules' input, and a warning for each patch that fails on the tree."""
    changes, findings = [], []
    if tree and patches and not push(patches[0], tree).ok:
        # The tree may have the patches already, with no .pc to say so.
        tree = without_patches(patches, tree) or tree
    for patch in patches:
        outcome = push(patch, tree, fuzz=2) if tree else None
        if outcome and outcome.ok:
            fitted = [(file, outcome.places.get(file.patch_line)) for file in patch.files]
            changes += [ChangedFile(patch, file, *place, tree) for file, place in fitted if place]
            tree = outcome.after
            continue
        changes += [ChangedFile(patch, file, patch.name_of(file), {}) for file in patch.files]
        if outcome:
            message = f"{patch.name}: does not apply to the tree, so only its own lines were read"
            remedy = "`hipship patch check` says why."
            findings.append(PatchFinding("does-not-apply", "warning", message, remedy, patch.name))
    return LintContext(changes, tree), findings


def _warning(
    patch: Patch, code: str, problem: str, remedy: str, line: int | None = None
) -> PatchFinding:
    where = f"{patch.name}:{line}" if line else patch.name
    return PatchFinding(code, "warning", f"{where}: {problem}", remedy, patch.name, line)


def _check_text(patch: Patch) -> Iterator[PatchFinding]:
    """Report an empty patch, and text that looks like a change but has no effect."""
    if not patch.files:
        yield _warning(patch, "empty-patch", "the file is empty", "Drop it.")
    for text in (patch.diff.header, patch.diff.remarks, patch.diff.footer):
        if mentioned := [os.fsdecode(b"/".join(parts)) for parts in _ONLY_IN.findall(text)]:
            problem = (
                f"diff only mentions {join_names(mentioned)}, so the patch adds or removes nothing"
            )
            remedy = "If it should, make the patch with `diff -N`."
            yield _warning(patch, "only-in", problem, remedy)
    for line in patch.diff.stray_lines:
        problem = "this line lies past the length that its hunk states, and is ignored"
        yield _warning(patch, "stray-lines", problem, "Fix the hunk's `@@` line.", line)


def _check_form(patch: Patch) -> Iterator[PatchFinding]:
    """Report an empty patch, ignored text, binary files without data, and unsafe paths."""
    yield from _check_text(patch)
    for file in patch.files:
        name = patch.name_of(file)
        if file.lacks_data:
            problem = f"holds no data for the binary file {name}"
            remedy = "Use `git diff --binary`."
            yield _warning(patch, "binary-without-data", problem, remedy, file.patch_line)
        target = patch.stripped(file.new or file.old or "")
        if target and (why := why_unsafe(target)):
            remedy = "A patch may only write inside the tree."
            finding = _warning(patch, "unsafe-path", f"{target} {why}", remedy, file.patch_line)
            yield replace(finding, severity="error")


def _check_for_debian(patch: Patch) -> Iterator[PatchFinding]:
    """Report missing DEP-3 fields, and what dpkg-source would refuse."""
    fields = re.findall(
        r"(?m)^(?:# *)?([\w-]+):[ \t]*(?:\n[ \t]+)?(?!<[^@\n]*>|TODO)\S", patch.header
    )
    present = {field.lower() for field in fields}
    for names in _DEP3:
        if not present & {name.lower() for name in names}:
            problem = f"the DEP-3 header lacks {', '.join(names[:-1])} or {names[-1]}"
            typo = next((field for field in fields if likely_typo_of(field, names)), None)
            remedy = f"Is {typo} a typo?" if typo else f"Add `{names[0]}: …` above the diff."
            yield _warning(patch, "dep3-missing", problem, remedy, 1)
    # Only the patches in debian/patches, which imply -E, reach dpkg-source unconverted.
    if REMOVE_EMPTY in patch.options and patch.why_dpkg_refuses:
        remedy = "Make it a unified diff of text files, for -p1."
        problem = f"dpkg-source takes {patch.why_dpkg_refuses}"
        yield _warning(patch, "dpkg-source-refuses", problem, remedy)


def _check_order(series: Series) -> Iterator[PatchFinding]:
    numbers = {name: re.sub(r"^0+|\D.*", "", name) for name in series.names}
    unclear = [name for name, number in numbers.items() if list(numbers.values()).count(number) > 1]
    if unclear and not series.listing:
        spec = next(series.directory.glob("*.spec"), None)
        message = f"{series.directory}: no number orders {join_names(unclear)}, so their names do"
        remedy = f"Take the order from the spec: --spec {spec}" if spec else "Add a series file."
        yield PatchFinding("unclear-order", "warning", message, remedy)


def _check_unlisted(series: Series) -> Iterator[PatchFinding]:
    """Report patch files that are in the series' directory, but not in the series."""
    text = _all_listings(series)
    active = re.sub(r"(?m)(^|\s)#.*", "", text)
    where = series.listing.name if series.listing else "the series, by its name"
    for file in sorted(series.directory.glob("*" if series.is_spec else "**/*")):
        name = str(file.relative_to(series.directory))
        if name in series.names or IGNORED_NAME.search(name):
            continue
        if not looks_like_a_patch(file) or _is_named(name, active, series.is_spec):
            continue
        if _is_named(name, text, series.is_spec):
            message = f"{name}: is commented out in {where}"
            yield PatchFinding(_UNLISTED, "note", message, "Remove it if it is obsolete.", name)
        else:
            message = f"{name}: is not in {where}, so it is never applied"
            yield PatchFinding(_UNLISTED, "warning", message, "List it, or remove the file.", name)


def _all_listings(series: Series) -> str:
    """Return all text that may list patches: the spec, or all series files (ubuntu.series too)."""
    text = read_user_text(series.listing) if series.listing else ""
    if series.is_spec:
        name = re.search(r"(?im)^name\s*:\s*(\S+)", text)
        code = re.split(r"(?m)^%changelog\b", text)[0]
        return code.replace("%{name}", name[1]) if name else code
    others = [*series.directory.glob("*.series"), *series.directory.glob("series.*")]
    kept = [file for file in others if file.is_file() and not IGNORED_NAME.search(file.name)]
    return "\n".join([text, *map(read_user_text, kept)])


def _is_named(name: str, text: str, is_spec: bool) -> bool:
    words = [word.rpartition("/")[2] if is_spec else word for word in re.split(r"[\s#:]+", text)]
    # A macro in a spec can stand for any part of a name.
    parts = (re.split(r"%\{[^}]*\}|%\w+", word) for word in words if PATCH_NAME.fullmatch(word))
    patterns = (".*".join(map(re.escape, pieces)) for pieces in parts)
    return name in words or any(re.fullmatch(pattern, name) for pattern in patterns)


def _check_spec(spec: Spec) -> Iterator[PatchFinding]:
    """Report `%{with NAME}` tests that no %bcond declares, and patches %prep never applies."""
    declared = declared_conditions(spec.text)
    code = re.split(r"(?m)^%changelog\b", spec.text)[0]
    for number, line in enumerate(code.split("\n"), start=1):
        for test, name in _BCOND_TEST.findall(line):
            if name in declared or re.match(r"\s*(#|%dnl)", line):
                continue
            similar = similar_names(name, declared)
            meant = next(iter(similar or similar_short_names(name, declared)), None)
            # Otherwise the distro's macros, or an included file, may define it.
            is_sure = similar and not re.search(r"%include|%\{load", code)
            yield PatchFinding(
                "bcond-undeclared",
                "error" if is_sure else "warning",
                f"{spec.file}:{number}: no %bcond declares {name}, so %{{{test} {name}}} "
                f"is always {'false' if test == 'with' else 'true'}",
                f"Did you mean {meant}?" if meant else f"Add `%bcond {name} 0`.",
                file=str(spec.file),
                line=number,
                suggestion=meant,
            )
    for name in spec.unapplied:
        message = f"{name}: {spec.file} lists it, and no line of %prep applies it"
        remedy = "Add a %patch line for it, or drop it."
        yield PatchFinding("not-applied", "warning", message, remedy, name, file=str(spec.file))


def _check_architectures(context: LintContext) -> Iterator[PatchFinding]:
    """Report GPU architectures that a patch writes into the source, where they go stale."""
    for change in context.changes_in("c", "cmake", "other"):
        for new, old in zip(change.new, change.old, strict=True):
            was_listed = len(_archs_in(old.code)) > 1
            for place, text in _architecture_runs(new):
                archs = _archs_in(text)
                sets_targets = _TARGET_VARIABLE.search(text)
                if len(archs) > 1 or sets_targets or was_listed:
                    severity: Severity = "note" if was_listed and not sets_targets else "warning"
                    verb = "changes a hard-coded list of" if was_listed else "hard-codes"
                    problem = f"{verb} architectures: {join_names(archs, 6)}"
                    yield place.finding("hard-coded-archs", severity, problem, _ARCH_REMEDY)


def _archs_in(code: str) -> list[str]:
    numbers = re.findall(r"[^;, ]+", " ".join(_CUDA_LIST.findall(code)))
    return list(dict.fromkeys([*_ARCH.findall(code), *numbers]))


def _architecture_runs(excerpt: Excerpt) -> list[tuple[LineLocation, str]]:
    """Return the added lines that name a GPU architecture, joining those close together."""
    runs: list[tuple[LineLocation, str]] = []
    last = 0
    for place, text in excerpt.changed_lines():
        if _archs_in(text):
            if runs and place.line - last <= 3:
                runs[-1] = (runs[-1][0], f"{runs[-1][1]} {text}")
            else:
                runs.append((place, text))
            last = place.line
    return runs
