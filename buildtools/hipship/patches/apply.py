"""Applies a patch series to a directory: all patches or none, and none twice."""

from collections.abc import Sequence
from pathlib import Path

from hipship.patches.check import explain_failure
from hipship.patches.findings import PatchFinding, PatchReport
from hipship.patches.patch import Patch
from hipship.patches.push import Lookahead, Push, push, without_patches
from hipship.patches.quilt_state import QuiltState, read_state, state_files
from hipship.patches.series import Series
from hipship.patches.snapshot import Snapshot
from hipship.patches.transaction import write_changes
from hipship.util.errors import BadInputError, StepFailedError, join_names

_POP_REMEDY = (
    "Nothing was touched. `quilt pop -af` restores the patched files, and drops any edits to them."
)


def apply_series(
    series: Series, patches: Sequence[Patch], directory: Path, fuzz: int = 0, *, record: bool = True
) -> PatchReport:
    """Apply `patches` to a directory, and unapply the series' others. An error changes nothing.

    The caller holds the directory's lock, unless no other run can see the directory.
    """
    state = read_state(directory, series.names)
    statuses = dict.fromkeys((patch.name for patch in patches), "not-applied")
    findings = []
    # Applied patches stay if nothing has changed, even those that needed more fuzz than this run
    # allows, or if there are edits on top. Otherwise they all come off, which loses nothing.
    on_top = state.is_unchanged and state.is_prefix_of(patches)
    if not on_top and (edited := _edited_files(state, series, fuzz)):
        _check_edits_can_stay(edited, state, series, patches, fuzz)
        findings.append(_edit_finding(edited, "the changes were kept"))
        on_top = True
    start, wanted = state.base, patches
    if on_top:
        start, wanted = state.tree, patches[len(state.applied) :]
        statuses |= dict.fromkeys(state.applied, "already-applied")
    pushes = push_all(wanted, start, fuzz)
    if pushes and not pushes[-1].ok:
        failure = explain_failure(pushes[-1], wanted[len(pushes) :], fuzz)
        return PatchReport(statuses | failure.statuses, findings + failure.findings)
    end = pushes[-1].after if pushes else start
    changes = end.differences(state.tree, end.changes)
    for outcome in pushes:
        if outcome.patch.name not in state.applied or changes.keys() & outcome.touched:
            statuses[outcome.patch.name] = "applied"
            findings += outcome.findings
        else:
            statuses[outcome.patch.name] = "already-applied"
    removed = [name for name in state.applied if name not in statuses]
    statuses |= dict.fromkeys(removed, "unapplied")
    if (changes or removed or "applied" in statuses.values()) and (record or state.applied):
        edited = state.edited if on_top else []
        changes |= state_files(state, series, pushes, on_top=on_top, edited=edited)
    write_changes(directory, changes)
    return PatchReport(statuses, findings)


def apply_patches(patches: Sequence[Patch], tree: Path) -> str:
    """Patch a build's copy of the source, and return the lines for its log, offsets included."""
    report = apply_series(Series(tree, list(patches)), patches, tree, record=False)
    for finding in report.findings:
        if finding.severity == "error":
            message = "\n".join([f"patch {finding.message}", *finding.details()])
            raise StepFailedError(message, "See `hipship patch check`. A build allows no fuzz.")
    lines = [f"{status} {name}" for name, status in report.statuses.items()]
    lines += [finding.message for finding in report.findings]
    return "".join(f"{line}\n" for line in lines)


def push_all(patches: Sequence[Patch], tree: Snapshot, fuzz: int = 0) -> list[Push]:
    """Apply patches to a snapshot in order, up to and including the first that fails."""
    pushes: list[Push] = []
    lookahead = Lookahead(patches, tree, fuzz)
    for patch in patches:
        pushes.append(outcome := push(patch, tree, fuzz, run=lookahead.run_patch))
        if not outcome.ok:
            break
        tree = outcome.after
    return pushes


def unsaved_edits(series: Series, directory: Path) -> list[PatchFinding]:
    """Warn of edits to patched files, which are missed when originals are read from .pc."""
    edited = _edited_files(read_state(directory, series.names), series)
    return [_edit_finding(edited, "the changes were left out")] if edited else []


def _check_edits_can_stay(
    edited: Sequence[str], state: QuiltState, series: Series, patches: Sequence[Patch], fuzz: int
) -> None:
    """Raise unless the remaining patches can be applied while keeping the user's edits."""
    by_quilt = [name for name in state.applied if name not in state.record.patches]
    if gone := [name for name in by_quilt if name not in series.names]:
        raise BadInputError(
            f"{join_names(gone)}: applied by quilt or dpkg-source, and no longer in the series",
            _POP_REMEDY,
        )
    if not state.is_prefix_of(patches):
        raise BadInputError(
            f"taking the applied patches off {state.tree.directory} would lose "
            f"edits to {join_names(edited)}",
            "Nothing was touched. Save the changes with `hipship patch new`, or take a fresh tree.",
        )
    for patch in patches[: len(state.applied)]:
        if not push(patch, state.tree, undo=True).ok and push(patch, state.tree).ok:
            raise BadInputError(
                f"{state.tree.directory}/.pc says that {patch.name} is applied, and it is not",
                "If the source was replaced, remove .pc and apply again.",
            )
    if by_quilt and not without_patches(patches[: len(state.applied)], state.tree, max(fuzz, 2)):
        raise BadInputError(
            f"{join_names(edited)}: lacks a change of the patches "
            "that quilt or dpkg-source applied; "
            "a patch or its lines were edited since",
            _POP_REMEDY,
        )


def _edited_files(state: QuiltState, series: Series, fuzz: int = 0) -> list[str]:
    edited = state.edited
    by_name = {patch.name: patch for patch in series.patches}
    if edited and all(name in by_name for name in state.applied):
        # quilt and dpkg-source leave no fingerprints, so compare with what the patches produce.
        replay = push_all([by_name[name] for name in state.applied], state.base, max(fuzz, 2))
        return list(state.tree.differences(replay[-1].after, edited))
    return edited


def _edit_finding(edited: Sequence[str], fate: str) -> PatchFinding:
    message = f"{join_names(edited)}: not as the applied patches leave it; {fate}"
    remedy = "`hipship patch new NAME` makes a patch of them."
    return PatchFinding("tree-edited", "warning", message, remedy, file=edited[0])
