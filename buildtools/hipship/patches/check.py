"""What would become of each patch, with no file changed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hipship.patches.findings import PatchFinding, listed
from hipship.patches.patch import Patch
from hipship.patches.push import DryRun, Push, push
from hipship.patches.snapshot import Snapshot
from hipship.patches.spec.sed import Sed, run_sed

# From best to worst.
STATUSES = ("applies", "offset", "fuzz", "upstream", "conflict")
_DROP = "If upstream has taken it, `hipship patch refresh` removes it from the series."


@dataclass
class PatchReport:
    """A status for each patch by name, in order."""

    statuses: dict[str, str] = field(default_factory=dict)
    findings: list[PatchFinding] = field(default_factory=list)


def check_series(steps: Sequence[Patch | Sed], tree: Snapshot, fuzz: int = 0) -> PatchReport:
    """A patch that does not apply is left out, and those after it are still tried."""
    outcomes: list[Push | list[PatchFinding]] = []
    ahead = DryRun.of([step for step in steps if isinstance(step, Patch)], tree, fuzz)
    for step in steps:
        if isinstance(step, Sed):
            tree, findings = run_sed(step, tree)
            outcomes.append(findings)
        else:
            outcomes.append(outcome := push(step, tree, fuzz, run=ahead.run_patch))
            tree = outcome.after if outcome.ok else tree
    failures = [each for each in outcomes if isinstance(each, Push) and not each.ok]
    upstream = already_there(failures)
    report = PatchReport()
    broken: dict[str, str] = {}
    for each in outcomes:
        if isinstance(each, list):
            report.findings += each
            continue
        name = each.patch.name
        if name in upstream:
            status, findings = "upstream", [upstream_finding(name, "error")]
        elif each.ok:
            status, findings = _verdict_on_success(each)
        else:
            status, findings = "conflict", _explained(each, broken, fuzz)
            broken |= dict.fromkeys((file for file, _ in each.places.values()), name)
        report.statuses[name] = status
        report.findings += findings
    return report


def already_there(failures: Sequence[Push]) -> set[str]:
    """The patches that can be undone: each alone, or last first, as one may cover another."""
    found = set()
    peeled = None
    for failure in reversed(failures):
        if failure.has("unsafe-path") or failure.has("wrong-strip") or _fails_blindly(failure):
            continue
        for tree in filter(None, (peeled, failure.before)):
            undone = push(failure.patch, tree, undo=True)
            if undone.ok:
                found.add(failure.patch.name)
                peeled = (peeled or tree).changed(undone.changes)
                break
    return found


def _fails_blindly(failure: Push) -> bool:
    """A hunk that only removes lines, and has no context, can be undone in any file."""
    blind = {hunk.patch_line for file in failure.patch.files for hunk in file.hunks if not hunk.new}
    return any(each.found and each.patch_line in blind for each in failure.findings)


def upstream_finding(name: str, severity: Literal["error", "warning"]) -> PatchFinding:
    message = f"{name}: all its changes are already in the source"
    return PatchFinding("already-upstream", severity, message, _DROP, name)


def _verdict_on_success(outcome: Push) -> tuple[str, list[PatchFinding]]:
    name, findings = outcome.patch.name, list(outcome.findings)
    if outcome.touched and not outcome.changes:
        return "upstream", [upstream_finding(name, "warning")]
    if outcome.has("offset") and _has_new_lines(outcome):
        undone = push(outcome.patch, outcome.before, undo=True)
        if undone.ok and _distance(undone) < _distance(outcome):
            message = f"{name}: the source has its change nearer than the place where it applies"
            remedy = "It may be upstream, and now hit similar code. Look at the lines it changes."
            findings.append(PatchFinding("maybe-upstream", "warning", message, remedy, name))
    return next((code for code in ("fuzz", "offset") if outcome.has(code)), "applies"), findings


def _has_new_lines(outcome: Push) -> bool:
    """Whether undoing the patch has a chance, which is quicker to see than to try."""
    for file in outcome.patch.files:
        place = outcome.places.get(file.patch_line)
        entry = outcome.before.get(place[0]) if place else None
        if entry and not all(b"".join(hunk.new) in entry.data for hunk in file.hunks):
            return False
    return True


def _distance(outcome: Push) -> int:
    return sum(abs(each) for _, offsets in outcome.places.values() for each in offsets.values())


def _explained(failure: Push, broken: dict[str, str], fuzz: int) -> list[PatchFinding]:
    remedy = ""
    errors = [finding for finding in failure.findings if finding.severity == "error"]
    if earlier := dict.fromkeys(broken[each.file] for each in errors if each.file in broken):
        remedy = f"It may only need {listed(earlier)}, which conflicts in the same file."
    elif fuzz < 2 and push(failure.patch, failure.before, 2).ok:
        remedy = "Only its context differs: refresh it, or allow that with --fuzz 2."
    return [replace(each, remedy=remedy or each.remedy) for each in errors]


def explain_failure(
    failure: Push, later: Sequence[Patch], fuzz: int
) -> tuple[str, list[PatchFinding]]:
    """The status and findings that a check would give this patch."""
    report = check_series([failure.patch, *later], failure.before, fuzz)
    name = failure.patch.name
    return report.statuses[name], [each for each in report.findings if each.patch == name]


def worst_of(names: Sequence[str], reports: Sequence[PatchReport]) -> PatchReport:
    """Each patch with its worst status in any selection, and each finding once."""
    statuses = {
        name: max(
            (r.statuses[name] for r in reports if name in r.statuses),
            key=STATUSES.index,
            default="skipped",
        )
        for name in names
    }
    findings = dict.fromkeys(finding for report in reports for finding in report.findings)
    return PatchReport(statuses, list(findings))
