"""Applying patches to a folder: all of them or none, and only once."""

from collections.abc import Sequence
from pathlib import Path

from hipship.patches.check import PatchReport, explain_failure
from hipship.patches.findings import PatchFinding, listed, side_by_side
from hipship.patches.patch import Patch
from hipship.patches.push import DryRun, Push, push, taken_off
from hipship.patches.series import Series
from hipship.patches.snapshot import Snapshot
from hipship.patches.state import QuiltState, read_state, state_files
from hipship.patches.transaction import write_changes
from hipship.util.errors import BadInputError, StepFailedError

_POP = (
    "Nothing was touched. `quilt pop -af` restores the patched files, and drops any edits to them."
)


def push_all(patches: Sequence[Patch], tree: Snapshot, fuzz: int = 0) -> list[Push]:
    """Up to and including the first that fails."""
    pushes: list[Push] = []
    ahead = DryRun.of(patches, tree, fuzz)
    for patch in patches:
        pushes.append(push(patch, pushes[-1].after if pushes else tree, fuzz, run=ahead.run_patch))
        if not pushes[-1].ok:
            break
    return pushes


def apply_series(
    series: Series, patches: Sequence[Patch], directory: Path, fuzz: int = 0, *, record: bool = True
) -> PatchReport:
    """Bring the tree to just these patches of the series. An error leaves it untouched.

    The caller holds the folder's lock, unless the folder is its own.
    """
    state = read_state(directory, series.names)
    report = PatchReport(dict.fromkeys((patch.name for patch in patches), "not-applied"))
    # What is applied stays so, even if that took a fuzz which this run does not allow.
    on_top = state.is_as_we_left_it and state.starts(patches)
    on_top = on_top or _must_keep_edits(state, series, patches, fuzz, report)
    report.statuses |= dict.fromkeys(state.applied if on_top else (), "already-applied")
    wanted = patches[len(state.applied) :] if on_top else patches
    start = state.tree if on_top else state.base
    pushes = push_all(wanted, start, fuzz)
    if pushes and not pushes[-1].ok:
        status, findings = explain_failure(pushes[-1], wanted[len(pushes) :], fuzz)
        report.statuses[pushes[-1].patch.name] = status
        report.findings += findings
        return report
    end = pushes[-1].after if pushes else start
    changes = end.differences(state.tree, end.changes)
    for each in pushes:
        is_new = each.patch.name not in state.applied or changes.keys() & each.touched
        report.statuses[each.patch.name] = "applied" if is_new else "already-applied"
        report.findings += each.findings if is_new else []
    removed = [name for name in state.applied if name not in report.statuses]
    report.statuses |= dict.fromkeys(removed, "unapplied")
    is_news = changes or removed or "applied" in report.statuses.values()
    if is_news and (record or state.applied):
        edited = state.edited if on_top else ()
        changes |= state_files(state, series, pushes, on_top=on_top, edited=edited)
    write_changes(directory, changes)
    return report


def _must_keep_edits(
    state: QuiltState, series: Series, patches: Sequence[Patch], fuzz: int, report: PatchReport
) -> bool:
    """Otherwise the applied patches can be taken off with nothing lost, and we start afresh."""
    edited = _edited(state, series, fuzz)
    if not edited:
        return False
    by_quilt = [name for name in state.applied if name not in state.record.patches]
    if gone := [name for name in by_quilt if name not in series.names]:
        raise BadInputError(
            f"{listed(gone)}: applied by quilt or dpkg-source, and no longer in the series", _POP
        )
    if not state.starts(patches):
        raise BadInputError(
            f"taking the applied patches off {state.tree.directory} would lose "
            f"edits to {listed(edited)}",
            "Nothing was touched. Save the changes with `hipship patch new`, or take a fresh tree.",
        )
    for patch in patches[: len(state.applied)]:
        if not push(patch, state.tree, undo=True).ok and push(patch, state.tree).ok:
            raise BadInputError(
                f"{state.tree.directory}/.pc says that {patch.name} is applied, and it is not",
                "If the source was replaced, remove .pc and apply again.",
            )
    if by_quilt and not taken_off(patches[: len(state.applied)], state.tree, max(fuzz, 2)):
        raise BadInputError(
            f"{listed(edited)}: lacks a change of the patches that quilt or dpkg-source applied; "
            "a patch or its lines were edited since",
            _POP,
        )
    report.findings.append(_edit_finding(edited, "the changes were kept"))
    return True


def _edited(state: QuiltState, series: Series, fuzz: int = 0) -> list[str]:
    edited = state.edited
    by_name = {patch.name: patch for patch in series.patches}
    if edited and all(name in by_name for name in state.applied):
        # quilt and dpkg-source leave no fingerprints, so see what the patches make.
        replay = push_all([by_name[name] for name in state.applied], state.base, max(fuzz, 2))
        return list(state.tree.differences(replay[-1].after, edited))
    return edited


def _edit_finding(edited: Sequence[str], fate: str) -> PatchFinding:
    message = f"{listed(edited)}: not as the applied patches leave it; {fate}"
    remedy = "`hipship patch new NAME` makes a patch of them."
    return PatchFinding("tree-edited", "warning", message, remedy, file=edited[0])


def edits_in_no_patch(series: Series, directory: Path) -> list[PatchFinding]:
    """For commands that read patched files from .pc. `quilt refresh` would take the edits in."""
    edited = _edited(read_state(directory, series.names), series)
    return [_edit_finding(edited, "the changes were left out")] if edited else []


def apply_patches(patches: Sequence[Patch], tree: Path) -> str:
    """For a build's copy of the source. Returns the lines for its log, offsets included."""
    report = apply_series(Series(tree, list(patches)), patches, tree, record=False)
    for finding in report.findings:
        if finding.severity == "error":
            message = "\n".join([f"patch {finding.message}", *side_by_side(finding)])
            raise StepFailedError(message, "See `hipship patch check`. A build allows no fuzz.")
    lines = [f"{status} {name}" for name, status in report.statuses.items()]
    return "".join(f"{line}\n" for line in [*lines, *(each.message for each in report.findings)])
