"""Running every rule."""

from collections.abc import Iterable, Sequence

from hipship.patches.check import PatchReport
from hipship.patches.findings import PatchFinding
from hipship.patches.lint import architectures, found, hygiene, macros, nesting
from hipship.patches.lint.subject import ChangedFile, LintContext
from hipship.patches.patch import REMOVE_EMPTY, Patch
from hipship.patches.push import push, taken_off
from hipship.patches.snapshot import Snapshot
from hipship.patches.targets import plain_name

_RULES = (found.check, macros.check, nesting.check, architectures.check)


def lint_patches(
    patches: Sequence[Patch], tree: Snapshot | None, *, for_debian: bool
) -> list[PatchFinding]:
    """The patches are taken together, in order: one may define what another tests."""
    subject, findings = _subject(patches, tree)
    findings += [finding for rule in _RULES for finding in rule(subject)]
    for patch in patches:
        findings += hygiene.check_form(patch)
        is_dpkg_input = REMOVE_EMPTY in patch.options and for_debian
        if for_debian:
            findings += hygiene.check_for_debian(patch, is_dpkg_input=is_dpkg_input)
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
