"""Applies one patch to a snapshot, with GNU patch or git. Every command uses this."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from hipship.patches import findings as mismatch
from hipship.patches.diff import BinaryDiff, FileDiff, Hunk
from hipship.patches.findings import PatchFinding, has_error
from hipship.patches.patch import REMOVE_EMPTY, Patch, undoing
from hipship.patches.snapshot import LINK, FileEntry, Snapshot, same
from hipship.patches.targets import (
    RefusalError,
    check_no_directory,
    check_way_to,
    locate,
    plain_name,
    why_unsafe,
)
from hipship.util import process
from hipship.util.errors import failure
from hipship.util.findings import Severity
from hipship.util.git import Git

# Handing contents to GNU patch and git. They see numbered scratch files, never a patch's names.

_PATCH = ("patch", "--force", "--binary", "--unified", "--strip=0", "--get=0")
_OUTPUT = ("--reject-file=-", "--quoting-style=literal")
# With a backup patch renames onto a free name. Onto a taken one, ext4 would flush each file.
_BACKUP = ("--backup", "--version-control=simple", "--suffix=.old")
_REPORT = re.compile(
    r"^patching file (?P<file>\d+)$|^Hunk #(?P<hunk>\d+) (?P<verdict>succeeded|FAILED|NOT MERGED)"
    r"(?: at \d+(?: with fuzz (?P<fuzz>\d+))?(?: \(offset (?P<offset>-?\d+))?)?",
    re.MULTILINE,
)


@dataclass
class Patched:
    """Hunks are counted from 1."""

    data: bytes = b""
    failed: list[int] = field(default_factory=list)
    offsets: dict[int, int] = field(default_factory=dict)
    fuzz: dict[int, int] = field(default_factory=dict)


# Takes the contents and hunks of some files, and the fuzz.
Runner = Callable[[Sequence[tuple[bytes, Sequence[Hunk]]], int], list[Patched]]


def run_patch(
    jobs: Sequence[tuple[bytes, Sequence[Hunk]]], fuzz: int, *, merge: bool = False
) -> list[Patched]:
    """One run for all files. With `merge`, a hunk that fails is left between conflict markers."""
    results = [Patched(data) for data, _ in jobs]
    numbers = [number for number, (_, hunks) in enumerate(jobs) if hunks]
    if not numbers:
        return results
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        text = []
        for number in numbers:
            data, hunks = jobs[number]
            Path(scratch, str(number)).write_bytes(data)
            text += [b"--- %d\n+++ %d\n" % (number, number), *map(Hunk.unified, hunks)]
        manner = "--merge=diff3" if merge else f"--fuzz={fuzz}"
        unset = ["env", "-u", "POSIXLY_CORRECT"] if "POSIXLY_CORRECT" in os.environ else []
        command = [*unset, *_PATCH, *_OUTPUT, *_BACKUP, manner]
        result = process.run(command, cwd=Path(scratch), stdin=b"".join(text))
        _read_report(result.stdout, results, merge)
        if not result.ok and (result.status != 1 or not any(each.failed for each in results)):
            raise failure("patch", result.output)
        for number in numbers:
            results[number].data = Path(scratch, str(number)).read_bytes()
    return results


def _read_report(output: str, results: list[Patched], merge: bool) -> None:
    if merge:
        # One line can say "merged at 3, NOT MERGED at 7-12".
        output = re.sub(r"(?m)^(Hunk #\d+ ).*(NOT MERGED)", r"\1\2", output)
    current = results[0]
    for line in _REPORT.finditer(output):
        if line["file"]:
            current = results[int(line["file"])]
        elif line["verdict"] != "succeeded":
            current.failed.append(int(line["hunk"]))
        if line["offset"]:
            current.offsets[int(line["hunk"])] = int(line["offset"])
        if line["fuzz"]:
            current.fuzz[int(line["hunk"])] = int(line["fuzz"])


def run_binary(data: bytes, binary: BinaryDiff) -> bytes | None:
    """None if the file is not the one that the patch was made for."""
    # To git, zeros mean no file; here both sides exist, and may be empty.
    empty = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
    hashes = b"..".join(side if side.strip(b"0") else empty for side in binary.hashes.split(b".."))
    text = b"diff --git a/0 b/0\nindex %s 100644\nGIT binary patch\n%s" % (hashes, binary.payload)
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        file = Path(scratch, "0")
        file.write_bytes(data)
        arguments = ["apply", *(["--reverse"] if binary.backwards else [])]
        result = Git(Path(scratch), is_ours=True).attempt(*arguments, stdin=text)
        return file.read_bytes() if result.ok else None


# One patch onto a snapshot: the one place where builds and every patch command apply.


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


# Running patch ahead, on many patches at once: starting it costs more than its work.


@dataclass
class DryRun:
    """A result is used only for the very contents, hunks and fuzz that it was made from."""

    # By the identity of the list of hunks, which each entry keeps alive.
    results: dict[int, tuple[bytes, Sequence[Hunk], int, Patched]] = field(default_factory=dict)

    @classmethod
    def of(cls, patches: Sequence[Patch], tree: Snapshot, fuzz: int) -> "DryRun":
        """One run for the first change to every file, one for the second, and so on."""
        changes = defaultdict(list)
        for patch in patches:
            for file in patch.files:
                if file.hunks and not why_unsafe(name := plain_name(file, patch)):
                    changes[name].append((name, file.hunks))
        contents = {name: entry.data if (entry := tree.get(name)) else b"" for name in changes}
        rehearsal = cls()
        for wave in zip_longest(*changes.values()):
            jobs = {name: (contents[name], hunks) for name, hunks in filter(None, wave)}
            for name, result in zip(jobs, run_patch(list(jobs.values()), fuzz), strict=True):
                rehearsal.results[id(jobs[name][1])] = (*jobs[name], fuzz, result)
                contents[name] = contents[name] if result.failed else result.data
        return rehearsal

    def run_patch(self, jobs: Sequence[tuple[bytes, Sequence[Hunk]]], fuzz: int) -> list[Patched]:
        known = [self.results.get(id(hunks)) for _, hunks in jobs]
        pairs = zip(jobs, known, strict=True)
        found = [each[3] for job, each in pairs if each and each[:3] == (*job, fuzz)]
        return found if len(found) == len(jobs) else run_patch(jobs, fuzz)
