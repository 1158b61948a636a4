"""Rebasing a series onto another upstream, patch by patch, with a stop at each conflict."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from hipship.base.diagnose import failure
from hipship.patches.author import conflicts, history
from hipship.patches.author.message import message_of, plain_message
from hipship.patches.author.save import save_series
from hipship.patches.author.to_git import require_one_selection
from hipship.patches.author.workspace import RefreshState, RefreshWorkspace
from hipship.patches.check import PatchReport, already_there
from hipship.patches.patch import Patch
from hipship.patches.programs import run_patch
from hipship.patches.push import Push, push
from hipship.patches.series import Series
from hipship.patches.snapshot import Changes, Snapshot
from hipship.patches.transaction import write_changes

_OLD, _NEW = "refs/heads/old", "refs/heads/patches"
# New files that a resolved patch takes only if the user stages them: backups, and hidden ones.
_NOT_ADDED = ("*~", "*.orig", "*.rej", "*.swp", ".*", ".*/**")


def start(
    work: RefreshWorkspace,
    series: Series,
    patches: Sequence[Patch],
    old: Snapshot,
    new: Snapshot,
    *,
    keep_offsets: bool,
) -> PatchReport:
    """For a patch that does not fit `old`, each hunk's own lines are the common ancestor."""
    require_one_selection(patches)
    on_old, on_new = try_each(patches, old), try_each(patches, new)
    touched = [name for each in on_old + on_new for name in each.touched]
    with work.creating() as git:
        commits = {}
        if old != new:
            fitting = [each for each in on_old if each.ok]
            steps = [(plain_message("The old upstream"), history.whole(old, touched))]
            steps += [(message_of(each.patch), each.changes) for each in fitting]
            ids = history.commit_all(git, _OLD, steps)[1:]
            commits = {each.patch.name: id_ for each, id_ in zip(fitting, ids, strict=True)}
        upstream = [(plain_message("The new upstream"), history.whole(new, touched))]
        (head,) = history.commit_all(git, _NEW, upstream)
        git("reset", "--quiet", "--hard")
        there = already_there([each for each in on_new if not each.ok])
        # That a patch can be undone proves nothing if it could be on the old upstream too.
        there -= {
            each.patch.name
            for each in on_old
            if each.ok and each.patch.name in there and push(each.patch, each.before, undo=True).ok
        }
        progress = RefreshState.of(series, patches, commits, sorted(there), head, keep_offsets)
        work.save(progress)
    return _go_on(work, progress, series)


def try_each(patches: Sequence[Patch], tree: Snapshot) -> list[Push]:
    """Apply the patches in turn, and pass over each that fails."""
    pushes = []
    for patch in patches:
        pushes.append(outcome := push(patch, tree))
        tree = outcome.after if outcome.ok else tree
    return pushes


def resume(work: RefreshWorkspace, series: Series, *, skip: bool) -> PatchReport:
    progress = work.load()
    if progress.conflicts is None:
        # The run was interrupted between two stops.
        work.git("reset", "--quiet", "--hard", progress.head)
    elif skip:
        work.git("reset", "--quiet", "--hard", progress.head)
        work.git("clean", "--quiet", "-d", "--force")
        progress.finish_patch("dropped")
    elif marked := conflicts.marked_files(work, progress):
        return conflicts.stop_report(work, progress, marked)
    else:
        _record(work, progress, series, progress.conflicts, "resolved")
    return _go_on(work, progress, series)


def _go_on(work: RefreshWorkspace, progress: RefreshState, series: Series) -> PatchReport:
    by_name = {patch.name: patch for patch in series.patches}
    while progress.pending:
        work.save(progress)
        patch = by_name[progress.pending[0]]
        if patch.name in progress.upstream:
            progress.finish_patch("upstream")
            continue
        touched, progress.conflicts = _merge(work, patch, progress.commits.get(patch.name))
        if progress.conflicts:
            progress.touched = touched
            work.save(progress)
            return conflicts.stop_report(work, progress, list(progress.conflicts))
        _record(work, progress, series, touched, "refreshed")
    work.save(progress)
    kept = [
        each
        for each in series.patches
        if progress.statuses.get(each.name) not in ("upstream", "dropped")
    ]
    findings = save_series(series, [work.result_for(patch) for patch in kept])
    findings += conflicts.doubt_findings(progress)
    work.remove()
    return PatchReport(
        {name: progress.statuses.get(name, "skipped") for name in series.names}, findings
    )


def _merge(
    work: RefreshWorkspace, patch: Patch, commit: str | None
) -> tuple[list[str], dict[str, str]]:
    """Puts the patch in the work tree. Returns its files, and what is wrong with each conflict."""
    tree = Snapshot(work.directory)
    outcome = push(patch, tree)
    # With an offset, a hunk may have hit other code that looks the same; a merge can tell.
    if commit is None or (outcome.ok and not outcome.has("offset")):
        outcome = outcome if outcome.ok else push(patch, tree, run=partial(run_patch, merge=True))
        write_changes(work.directory, outcome.changes)
        errors = [each for each in outcome.findings if each.severity == "error"]
        problems = {each.file or "": "" if each.hunk else each.message for each in errors}
        return list(outcome.touched), problems
    style = ["-c", "merge.conflictStyle=diff3", "-c", "merge.directoryRenames=true"]
    result = work.git.attempt(*style, "cherry-pick", "--no-commit", commit)
    unmerged = conflicts.unmerged_files(work, result.output)
    if not result.ok and not unmerged:
        raise failure("git cherry-pick", result.output)
    return [], unmerged


def _record(
    work: RefreshWorkspace,
    progress: RefreshState,
    series: Series,
    touched: Iterable[str],
    status: str,
) -> None:
    """Takes what the work tree holds as the first pending patch."""
    git, patch = work.git, series.patches[series.names.index(progress.pending[0])]
    present = [name for name in {*touched, *progress.touched} if Snapshot(work.directory).get(name)]
    git("add", "--all", "--", ".", *(f":(exclude,glob)**/{each}" for each in _NOT_ADDED))
    git("add", "--update")
    git("update-index", "--add", "--", *present)
    tree = git("write-tree").strip()
    head = git("commit-tree", tree, "-p", progress.head, "-m", patch.name).strip()
    git("reset", "--quiet", "--soft", head)
    names = history.changed_names(git, progress.head, head)
    before, after = (
        dict.fromkeys(names) | history.read_files(git, each, names)
        for each in (progress.head, head)
    )
    if not names and not all(file.lacks_data for file in patch.files):
        status = "upstream" if status == "refreshed" else "dropped"
    elif _still_says(patch, Snapshot(work.directory).changed(before), after, progress.keep_offsets):
        status = "unchanged"
    else:
        work.keep_result(history.rewritten(patch, before, after))
    progress.doubts += conflicts.doubts_about(patch, [*(progress.conflicts or ())], before, after)
    progress.head = head
    progress.finish_patch(status)


def _still_says(patch: Patch, before: Snapshot, after: Changes, keep_offsets: bool) -> bool:
    outcome = push(replace(patch, options=tuple(o for o in patch.options if o[:2] != "-F")), before)
    is_exact = not outcome.has("line-endings") and (keep_offsets or not outcome.has("offset"))
    differences = outcome.after.differences(before.changed(after), [*after, *outcome.touched])
    return outcome.ok and is_exact and not differences
