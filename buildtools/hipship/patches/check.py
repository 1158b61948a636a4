"""Dry run of a series: whether each patch applies, conflicts or is already upstream."""

from collections.abc import Sequence
from dataclasses import replace

from hipship.patches.findings import PatchFinding, PatchReport
from hipship.patches.patch import Patch
from hipship.patches.push import Lookahead, Push, push
from hipship.patches.rpm_spec import Sed, run_sed
from hipship.patches.snapshot import Snapshot
from hipship.util.errors import join_names
from hipship.util.findings import Severity

# From best to worst.
_STATUSES = ("applies", "offset", "fuzz", "upstream", "conflict")
_DROP_REMEDY = "If upstream has taken it, `hipship patch refresh` removes it from the series."


def check_series(steps: Sequence[Patch | Sed], tree: Snapshot, fuzz: int = 0) -> PatchReport:
    """Dry-run patches and sed commands in order. A failed patch is skipped, and others go on."""
    outcomes: list[Push | list[PatchFinding]] = []
    lookahead = Lookahead([step for step in steps if isinstance(step, Patch)], tree, fuzz)
    for step in steps:
        if isinstance(step, Sed):
            tree, findings = run_sed(step, tree)
            outcomes.append(findings)
        else:
            outcomes.append(outcome := push(step, tree, fuzz, run=lookahead.run_patch))
            tree = outcome.after if outcome.ok else tree
    upstream = already_applied([result for result in outcomes if isinstance(result, Push)])
    statuses: dict[str, str] = {}
    all_findings: list[PatchFinding] = []
    # The last patch that conflicts in each file.
    broken: dict[str, str] = {}
    for result in outcomes:
        if isinstance(result, list):
            all_findings += result
            continue
        name = result.patch.name
        if name in upstream:
            status, findings = "upstream", [_upstream_finding(name, "error")]
        elif result.ok:
            status, findings = _status_of_success(result)
        else:
            status, findings = "conflict", _errors_with_remedies(result, broken, fuzz)
            broken |= dict.fromkeys((file for file, _ in result.places.values()), name)
        statuses[name] = status
        all_findings += findings
    return PatchReport(statuses, all_findings)


def merge_reports(names: Sequence[str], reports: Sequence[PatchReport]) -> PatchReport:
    """Merge the checks of several subsets of a series: worst status per patch, no repeats."""
    statuses = {}
    for name in names:
        found = [report.statuses[name] for report in reports if name in report.statuses]
        statuses[name] = max(found, key=_STATUSES.index, default="skipped")
    findings = dict.fromkeys(finding for report in reports for finding in report.findings)
    return PatchReport(statuses, list(findings))


def explain_failure(failure: Push, later: Sequence[Patch], fuzz: int) -> PatchReport:
    """Return the status and findings that `patch check` would give a patch that failed."""
    report = check_series([failure.patch, *later], failure.before, fuzz)
    name = failure.patch.name
    findings = [finding for finding in report.findings if finding.patch == name]
    return PatchReport({name: report.statuses[name]}, findings)


def already_applied(pushes: Sequence[Push]) -> set[str]:
    """Return the names of failed patches whose changes are in the source already.

    Such a patch can be reversed: alone, or after reversing the later ones that build on it.
    """
    found = set()
    unwound = None
    for failure in reversed([outcome for outcome in pushes if not outcome.ok]):
        has_bad_path = failure.has("unsafe-path") or failure.has("wrong-strip")
        if has_bad_path or _fails_without_context(failure):
            continue
        for tree in filter(None, (unwound, failure.before)):
            undone = push(failure.patch, tree, undo=True)
            if undone.ok:
                found.add(failure.patch.name)
                unwound = (unwound or tree).changed(undone.changes)
                break
    return found


def _fails_without_context(failure: Push) -> bool:
    """Return whether a failed hunk is a removal with no context, which reverses in any file."""
    bare = {hunk.patch_line for file in failure.patch.files for hunk in file.hunks if not hunk.new}
    return any(error.found and error.patch_line in bare for error in failure.findings)


def _upstream_finding(name: str, severity: Severity) -> PatchFinding:
    message = f"{name}: all its changes are already in the source"
    return PatchFinding("already-upstream", severity, message, _DROP_REMEDY, name)


def _status_of_success(outcome: Push) -> tuple[str, list[PatchFinding]]:
    name, findings = outcome.patch.name, list(outcome.findings)
    if outcome.touched and not outcome.changes:
        return "upstream", [_upstream_finding(name, "warning")]
    if outcome.has("offset") and _has_new_lines(outcome):
        undone = push(outcome.patch, outcome.before, undo=True)
        if undone.ok and _total_offset(undone) < _total_offset(outcome):
            message = f"{name}: the source has its change nearer than the place where it applies"
            remedy = "It may be upstream, and now hit similar code. Look at the lines it changes."
            findings.append(PatchFinding("maybe-upstream", "warning", message, remedy, name))
    return next((code for code in ("fuzz", "offset") if outcome.has(code)), "applies"), findings


def _has_new_lines(outcome: Push) -> bool:
    """Return whether each hunk's new text is in the unpatched source. Quicker than patch -R."""
    for file in outcome.patch.files:
        place = outcome.places.get(file.patch_line)
        entry = outcome.before.get(place[0]) if place else None
        if entry and not all(b"".join(hunk.new) in entry.data for hunk in file.hunks):
            return False
    return True


def _total_offset(outcome: Push) -> int:
    return sum(sum(map(abs, offsets.values())) for _, offsets in outcome.places.values())


def _errors_with_remedies(failure: Push, broken: dict[str, str], fuzz: int) -> list[PatchFinding]:
    remedy = ""
    errors = failure.errors
    if earlier := dict.fromkeys(broken[error.file] for error in errors if error.file in broken):
        remedy = f"It may only need {join_names(earlier)}, which conflicts in the same file."
    elif fuzz < 2 and push(failure.patch, failure.before, 2).ok:
        remedy = "Only its context differs: refresh it, or allow that with --fuzz 2."
    return [replace(error, remedy=remedy or error.remedy) for error in errors]
