"""Rebases a series onto another upstream version, patch by patch, for `patch refresh`.

The work happens in a git repository in TREE/.hipship/refresh, where it waits at each conflict
for the user. The series is written only at the end.
"""

import itertools
import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hipship.patches.apply import unsaved_edits
from hipship.patches.author import commits
from hipship.patches.author.commits import message_of, plain_message
from hipship.patches.author.git_branch import require_one_selection
from hipship.patches.author.save import save_series
from hipship.patches.check import already_applied
from hipship.patches.diff import FileDiff, Hunk
from hipship.patches.findings import PatchFinding, PatchReport
from hipship.patches.patch import PATCH_LIMIT, Patch, make_patch, read_patch
from hipship.patches.push import Push, push, run_binary, run_patch, without_patches
from hipship.patches.series import Series
from hipship.patches.snapshot import Changes, FileEntry, Snapshot, parents_of, why_unsafe
from hipship.patches.transaction import locked, locked_series, write_changes
from hipship.patches.upstream import open_upstream
from hipship.util.errors import BadInputError, failure, join_names
from hipship.util.files import digest_of, read_user_bytes, remove_tree, write_text
from hipship.util.git import Git

_VERSION = 1
_WORKSPACE = ".hipship/refresh"
_MARKER = re.compile(rb"(?:<{7}|>{7})(?: .*)?\r?")
_GONE_UPSTREAM = "upstream has removed it; this is the old file with the patch's change"
_CHANGED_UPSTREAM = "the patch removes it, and upstream has changed it; this is upstream's version"
_BINARY = "both have changed this binary file; this is upstream's version"
_OLD, _NEW = "refs/heads/old", "refs/heads/patches"
# New files that a resolved patch takes only if the user stages them: backups, and hidden ones.
_NOT_ADDED = ("*~", "*.orig", "*.rej", "*.swp", ".*", ".*/**")


@dataclass
class RefreshState:
    """The progress of `patch refresh`, saved as JSON between runs with these fields as keys."""

    # The series' directory. The key keeps the name under which earlier releases stored it.
    folder: str
    listing: str | None
    is_spec: bool
    # The name and options of every patch of the series, and a hash of all their files.
    patches: list[tuple[str, Sequence[str]]]
    digest: str
    pending: list[str]
    # The commit of each patch that applies to the old upstream.
    commits: dict[str, str]
    # The patches that the new upstream has taken.
    upstream: list[str]
    # The commit of the new upstream with the finished patches.
    head: str
    keep_offsets: bool
    statuses: dict[str, str] = field(default_factory=dict)
    # While the first pending patch waits for the user: its conflicts by file, and its other files.
    conflicts: dict[str, str] | None = None
    touched: list[str] = field(default_factory=list)
    is_lone: bool = False
    # The patch, file and problem of each resolution that the user may not have meant.
    doubts: list[tuple[str, str, str]] = field(default_factory=list)

    def series(self) -> Series:
        directory = Path(self.folder)
        patches = [read_patch(directory / name, name, flags, None) for name, flags in self.patches]
        listing = Path(self.listing) if self.listing else None
        series = Series(directory, patches, listing, self.is_spec, self.is_lone)
        if _digest(series) != self.digest:
            raise BadInputError(
                f"{directory} has changed since the refresh began",
                "Undo that change, or stop the refresh with --abort and start again.",
            )
        return series

    def finish_patch(self, status: str) -> None:
        self.statuses[self.pending.pop(0)] = status
        self.conflicts, self.touched = None, []


@dataclass(frozen=True)
class RefreshWorkspace:
    """The scratch git repository where `patch refresh` merges patches and keeps its state."""

    tree: Path

    @property
    def directory(self) -> Path:
        return self.tree / _WORKSPACE

    @property
    def git(self) -> Git:
        return Git(self.directory, is_ours=True)

    @property
    def _private(self) -> Path:
        return self.directory / ".git/hipship"

    @contextmanager
    def creating(self) -> Iterator[Git]:
        """Create the repository, and remove it again if the block fails."""
        if self.directory.exists() or self.directory.parent.is_symlink():
            raise BadInputError(
                f"a refresh is under way in {self.directory}",
                "Resume it with --continue, or stop it with --abort.",
            )
        try:
            git = Git.create(self.directory)
            self._private.mkdir()
            # Keeps the work tree out of the user's repository, and out of builds.
            (self.directory.parent / ".gitignore").write_text("*\n")
            (self.directory.parent / "CACHEDIR.TAG").touch()
            yield git
        except BaseException:
            self.remove()
            raise

    def remove(self) -> None:
        remove_tree(self.directory)
        for name in (".gitignore", "CACHEDIR.TAG"):
            (self.directory.parent / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.directory.parent.rmdir()

    def save(self, state: RefreshState) -> None:
        stored = {"version": _VERSION, **asdict(state)}
        write_text(self._private / "progress.json", json.dumps(stored))

    def load(self) -> RefreshState:
        if not self.directory.is_dir():
            raise BadInputError(f"another run has ended the refresh in {self.tree}")
        try:
            stored: dict[str, Any] = json.loads((self._private / "progress.json").read_bytes())
            if stored.pop("version") > _VERSION:
                raise BadInputError(f"a newer hipship began {self.directory}", "Upgrade hipship.")
            return RefreshState(**stored)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInputError(f"{self.directory} is damaged", "Run with --abort.") from error

    def keep_result(self, patch: Patch) -> None:
        (self._private / digest_of(patch.name)).write_bytes(patch.saved)

    def result_for(self, patch: Patch) -> Patch:
        file = self._private / digest_of(patch.name)
        if not file.exists():
            return patch
        return make_patch(patch.name, read_user_bytes(file, PATCH_LIMIT), patch.options)


def start_refresh(
    series: Series,
    patches: Sequence[Patch],
    tree: Path,
    old_version: str | None,
    new_version: str | None,
    keep_offsets: bool,
) -> PatchReport:
    """Rebase `patches` from one upstream version onto another. A None version means `tree`."""
    work = RefreshWorkspace(tree)
    with (
        open_upstream(old_version, tree, series.names) as old,
        open_upstream(new_version, tree, series.names) as new,
    ):
        on_old, on_new = _try_each(patches, old), _try_each(patches, new)
        if new_version is None or os.path.isdir(os.path.expanduser(new_version)):
            _refuse_hand_applied(on_new, old, is_named=new_version is not None)
        edits = unsaved_edits(series, tree)
        require_one_selection(patches)
        touched = [name for step in on_old + on_new for name in step.touched]
        with work.creating() as git:
            old_commits = {} if old == new else _commit_old(git, old, on_old, touched)
            upstream = (plain_message("The new upstream"), commits.all_files(new, touched))
            (head,) = commits.commit_all(git, _NEW, [upstream])
            git("reset", "--quiet", "--hard")
            state = RefreshState(
                folder=str(series.directory.absolute()),
                listing=str(series.listing.absolute()) if series.listing else None,
                is_spec=series.is_spec,
                is_lone=series.is_single_patch,
                patches=[(patch.name, patch.options) for patch in series.patches],
                digest=_digest(series),
                pending=[patch.name for patch in patches],
                commits=old_commits,
                upstream=_taken_upstream(on_old, on_new),
                head=head,
                keep_offsets=keep_offsets,
            )
            work.save(state)
    return _merge_pending(work, state, series).with_findings(edits)


def find_refresh(directory: Path) -> RefreshWorkspace | None:
    """Return the workspace of an unfinished `patch refresh` in or above `directory`, or None."""
    trees = (directory, *directory.resolve().parents)
    return next((RefreshWorkspace(tree) for tree in trees if (tree / _WORKSPACE).is_dir()), None)


def resume_refresh(work: RefreshWorkspace, *, skip: bool) -> PatchReport:
    """Continue after a conflict, with the user's resolution or without the patch."""
    with locked_series(lambda: work.load().series(), [work.tree]) as series:
        state = work.load()
        if state.conflicts is None:
            # The last run was interrupted, and not stopped by a conflict.
            work.git("reset", "--quiet", "--hard", state.head)
        elif skip:
            work.git("reset", "--quiet", "--hard", state.head)
            work.git("clean", "--quiet", "-d", "--force")
            state.finish_patch("dropped")
        elif marked := _files_with_markers(work, state):
            return _conflict_report(work, state, marked)
        else:
            _record(work, state, series, state.conflicts, "resolved")
        return _merge_pending(work, state, series)


def abort_refresh(work: RefreshWorkspace) -> None:
    with locked([work.tree]):
        work.remove()


def _digest(series: Series) -> str:
    listing = read_user_bytes(series.series_file) if series.series_file else b""
    return digest_of([listing.hex(), *(patch.sha256 for patch in series.patches)])


def _try_each(patches: Sequence[Patch], tree: Snapshot) -> list[Push]:
    """Apply the patches in turn, and skip each that fails."""
    pushes = []
    for patch in patches:
        pushes.append(outcome := push(patch, tree))
        tree = outcome.after if outcome.ok else tree
    return pushes


def _commit_old(
    git: Git, old: Snapshot, pushes: Sequence[Push], touched: Sequence[str]
) -> dict[str, str]:
    """Commit the old upstream and each patch that applies to it. Return the patches' commits."""
    fitting = [step for step in pushes if step.ok]
    steps = [(plain_message("The old upstream"), commits.all_files(old, touched))]
    steps += [(message_of(step.patch), step.changes) for step in fitting]
    ids = commits.commit_all(git, _OLD, steps)[1:]
    return {step.patch.name: commit for step, commit in zip(fitting, ids, strict=True)}


def _taken_upstream(on_old: Sequence[Push], on_new: Sequence[Push]) -> list[str]:
    """Return the names of patches whose changes are in the new upstream and not in the old."""
    taken = already_applied(on_new)
    for step in on_old:
        if step.ok and step.patch.name in taken and push(step.patch, step.before, undo=True).ok:
            taken.remove(step.patch.name)
    return sorted(taken)


def _merge_pending(work: RefreshWorkspace, state: RefreshState, series: Series) -> PatchReport:
    """Merge the pending patches up to the next conflict. If none is left, save the series."""
    by_name = {patch.name: patch for patch in series.patches}
    while state.pending:
        work.save(state)
        patch = by_name[state.pending[0]]
        if patch.name in state.upstream:
            state.finish_patch("upstream")
            continue
        touched, state.conflicts = _merge(work, patch, state.commits.get(patch.name))
        if state.conflicts:
            state.touched = touched
            work.save(state)
            return _conflict_report(work, state, list(state.conflicts))
        _record(work, state, series, touched, "refreshed")
    work.save(state)
    statuses = {name: state.statuses.get(name, "skipped") for name in series.names}
    kept = [name for name, status in statuses.items() if status not in ("upstream", "dropped")]
    findings = save_series(series, [work.result_for(by_name[name]) for name in kept])
    remedy = "If you did not mean that, restore the earlier patch and refresh again."
    for name, file, problem in state.doubts:
        text = f"{name}: {file}: {problem}"
        findings.append(PatchFinding("check-resolution", "warning", text, remedy, name, file=file))
    work.remove()
    return PatchReport(statuses, findings)


def _merge(
    work: RefreshWorkspace, patch: Patch, commit: str | None
) -> tuple[list[str], dict[str, str]]:
    """Merge a patch into the work tree. Return the files written, and the conflicts by file.

    `commit` is the patch committed on the old upstream. Without it, each hunk's own lines serve as
    the common ancestor. If git does the merge, no written files are listed.
    """
    tree = Snapshot(work.directory)
    outcome = push(patch, tree)
    # With an offset, a hunk may have hit other code that looks the same; a merge can tell.
    if commit is None or (outcome.ok and not outcome.has("offset")):
        outcome = outcome if outcome.ok else push(patch, tree, run=partial(run_patch, merge=True))
        write_changes(work.directory, outcome.changes)
        # A failed hunk has left markers, which need no explanation.
        errors = outcome.errors
        problems = {error.file or "": "" if error.hunk else error.message for error in errors}
        return list(outcome.touched), problems
    style = ["-c", "merge.conflictStyle=diff3", "-c", "merge.directoryRenames=true"]
    result = work.git.attempt(*style, "cherry-pick", "--no-commit", commit)
    unmerged = _unmerged_files(work, result.output)
    if not result.ok and not unmerged:
        raise failure("git cherry-pick", result.output)
    return [], unmerged


def _record(
    work: RefreshWorkspace,
    state: RefreshState,
    series: Series,
    touched: Iterable[str],
    status: str,
) -> None:
    """Commit the work tree as the current patch's result, and regenerate the patch if needed."""
    git, patch = work.git, series.patches[series.names.index(state.pending[0])]
    on_disk = Snapshot(work.directory)
    present = [name for name in {*touched, *state.touched} if on_disk.get(name)]
    git("add", "--all", "--", ".", *(f":(exclude,glob)**/{glob}" for glob in _NOT_ADDED))
    git("add", "--update")
    git("update-index", "--add", "--", *present)
    tree = git("write-tree").strip()
    head = git("commit-tree", tree, "-p", state.head, "-m", patch.name).strip()
    git("reset", "--quiet", "--soft", head)
    names = commits.changed_names(git, state.head, head)
    before = dict.fromkeys(names) | commits.read_files(git, state.head, names)
    after = dict.fromkeys(names) | commits.read_files(git, head, names)
    if not names and not all(file.lacks_data for file in patch.files):
        status = "upstream" if status == "refreshed" else "dropped"
    elif _needs_no_rewrite(patch, on_disk.changed(before), after, state.keep_offsets):
        status = "unchanged"
    else:
        work.keep_result(commits.rewrite_patch(patch, before, after))
    state.doubts += _resolution_warnings(patch, [*(state.conflicts or ())], before, after)
    state.head = head
    state.finish_patch(status)


def _needs_no_rewrite(patch: Patch, before: Snapshot, after: Changes, keep_offsets: bool) -> bool:
    without_fuzz = tuple(option for option in patch.options if not option.startswith("-F"))
    outcome = push(replace(patch, options=without_fuzz), before)
    is_exact = not outcome.has("line-endings") and (keep_offsets or not outcome.has("offset"))
    differences = outcome.after.differences(before.changed(after), [*after, *outcome.touched])
    return outcome.ok and is_exact and not differences


def _marker_lines(entry: FileEntry | None) -> list[int]:
    lines = enumerate(entry.data.split(b"\n") if entry else (), start=1)
    return [number for number, line in lines if _MARKER.fullmatch(line)]


def _files_with_markers(work: RefreshWorkspace, state: RefreshState) -> list[str]:
    """Return the conflicting files that still have more conflict markers than upstream's copy."""
    names = list(state.conflicts or ())
    before, tree = commits.read_files(work.git, state.head, names), Snapshot(work.directory)
    counts = {name: len(_marker_lines(tree.get(name))) for name in names}
    return [name for name in names if counts[name] > len(_marker_lines(before.get(name)))]


def _unmerged_files(work: RefreshWorkspace, output: str) -> dict[str, str]:
    """Return each unmerged file with its problem, from the `output` of git's merge."""
    sides: dict[str, str] = {}
    for line in work.git.names("ls-files", "-z", "--unmerged"):
        facts, _, name = line.partition("\t")
        sides[name] = sides.get(name, "") + facts[-1]
    remarks = [line for line in output.splitlines() if re.match(r"CONFLICT|warning", line)]
    problems = {}
    for name, stages in sides.items():
        remark = next((line for line in remarks if name in line), "")
        if "(modify/delete)" in remark:
            remark = _GONE_UPSTREAM if stages == "13" else _CHANGED_UPSTREAM
        problems[name] = _BINARY if "Cannot merge binary" in remark else remark
    return problems


def _resolution_warnings(
    patch: Patch, conflicts: Sequence[str], before: Changes, after: Changes
) -> Iterator[tuple[str, str, str]]:
    """Yield (patch, file, warning) for each conflict that was perhaps resolved by accident.

    A conflict without markers, such as over a deleted file, is easy to miss.
    """
    created = {patch.name_of(file) for file in patch.files if file.creates or file.move}
    for name in conflicts:
        if name not in after:
            yield patch.name, name, "as resolved, the patch no longer changes this file"
        elif not before[name] and name not in created:
            yield patch.name, name, "as resolved, the patch creates this file, which upstream lacks"


def _conflict_report(
    work: RefreshWorkspace, state: RefreshState, files: Sequence[str]
) -> PatchReport:
    patch, *later = state.pending
    remedy = (
        "Edit that file to be as the patch should leave it, then run `hipship patch refresh "
        f"--tree {shlex.quote(str(work.tree))} "
        "--continue`. --skip drops the patch, and --abort leaves the series as it was."
    )
    findings = []
    for name in files:
        file, why = str(work.directory / name), (state.conflicts or {})[name]
        line = min(_marker_lines(Snapshot(work.directory).get(name)), default=None)
        message = f"{patch}: conflict in {file}"
        if line or why:
            message += f":{line}" if line else f": {why}"
        findings.append(PatchFinding("conflict", "error", message, remedy, patch, None, file, line))
    statuses = {**state.statuses, patch: "conflict", **dict.fromkeys(later, "pending")}
    return PatchReport(statuses, findings)


def _refuse_hand_applied(pushes: Sequence[Push], old: Snapshot, *, is_named: bool) -> None:
    """Raise if the new source has patches' changes that may have been applied by hand.

    A refresh drops whatever the new source has already, but `patch`, `git apply`, `git am` and
    rpmbuild leave no .pc to mark their work. `pushes` are the attempts to apply each patch there.
    If the user named the directory as the upstream, only uncommitted changes are in doubt.
    """
    found = {step.patch.name: set(_files_with_changes(step, old)) for step in pushes}
    files = {name for names in found.values() for name in names}
    if not files:
        return
    new = pushes[0].before
    in_git = bool(Git(new.directory).resolve("HEAD:./"))
    if is_named:
        unproven = _uncommitted(new, files) if in_git else set()
    elif in_git and not without_patches([step.patch for step in pushes], new):
        unproven = _uncommitted(new, files) | _unpublished(new, files)
    else:
        # Even a published branch may be kept with the whole series applied.
        unproven = files
    if not unproven:
        return
    patches = join_names(name for name, names in found.items() if names & unproven)
    if not in_git:
        hint = f"If upstream released it so: --against {shlex.quote(str(new.directory))}"
    elif is_named:
        hint = "If upstream released it so, commit it."
    else:
        hint = "If upstream has taken them, name its revision, such as --against HEAD."
    raise BadInputError(
        f"{new.directory} seems to have changes of {patches} already, "
        f"in {join_names(sorted(unproven))}. "
        "A refresh would drop them, and they may only have been applied by hand",
        f"Nothing was written. Name the unpatched release with --against. {hint}",
    )


def _uncommitted(tree: Snapshot, files: Collection[str]) -> set[str]:
    with open_upstream("HEAD", tree.directory) as head:
        return set(tree.differences(head, files))


def _unpublished(tree: Snapshot, files: Collection[str]) -> set[str]:
    """Return the files that are changed by commits which no tag or remote branch has."""
    form = ["-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "--root"]
    commits = ["HEAD", "--not", "--remotes", "--tags"]
    changed = set(Git(tree.directory).names("log", *form, "--relative", *commits, "--"))
    # A submodule is listed by its directory.
    return {name for name in files if changed.intersection([name, *parents_of(name)])}


def _files_with_changes(outcome: Push, old: Snapshot) -> Iterator[str]:
    """Yield the files that seem to hold some of a patch's changes before it is applied."""
    tree = outcome.before
    failed = {error.patch_line for error in outcome.errors}
    moved = {note.patch_line for note in outcome.findings if note.code in ("offset", "fuzz")}
    for file in outcome.patch.files:
        name = outcome.patch.name_of(file)
        if file.patch_line in outcome.places:
            name = outcome.places[file.patch_line][0]
        if why_unsafe(name):
            continue
        is_refused = file.patch_line in failed
        failing = [hunk for hunk in file.hunks if is_refused or hunk.patch_line in failed]
        shifted = [hunk for hunk in file.hunks if hunk.patch_line in moved]
        candidates = [name]
        if is_refused and not tree.get(name) and old.get(name):
            # Upstream may have renamed it, and the merge would follow.
            candidates += set(tree.names).difference(old.names)
        for candidate in candidates:
            entry = tree.get(candidate)
            if entry is None:
                if is_refused and _removes_all(file):
                    yield candidate
            elif _has_other_change(entry, file, is_refused) or _has_lines(entry, failing, shifted):
                yield candidate


def _removes_all(file: FileDiff) -> bool:
    return bool(file.hunks or file.deletes) and not any(hunk.new for hunk in file.hunks)


def _has_other_change(entry: FileEntry, file: FileDiff, is_refused: bool) -> bool:
    """Return whether a file already has a diff's new mode, name or binary contents."""
    if file.changes_mode and entry.git_mode == file.new_mode:
        return True
    if is_refused and file.move:
        return True
    if reverse := file.reversed().binary:
        return is_refused and run_binary(entry.data, reverse) is not None
    return file.creates and not file.hunks and not entry.data


def _has_lines(entry: FileEntry, failed: Sequence[Hunk], moved: Sequence[Hunk]) -> bool:
    """Return whether a file already has an edit of a `failed` hunk, or all of a `moved` one.

    A moved hunk applied with an offset or fuzz, and may have hit other code that looks the same.
    """
    wanted = [edit for hunk in failed for edit in _edited_passages(hunk)]
    for hunk in moved:
        if (new := _searchable(hunk.new)) not in _searchable(hunk.old):
            wanted.append(new)
    text = _searchable([entry.data])
    return any(lines in text for lines in wanted)


def _edited_passages(hunk: Hunk) -> Iterator[bytes]:
    """Yield the new text of each run of +/- lines in a hunk, with one context line each side."""
    runs = [list(run) for _, run in itertools.groupby(hunk.lines, lambda line: line.tag == " ")]
    for index, run in enumerate(runs):
        if run[0].tag != " ":
            above = runs[index - 1][-1:] if index else []
            below = runs[index + 1][:1] if index + 1 < len(runs) else []
            yield _searchable([line.text for line in [*above, *run, *below] if line.tag != "-"])


def _searchable(lines: Sequence[bytes]) -> bytes:
    """Join lines so that a search finds only whole ones, whatever their endings."""
    return b"\n".join([b"", *b"".join(lines).splitlines(), b""])
