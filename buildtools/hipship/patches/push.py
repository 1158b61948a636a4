"""One patch onto a snapshot: the one place where builds and every patch command apply."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hipship.base.findings import Severity
from hipship.patches import mismatch
from hipship.patches.diff.model import FileDiff, Hunk
from hipship.patches.findings import PatchFinding, has_error
from hipship.patches.patch import REMOVE_EMPTY, Patch, undoing
from hipship.patches.programs import Patched, Runner, run_binary, run_patch
from hipship.patches.snapshot import LINK, FileEntry, Snapshot, same
from hipship.patches.targets import (
    RefusalError,
    check_no_directory,
    check_way_to,
    locate,
    plain_name,
)


@dataclass(frozen=True)
class _Job:
    file: FileDiff
    source: str
    target: str
    entry: FileEntry | None
    hunks: list[Hunk]


@dataclass
class Push:
    """The outcome. If it is not `ok`, `after` holds only the hunks that fitted."""

    patch: Patch
    before: Snapshot
    after: Snapshot
    touched: dict[str, None] = field(default_factory=dict)
    findings: list[PatchFinding] = field(default_factory=list)
    # For each file's diff, by its line in the patch: its name in the tree, and its hunks' offsets.
    places: dict[int, tuple[str, dict[int, int]]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not has_error(self.findings)

    def has(self, code: str) -> bool:
        return any(finding.code == code for finding in self.findings)

    @property
    def changes(self) -> dict[str, FileEntry | None]:
        return self.after.differences(self.before, self.touched)

    def report(
        self,
        severity: Severity,
        file: FileDiff,
        what: RefusalError,
        hunk: int | None = None,
    ) -> None:
        name = self.patch.name
        message = f"{name}: {what.file}{':' if hunk else ''} {what.problem}"
        remedy = what.remedy or mismatch.REFRESH
        line = file.hunks[hunk - 1].patch_line if hunk else file.patch_line
        self.findings.append(
            PatchFinding(what.code, severity, message, remedy, name, line, what.file, hunk=hunk)
        )


def push(
    patch: Patch, tree: Snapshot, fuzz: int = 0, *, undo: bool = False, run: Runner = run_patch
) -> Push:
    outcome = Push(patch, tree, tree)
    for batch in _batches(undoing(patch.files) if undo else patch.files, patch):
        jobs = [job for file in batch if (job := _prepare(file, outcome))]
        inputs = [(job.entry.data if job.entry else b"", job.hunks) for job in jobs]
        results = run(inputs, max(fuzz, patch.fuzz))
        _finish(list(zip(jobs, results, strict=True)), outcome)
    return outcome


def taken_off(patches: Sequence[Patch], tree: Snapshot, fuzz: int = 0) -> Snapshot | None:
    """The tree without these patches, if it has them all."""
    for patch in reversed(patches):
        undone = push(patch, tree, fuzz, undo=True)
        if not undone.ok:
            return None
        tree = undone.after
    return tree


def _batches(files: Sequence[FileDiff], patch: Patch) -> list[list[FileDiff]]:
    """Diffs that start from the same tree. Renames of one commit do, even if they swap names."""
    batches: list[list[FileDiff]] = []
    written: dict[str, FileDiff] = {}
    for file in files:
        name = plain_name(file, patch)
        source = plain_name(file.reversed(), patch) if file.move else name
        earlier = written.get(source)
        builds_on = earlier and file.move != "copy" and not (file.move and earlier.move)
        if not batches or builds_on or batches[-1][-1].mail != file.mail:
            batches.append([])
            written = {}
        batches[-1].append(file)
        written |= dict.fromkeys([name, source] if file.move == "rename" else [name], file)
    return batches


def _prepare(file: FileDiff, outcome: Push) -> _Job | None:
    if file.lacks_data:
        name = plain_name(file, outcome.patch)
        problem = "is binary, and the patch holds none of its data"
        remedy = "Make the patch with `git diff --binary`."
        # dpkg-source passes over such a file.
        is_debian = REMOVE_EMPTY in outcome.patch.options
        refusal = RefusalError("binary-without-data", name, problem, remedy)
        outcome.report("warning" if is_debian else "error", file, refusal)
        return None
    try:
        source, target = locate(file, outcome.patch, outcome.after)
        entry = outcome.after.get(source)
        if file.creates and entry and entry.data:
            raise RefusalError("file-exists", target, "is to be created, and exists")
    except RefusalError as refusal:
        outcome.report("error", file, refusal)
        return None
    hunks = file.hunks
    if entry and _lost_its_crlf(hunks, entry.data):
        hunks = [hunk.with_crlf() for hunk in hunks]
        problem = "has CRLF line endings, which the patch's lines were given too"
        remedy = "patch and dpkg-source would refuse it; `hipship patch refresh` writes it anew."
        outcome.report("note", file, RefusalError("line-endings", source, problem, remedy))
    return _Job(file, source, target, entry, hunks)


def _lost_its_crlf(hunks: Sequence[Hunk], data: bytes) -> bool:
    if b"\r\n" not in data or data.count(b"\r\n") != data.count(b"\n"):
        return False
    has_cr = any(line.text.endswith(b"\r\n") for hunk in hunks for line in hunk.lines)
    return not has_cr and any(text.endswith(b"\n") for hunk in hunks for text in hunk.old)


def _finish(results: Sequence[tuple[_Job, Patched]], outcome: Push) -> None:
    start = outcome.after
    leaving = [job.source for job, _ in results if job.file.move == "rename" or job.file.deletes]
    changes: dict[str, FileEntry | None] = dict.fromkeys(leaving)
    for job, patched in results:
        _report_hunks(job, patched, outcome)
        try:
            entry = _result(job, patched, outcome.patch)
            occupant = None if job.target in leaving or not job.file.move else start.get(job.target)
            if occupant and not (job.file.move == "rename" and same(occupant, entry)):
                raise RefusalError("file-exists", job.target, "is to be created, and exists")
        except RefusalError as refusal:
            outcome.report("error", job.file, refusal)
            changes[job.source] = job.entry
        else:
            changes[job.target] = entry or (changes.get(job.target) if job.file.deletes else None)
    outcome.after = start.changed(changes)
    outcome.touched |= dict.fromkeys(changes)
    for check in (check_way_to, check_no_directory):
        for job, _ in results:
            try:
                if outcome.after.get(job.target) and not start.get(job.target):
                    check(job.target, outcome.after)
            except RefusalError as refusal:
                outcome.report("error", job.file, refusal)
                outcome.after = outcome.after.changed({job.target: None})


def _result(job: _Job, patched: Patched, patch: Patch) -> FileEntry | None:
    file = job.file
    data = run_binary(patched.data, file.binary) if file.binary else patched.data
    if data is None:
        problem = "is not the binary file that the patch was made for, or the patch is damaged"
        raise RefusalError("binary-differs", job.source, problem)
    if file.deletes and data and not patched.failed:
        raise RefusalError("file-differs", job.source, "is to be deleted, and has other contents")
    if not data and (file.deletes or REMOVE_EMPTY in patch.options):
        return None
    mode = job.entry.mode if job.entry else 0o644
    if file.new_mode and (file.creates or file.changes_mode):
        mode = LINK if file.new_mode == LINK else file.new_mode & 0o777
    if file.new_mode == 0o160000 or (mode == LINK and (not data or b"\0" in data)):
        raise RefusalError("unsupported", job.target, "is a submodule, or a link to nothing")
    return FileEntry(data, mode)


def _report_hunks(job: _Job, patched: Patched, outcome: Push) -> None:
    outcome.places[job.file.patch_line] = (job.target, patched.offsets)
    data = job.entry.data if job.entry else b""
    for number in patched.failed:
        hunk = job.hunks[number - 1]
        outcome.findings.append(
            mismatch.describe(outcome.patch.name, job.source, number, hunk, data)
        )
    for number, fuzz in patched.fuzz.items():
        what = RefusalError("fuzz", job.source, f"hunk #{number} applies with fuzz {fuzz}")
        outcome.report("warning", job.file, what, number)
    for number, offset in patched.offsets.items():
        problem = f"hunk #{number} applies with offset {offset:+}"
        outcome.report("note", job.file, RefusalError("offset", job.source, problem), number)
