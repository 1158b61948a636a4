"""Rebases a series onto another upstream, patch by patch, and stops at each conflict."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from hipship.patches.author import commits as history
from hipship.patches.author.commits import message_of, plain_message, read_files
from hipship.patches.author.git_branch import require_one_selection
from hipship.patches.author.save import save_series
from hipship.patches.check import PatchReport, already_there
from hipship.patches.findings import PatchFinding
from hipship.patches.patch import PATCH_LIMIT, Patch, make_patch, read_patch
from hipship.patches.push import Push, push, run_patch
from hipship.patches.series import Series
from hipship.patches.snapshot import Changes, FileEntry, Snapshot
from hipship.patches.targets import plain_name
from hipship.patches.transaction import write_changes
from hipship.util.errors import BadInputError, failure
from hipship.util.files import digest_of, read_user_bytes, remove_tree, write_text
from hipship.util.git import Git

# Where a refresh waits while the user resolves a conflict: TREE/.hipship/refresh.

_VERSION = 1
_PLACE = ".hipship/refresh"


@dataclass
class RefreshState:
    folder: str
    listing: str | None
    is_spec: bool
    # The name and options of every patch of the series, and a hash of all their files.
    patches: list[tuple[str, Sequence[str]]]
    digest: str
    pending: list[str]
    # The commit of each patch that applies to the old upstream.
    commits: dict[str, str]
    upstream: list[str]
    # The new upstream with the finished patches.
    head: str
    keep_offsets: bool
    statuses: dict[str, str] = field(default_factory=dict)
    # While the first pending patch waits for the user: its conflicts by file, and its other files.
    conflicts: dict[str, str] | None = None
    touched: list[str] = field(default_factory=list)
    is_lone: bool = False
    # The patch, file and problem of each resolution that the user may not have meant.
    doubts: list[tuple[str, str, str]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        series: Series,
        selected: Sequence[Patch],
        commits: dict[str, str],
        upstream: list[str],
        head: str,
        keep_offsets: bool,
    ) -> "RefreshState":
        listing = str(series.listing.absolute()) if series.listing else None
        patches = [(patch.name, list[str](patch.options)) for patch in series.patches]
        place = (str(series.directory.absolute()), listing, series.is_spec)
        pending = [patch.name for patch in selected]
        progress = cls(
            *place, [*patches], _digest(series), pending, commits, upstream, head, keep_offsets
        )
        progress.is_lone = series.is_lone
        return progress

    def series(self) -> Series:
        directory = Path(self.folder)
        patches = [
            read_patch(directory / name, name, options, None) for name, options in self.patches
        ]
        listing = Path(self.listing) if self.listing else None
        series = Series(directory, patches, listing, self.is_spec, self.is_lone)
        if _digest(series) != self.digest:
            raise BadInputError(
                f"{directory} has changed since the refresh began",
                "Undo that change, or give the refresh up with --abort and start again.",
            )
        return series

    def finish_patch(self, status: str) -> None:
        self.statuses[self.pending.pop(0)] = status
        self.conflicts, self.touched = None, []


def _digest(series: Series) -> str:
    listing = read_user_bytes(series.listing) if series.listing and not series.is_spec else b""
    return digest_of([listing.hex(), *(patch.sha256 for patch in series.patches)])


@dataclass(frozen=True)
class RefreshWorkspace:
    tree: Path

    @classmethod
    def around(cls, directory: Path) -> "RefreshWorkspace | None":
        """The refresh of this folder, or of one above it."""
        trees = (directory, *directory.resolve().parents)
        return next((cls(tree) for tree in trees if (tree / _PLACE).is_dir()), None)

    @property
    def directory(self) -> Path:
        return self.tree / _PLACE

    @property
    def git(self) -> Git:
        return Git(self.directory, is_ours=True)

    @property
    def how_to_go_on(self) -> str:
        return (
            f"Make that file what the patch should leave, then run `hipship patch refresh "
            f"--tree {shlex.quote(str(self.tree))} "
            "--continue`. --skip drops the patch, and --abort leaves the series as it was."
        )

    @property
    def _own(self) -> Path:
        return self.directory / ".git/hipship"

    @contextmanager
    def creating(self) -> Iterator[Git]:
        if self.directory.exists() or self.directory.parent.is_symlink():
            raise BadInputError(
                f"a refresh is under way in {self.directory}",
                "Go on with --continue, or --abort it.",
            )
        try:
            git = Git.create(self.directory)
            self._own.mkdir()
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

    def save(self, progress: RefreshState) -> None:
        write_text(
            self._own / "progress.json", json.dumps({"version": _VERSION, **asdict(progress)})
        )

    def load(self) -> RefreshState:
        if not self.directory.is_dir():
            raise BadInputError(f"another run has ended the refresh in {self.tree}")
        try:
            stored: dict[str, Any] = json.loads((self._own / "progress.json").read_bytes())
            if stored.pop("version") > _VERSION:
                raise BadInputError(f"a newer hipship began {self.directory}", "Upgrade hipship.")
            return RefreshState(**stored)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BadInputError(
                f"{self.directory} is damaged", "Give it up with --abort."
            ) from error

    def read_series(self) -> Series:
        return self.load().series()

    def keep_result(self, patch: Patch) -> None:
        (self._own / digest_of(patch.name)).write_bytes(patch.saved)

    def result_for(self, patch: Patch) -> Patch:
        file = self._own / digest_of(patch.name)
        saved = read_user_bytes(file, PATCH_LIMIT) if file.exists() else None
        return patch if saved is None else make_patch(patch.name, saved, patch.options)


# Telling the user where a refresh has stopped.

_MARKER = re.compile(rb"(?:<{7}|>{7})(?: .*)?\r?")
_GONE_UPSTREAM = "upstream has removed it; what is there is the old one with the patch's change"
_CHANGED_UPSTREAM = "the patch removes it, and upstream has changed it; what is there is upstream's"
_BINARY = "both have changed this binary file; what is there is upstream's"


def _marker_lines(entry: FileEntry | None) -> list[int]:
    lines = enumerate(entry.data.split(b"\n") if entry else (), start=1)
    return [number for number, line in lines if _MARKER.fullmatch(line)]


def marked_files(work: RefreshWorkspace, progress: RefreshState) -> list[str]:
    """Those with more conflict markers than upstream's own."""
    names = list(progress.conflicts or ())
    before, tree = read_files(work.git, progress.head, names), Snapshot(work.directory)
    return [
        name
        for name in names
        if len(_marker_lines(tree.get(name))) > len(_marker_lines(before.get(name)))
    ]


def unmerged_files(work: RefreshWorkspace, output: str) -> dict[str, str]:
    """Each with what is wrong, for when it holds no markers. `output` is the merge's."""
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


def doubts_about(
    patch: Patch, conflicts: Sequence[str], before: Changes, after: Changes
) -> Iterator[tuple[str, str, str]]:
    """A conflict can have no markers, so going on does not show that the user has seen to it."""
    created = {plain_name(file, patch) for file in patch.files if file.creates or file.move}
    for name in conflicts:
        if name not in after:
            yield patch.name, name, "as resolved, the patch no longer changes this file"
        elif not before[name] and name not in created:
            yield patch.name, name, "as resolved, the patch creates this file, which upstream lacks"


def doubt_findings(progress: RefreshState) -> list[PatchFinding]:
    remedy = "If that was not meant, take the earlier patch back and refresh again."
    return [
        PatchFinding(
            "check-resolution", "warning", f"{patch}: {file}: {problem}", remedy, patch, file=file
        )
        for patch, file, problem in progress.doubts
    ]


def stop_report(
    work: RefreshWorkspace, progress: RefreshState, files: Sequence[str]
) -> PatchReport:
    patch, *later = progress.pending
    report = PatchReport(
        {**progress.statuses, patch: "conflict", **dict.fromkeys(later, "pending")}
    )
    for name in files:
        file, why = str(work.directory / name), (progress.conflicts or {})[name]
        line = min(_marker_lines(Snapshot(work.directory).get(name)), default=None)
        message = f"{patch}: conflict in {file}" + (f":{line}" if line else why and f": {why}")
        report.findings.append(
            PatchFinding("conflict", "error", message, work.how_to_go_on, patch, None, file, line)
        )
    return report


# Rebasing a series onto another upstream, patch by patch, with a stop at each conflict.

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
    elif marked := marked_files(work, progress):
        return stop_report(work, progress, marked)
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
            return stop_report(work, progress, list(progress.conflicts))
        _record(work, progress, series, touched, "refreshed")
    work.save(progress)
    kept = [
        each
        for each in series.patches
        if progress.statuses.get(each.name) not in ("upstream", "dropped")
    ]
    findings = save_series(series, [work.result_for(patch) for patch in kept])
    findings += doubt_findings(progress)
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
    unmerged = unmerged_files(work, result.output)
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
    progress.doubts += doubts_about(patch, [*(progress.conflicts or ())], before, after)
    progress.head = head
    progress.finish_patch(status)


def _still_says(patch: Patch, before: Snapshot, after: Changes, keep_offsets: bool) -> bool:
    outcome = push(replace(patch, options=tuple(o for o in patch.options if o[:2] != "-F")), before)
    is_exact = not outcome.has("line-endings") and (keep_offsets or not outcome.has("offset"))
    differences = outcome.after.differences(before.changed(after), [*after, *outcome.touched])
    return outcome.ok and is_exact and not differences
