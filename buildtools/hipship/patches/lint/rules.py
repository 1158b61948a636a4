"""Runs every lint rule, and has those on a patch's form, a series and a spec file."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from hipship.patches.check import PatchReport
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.lint import cmake, preprocessor
from hipship.patches.lint.context import ChangedFile, Excerpt, LintContext, Place, near, near_short
from hipship.patches.patch import REMOVE_EMPTY, Patch
from hipship.patches.push import push, taken_off
from hipship.patches.series import LEFTOVER, PATCH_NAME, Series, looks_like_a_patch
from hipship.patches.snapshot import Snapshot
from hipship.patches.spec.reader import Spec, declared_conditions
from hipship.patches.targets import plain_name, stripped, why_unsafe
from hipship.util.errors import near_miss
from hipship.util.files import read_user_text
from hipship.util.findings import Severity

# A list of GPU architectures written into the source, where it goes stale.

# `__gfx90a__` is the compiler's answer to a question, and no list.
_ARCH = re.compile(r"(?<![\w/])(?:gfx(?:\d{2,3}[\da-fX]|\d+(?:-\d)?-generic)|sm_\d{2,3}[af]?)\b")
# CUDA's are bare numbers, which only the variable tells from others.
_CUDA_LIST = re.compile(r"CUDA_ARCH(?:ITECTURES|_LIST|S)[\s:?=\"']+((?:\d[\w.+-]*[;, ]*)+)")
_TARGETS = re.compile(
    r"(GPU_TARGETS|HIP_ARCHITECTURES|ROCM_ARCH|GPU_ARCHS|offload-arch|amdgpu-target)\b"
    r"|CUDA_ARCH(ITECTURES|_LIST|S)\b"
)
_REMEDY = "Take the architectures from the build (GPU_TARGETS), or ask the library at run time."


def check_architectures(subject: LintContext) -> Iterator[PatchFinding]:
    for change in subject.of("c", "cmake", "other"):
        for new, old in zip(change.new, change.old, strict=True):
            was_listed = len(_archs_in(old.code)) > 1
            for place, text in _runs(new):
                archs = _archs_in(text)
                if len(archs) > 1 or _TARGETS.search(text) or was_listed:
                    severity: Severity = (
                        "note" if was_listed and not _TARGETS.search(text) else "warning"
                    )
                    verb = "changes a hard-coded list of" if was_listed else "hard-codes"
                    problem = f"{verb} architectures: {listed(archs, 6)}"
                    yield place.finding("hard-coded-archs", severity, problem, _REMEDY)


def _archs_in(code: str) -> list[str]:
    numbers = re.findall(r"[^;, ]+", " ".join(_CUDA_LIST.findall(code)))
    return list(dict.fromkeys([*_ARCH.findall(code), *numbers]))


def _runs(excerpt: Excerpt) -> list[tuple[Place, str]]:
    """Added lines that name an architecture, with those close together joined."""
    runs: list[tuple[Place, str]] = []
    last = 0
    for place, text in excerpt.changed_lines():
        if _archs_in(text):
            if runs and place.line - last <= 3:
                runs[-1] = (runs[-1][0], f"{runs[-1][1]} {text}")
            else:
                runs.append((place, text))
            last = place.line
    return runs


# Patch files that lie beside a series, and are not in it.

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


# Rules on a patch's form, and on a series as a whole.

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


# Rules on a spec file.

_CONDITION = re.compile(r"(?<!%)%\{?(with|without)\s+(\w+)\b(?!%)")


def check(spec: Spec) -> Iterator[PatchFinding]:
    declared = declared_conditions(spec.text)
    code = re.split(r"(?m)^%changelog\b", spec.text)[0]
    for number, line in enumerate(code.split("\n"), start=1):
        for test, name in [] if re.match(r"\s*(#|%dnl)", line) else _CONDITION.findall(line):
            if name in declared:
                continue
            meant = next(iter(near(name, declared) or near_short(name, declared)), None)
            # Otherwise the distro's macros, or an included file, may define it.
            is_sure = near(name, declared) and not re.search(r"%include|%\{load", code)
            severity: Severity = "error" if is_sure else "warning"
            yield PatchFinding(
                "bcond-undeclared",
                severity,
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


# Running every rule.

_RULES = (cmake.check, preprocessor.check_macros, preprocessor.check, check_architectures)


def lint_patches(
    patches: Sequence[Patch], tree: Snapshot | None, *, for_debian: bool
) -> list[PatchFinding]:
    """The patches are taken together, in order: one may define what another tests."""
    subject, findings = _subject(patches, tree)
    findings += [finding for rule in _RULES for finding in rule(subject)]
    for patch in patches:
        findings += check_form(patch)
        is_dpkg_input = REMOVE_EMPTY in patch.options and for_debian
        if for_debian:
            findings += check_for_debian(patch, is_dpkg_input=is_dpkg_input)
    return findings


def _subject(
    patches: Sequence[Patch], tree: Snapshot | None
) -> tuple[LintContext, list[PatchFinding]]:
    changes, findings = [], []
    tree = tree and _without(patches, tree)
    for patch in patches:
        outcome = tree and push(patch, tree, fuzz=2)
        if outcome and outcome.ok:
            fitted = [(file, outcome.places.get(file.patch_line)) for file in patch.files]
            changes += [ChangedFile(patch, file, *place, tree) for file, place in fitted if place]
            tree = outcome.after
            continue
        changes += [ChangedFile(patch, file, plain_name(file, patch), {}) for file in patch.files]
        if outcome:
            message = f"{patch.name}: does not apply to the tree, so only its own lines were read"
            remedy = "`hipship patch check` says why."
            findings.append(PatchFinding("does-not-apply", "warning", message, remedy, patch.name))
    return LintContext(changes, tree), findings


def _without(patches: Sequence[Patch], tree: Snapshot) -> Snapshot:
    """The tree may have the patches already, with no .pc to say so."""
    if not patches or push(patches[0], tree).ok:
        return tree
    return taken_off(patches, tree) or tree


def summarise(names: Sequence[str], findings: Iterable[PatchFinding]) -> PatchReport:
    """Each finding once, in the order of the series, and each patch with its worst."""
    order = {name: index for index, name in enumerate(names)}
    unique = sorted(
        dict.fromkeys(findings),
        key=lambda each: (order.get(each.patch or "", len(order)), each.patch_line or 0),
    )
    statuses = dict.fromkeys(names, "clean")
    for severity in ("warning", "error"):
        worst = (each.patch for each in unique if each.severity == severity)
        statuses |= {name: severity for name in worst if name and name in statuses}
    return PatchReport(statuses, unique)
