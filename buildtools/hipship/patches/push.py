"""Applies one patch to a snapshot, like `quilt push`. Builds and every patch command use this.

GNU patch and git change the contents. They see only numbered scratch files, never a patch's own
file names: this module decides which file a diff means, and whether a patch may write there.
"""

import os
import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

from hipship.patches.diff import BinaryDiff, FileDiff, Hunk
from hipship.patches.findings import REFRESH_REMEDY, PatchFinding, failed_hunk_finding
from hipship.patches.patch import REMOVE_EMPTY, Patch, name_length, reverse_diffs
from hipship.patches.snapshot import (
    LINK,
    FileEntry,
    Snapshot,
    parents_of,
    same_file_entry,
    why_unsafe,
)
from hipship.util import process
from hipship.util.errors import failure
from hipship.util.findings import Severity
from hipship.util.git import Git

_PATCH = ("patch", "--force", "--binary", "--unified", "--strip=0", "--get=0")
_OUTPUT = ("--reject-file=-", "--quoting-style=literal")
# With a backup, patch renames onto an unused name. Renaming onto a used one makes ext4 flush.
_BACKUP = ("--backup", "--version-control=simple", "--suffix=.old")
_REPORT = re.compile(
    r"^patching file (?P<file>\d+)$|^Hunk #(?P<hunk>\d+) (?P<verdict>succeeded|FAILED|NOT MERGED)"
    r"(?: at \d+(?: with fuzz (?P<fuzz>\d+))?(?: \(offset (?P<offset>-?\d+))?)?",
    re.MULTILINE,
)
# The contents and hunks of some files.
_Inputs = Sequence[tuple[bytes, Sequence[Hunk]]]
_STAY_INSIDE = "A patch may only write inside the tree."
_MAX_LINKS = 40


@dataclass
class HunkResults:
    """A file's contents after GNU patch, and the hunks (from 1) that failed or were inexact."""

    data: bytes = b""
    failed: list[int] = field(default_factory=list)
    offsets: dict[int, int] = field(default_factory=dict)
    fuzz: dict[int, int] = field(default_factory=dict)


_Runner = Callable[[_Inputs, int], list[HunkResults]]


@dataclass
class FileProblem(Exception):
    """Why a diff can't be applied to a file, or a note that it needed an offset, say."""

    code: str
    file: str
    text: str
    remedy: str = ""


@dataclass
class Push:
    """The result of applying one patch. If it is not `ok`, `after` has only the hunks that fit."""

    patch: Patch
    before: Snapshot
    after: Snapshot
    touched: dict[str, None] = field(default_factory=dict)
    findings: list[PatchFinding] = field(default_factory=list)
    # For each file's diff, by its line in the patch: its name in the tree, and its hunks' offsets.
    places: dict[int, tuple[str, dict[int, int]]] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.errors

    def has(self, code: str) -> bool:
        return any(finding.code == code for finding in self.findings)

    @property
    def changes(self) -> dict[str, FileEntry | None]:
        return self.after.differences(self.before, self.touched)

    def report(
        self, severity: Severity, file: FileDiff, problem: FileProblem, hunk: int | None = None
    ) -> None:
        name, path, remedy = self.patch.name, problem.file, problem.remedy or REFRESH_REMEDY
        message = f"{name}: {path}{':' if hunk else ''} {problem.text}"
        line = file.hunks[hunk - 1].patch_line if hunk else file.patch_line
        self.findings.append(
            PatchFinding(problem.code, severity, message, remedy, name, line, path, hunk=hunk)
        )

    @property
    def errors(self) -> list[PatchFinding]:
        return [finding for finding in self.findings if finding.severity == "error"]


@dataclass(frozen=True)
class _FileJob:
    file: FileDiff
    source: str
    target: str
    entry: FileEntry | None
    hunks: list[Hunk]


def run_patch(jobs: _Inputs, fuzz: int, *, merge: bool = False) -> list[HunkResults]:
    """Apply each (contents, hunks) pair, in one run of GNU patch. `merge` marks conflicts."""
    results = [HunkResults(data) for data, _ in jobs]
    numbers = [number for number, (_, hunks) in enumerate(jobs) if hunks]
    if not numbers:
        return results
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        text = []
        for number in numbers:
            data, hunks = jobs[number]
            Path(scratch, str(number)).write_bytes(data)
            text += [b"--- %d\n+++ %d\n" % (number, number), *map(Hunk.unified, hunks)]
        mode_flag = "--merge=diff3" if merge else f"--fuzz={fuzz}"
        unset = ["env", "-u", "POSIXLY_CORRECT"] if "POSIXLY_CORRECT" in os.environ else []
        command = [*unset, *_PATCH, *_OUTPUT, *_BACKUP, mode_flag]
        result = process.run(command, cwd=Path(scratch), stdin=b"".join(text))
        _read_report(result.stdout, results, merge)
        if not result.ok and (result.status != 1 or not any(file.failed for file in results)):
            raise failure("patch", result.output)
        for number in numbers:
            results[number].data = Path(scratch, str(number)).read_bytes()
    return results


def _read_report(output: str, results: list[HunkResults], merge: bool) -> None:
    """Record the failures, offsets and fuzz that GNU patch printed."""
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
    """Apply a git binary diff to `data`. Return None if the diff is for other contents."""
    # A hash of zeros means no file. Here both sides exist, so it becomes the empty file's hash.
    empty = b"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
    hashes = b"..".join(side if side.strip(b"0") else empty for side in binary.hashes.split(b".."))
    text = b"diff --git a/0 b/0\nindex %s 100644\nGIT binary patch\n%s" % (hashes, binary.payload)
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        file = Path(scratch, "0")
        file.write_bytes(data)
        arguments = ["apply", "--reverse"] if binary.backwards else ["apply"]
        result = Git(Path(scratch), is_ours=True).attempt(*arguments, stdin=text)
        return file.read_bytes() if result.ok else None


def push(
    patch: Patch, tree: Snapshot, fuzz: int = 0, *, undo: bool = False, run: _Runner = run_patch
) -> Push:
    """Apply a patch to a snapshot, or reverse it with `undo`. Nothing in the tree is written."""
    outcome = Push(patch, tree, tree)
    for batch in _batches(reverse_diffs(patch.files) if undo else patch.files, patch):
        jobs = [job for file in batch if (job := _make_job(file, outcome))]
        inputs = [(job.entry.data if job.entry else b"", job.hunks) for job in jobs]
        results = run(inputs, max(fuzz, patch.fuzz))
        _store_results(list(zip(jobs, results, strict=True)), outcome)
    return outcome


def without_patches(patches: Sequence[Patch], tree: Snapshot, fuzz: int = 0) -> Snapshot | None:
    """Return the tree with these patches reversed, or None if one can't be reversed."""
    for patch in reversed(patches):
        undone = push(patch, tree, fuzz, undo=True)
        if not undone.ok:
            return None
        tree = undone.after
    return tree


class Lookahead:
    """Precomputes a series' results in a few runs of GNU patch, which is slow to start.

    One run makes the first change to every file, the next run the second, and so on. A result is
    reused only for exactly the contents, hunks and fuzz that it was made from.
    """

    def __init__(self, patches: Sequence[Patch], tree: Snapshot, fuzz: int) -> None:
        # By the identity of the list of hunks, which each entry keeps alive.
        self._results: dict[int, tuple[bytes, Sequence[Hunk], int, HunkResults]] = {}
        changes = defaultdict(list)
        for patch in patches:
            for file in patch.files:
                if file.hunks and not why_unsafe(name := patch.name_of(file)):
                    changes[name].append((name, file.hunks))
        contents = {name: entry.data if (entry := tree.get(name)) else b"" for name in changes}
        for wave in zip_longest(*changes.values()):
            jobs = {name: (contents[name], hunks) for name, hunks in filter(None, wave)}
            for name, result in zip(jobs, run_patch(list(jobs.values()), fuzz), strict=True):
                self._results[id(jobs[name][1])] = (*jobs[name], fuzz, result)
                if not result.failed:
                    contents[name] = result.data

    def run_patch(self, jobs: _Inputs, fuzz: int) -> list[HunkResults]:
        results = []
        for data, hunks in jobs:
            known = self._results.get(id(hunks))
            if not known or known[:3] != (data, hunks, fuzz):
                return run_patch(jobs, fuzz)
            results.append(known[3])
        return results


def _batches(files: Sequence[FileDiff], patch: Patch) -> list[list[FileDiff]]:
    """Group a patch's file diffs into batches that apply at once, so renames can swap names."""
    batches: list[list[FileDiff]] = []
    written: dict[str, FileDiff] = {}
    for file in files:
        name = patch.name_of(file)
        source = patch.name_of(file.reversed()) if file.move else name
        earlier = written.get(source)
        builds_on = earlier and file.move != "copy" and not (file.move and earlier.move)
        if not batches or builds_on or batches[-1][-1].mail != file.mail:
            batches.append([])
            written = {}
        batches[-1].append(file)
        written |= dict.fromkeys([name, source] if file.move == "rename" else [name], file)
    return batches


def _make_job(file: FileDiff, outcome: Push) -> _FileJob | None:
    """Pair a diff with the file to patch, or add the problem to `outcome` and return None."""
    if file.lacks_data:
        name = outcome.patch.name_of(file)
        problem = "is binary, and the patch holds none of its data"
        remedy = "Make the patch with `git diff --binary`."
        # dpkg-source skips such a file.
        is_debian = REMOVE_EMPTY in outcome.patch.options
        refusal = FileProblem("binary-without-data", name, problem, remedy)
        outcome.report("warning" if is_debian else "error", file, refusal)
        return None
    try:
        source, target = _locate(file, outcome.patch, outcome.after)
        entry = outcome.after.get(source)
        if file.creates and entry and entry.data:
            raise FileProblem("file-exists", target, "is to be created, and exists")
    except FileProblem as refusal:
        outcome.report("error", file, refusal)
        return None
    hunks = file.hunks
    if entry and _lost_its_crlf(hunks, entry.data):
        hunks = [hunk.with_crlf() for hunk in hunks]
        problem = "has CRLF line endings, which the patch's lines were given too"
        remedy = "patch and dpkg-source would refuse it; `hipship patch refresh` rewrites it."
        outcome.report("note", file, FileProblem("line-endings", source, problem, remedy))
    return _FileJob(file, source, target, entry, hunks)


def _lost_its_crlf(hunks: Sequence[Hunk], data: bytes) -> bool:
    """Return whether the file has only CRLF line endings, and the hunks only LF."""
    if b"\r\n" not in data or data.count(b"\r\n") != data.count(b"\n"):
        return False
    has_cr = any(line.text.endswith(b"\r\n") for hunk in hunks for line in hunk.lines)
    return not has_cr and any(text.endswith(b"\n") for hunk in hunks for text in hunk.old)


def _store_results(results: Sequence[tuple[_FileJob, HunkResults]], outcome: Push) -> None:
    """Put patched files into `outcome.after`, and report failed hunks and name clashes."""
    start = outcome.after
    leaving = [job.source for job, _ in results if job.file.move == "rename" or job.file.deletes]
    changes: dict[str, FileEntry | None] = dict.fromkeys(leaving)
    for job, patched in results:
        _report_hunks(job, patched, outcome)
        try:
            entry = _patched_entry(job, patched, outcome.patch)
            occupant = None if job.target in leaving or not job.file.move else start.get(job.target)
            if occupant and not (job.file.move == "rename" and same_file_entry(occupant, entry)):
                raise FileProblem("file-exists", job.target, "is to be created, and exists")
        except FileProblem as refusal:
            outcome.report("error", job.file, refusal)
            changes[job.source] = job.entry
        else:
            changes[job.target] = entry or (changes.get(job.target) if job.file.deletes else None)
    outcome.after = start.changed(changes)
    outcome.touched |= dict.fromkeys(changes)
    for check in (_check_parents, _check_not_directory):
        for job, _ in results:
            try:
                if outcome.after.get(job.target) and not start.get(job.target):
                    check(job.target, outcome.after)
            except FileProblem as refusal:
                outcome.report("error", job.file, refusal)
                outcome.after = outcome.after.changed({job.target: None})


def _patched_entry(job: _FileJob, patched: HunkResults, patch: Patch) -> FileEntry | None:
    """Return a patched file's contents and mode, or None if deleted. Raises FileProblem."""
    file = job.file
    data = run_binary(patched.data, file.binary) if file.binary else patched.data
    if data is None:
        problem = "is not the binary file that the patch was made for, or the patch is damaged"
        raise FileProblem("binary-differs", job.source, problem)
    if file.deletes and data and not patched.failed:
        raise FileProblem("file-differs", job.source, "is to be deleted, and has other contents")
    if not data and (file.deletes or REMOVE_EMPTY in patch.options):
        return None
    mode = job.entry.mode if job.entry else 0o644
    if file.new_mode and (file.creates or file.changes_mode):
        mode = LINK if file.new_mode == LINK else file.new_mode & 0o777
    if file.new_mode == 0o160000 or (mode == LINK and (not data or b"\0" in data)):
        raise FileProblem("unsupported", job.target, "is a submodule, or a link to nothing")
    return FileEntry(data, mode)


def _report_hunks(job: _FileJob, patched: HunkResults, outcome: Push) -> None:
    outcome.places[job.file.patch_line] = (job.target, patched.offsets)
    data = job.entry.data if job.entry else b""
    for number in patched.failed:
        hunk = job.hunks[number - 1]
        finding = failed_hunk_finding(outcome.patch.name, job.source, number, hunk, data)
        outcome.findings.append(finding)
    for number, fuzz in patched.fuzz.items():
        what = FileProblem("fuzz", job.source, f"hunk #{number} applies with fuzz {fuzz}")
        outcome.report("warning", job.file, what, number)
    for number, offset in patched.offsets.items():
        problem = f"hunk #{number} applies with offset {offset:+}"
        outcome.report("note", job.file, FileProblem("offset", job.source, problem), number)


def _locate(file: FileDiff, patch: Patch, tree: Snapshot) -> tuple[str, str]:
    """Return a diff's source and target paths, chosen as GNU patch does. Raises FileProblem."""
    old, new = (_candidate(name, patch, tree) for name in (file.old, file.new))
    if isinstance(old, FileProblem) and (file.move or not isinstance(new, str)):
        raise old
    # One unusable name is common, as in `diff /usr/src/x.c a/x.c`, and the other one then counts.
    if isinstance(new, FileProblem) and (file.move or not isinstance(old, str) or ".." in new.file):
        raise new
    names = [name for name in (old, new) if isinstance(name, str)]
    if file.move and len(names) == 2:
        source, target = names
    else:
        present = [name for name in names if tree.get(name)]
        nearest = min(names, key=lambda name: _creation_cost(name, tree), default="")
        source = target = min(present, key=name_length, default=nearest)
    entry = tree.get(source) if source else None
    if not source or (entry is None and not file.creates):
        _check_parents(source, tree)
        name = source or file.new or file.old or "/dev/null"
        hint = _strip_level_hint(file, patch, tree)
        code = "wrong-strip" if hint else "file-missing"
        raise FileProblem(code, name, "is not in the tree", hint)
    expects_link = LINK in (file.old_mode, file.new_mode)
    if entry and entry.mode == LINK and not expects_link and not file.move:
        raise FileProblem("unsafe-path", source, "is a symbolic link", _STAY_INSIDE)
    return source, target


def _check_parents(name: str, tree: Snapshot) -> None:
    above = tree.file_above(name)
    entry = tree.get(above) if above else None
    if entry and entry.mode == LINK:
        problem = f"lies behind the symbolic link {above}"
        raise FileProblem("unsafe-path", name, problem, _STAY_INSIDE)
    if entry:
        raise FileProblem("file-exists", name, f"needs a directory where the file {above} is")


def _check_not_directory(name: str, tree: Snapshot) -> None:
    if tree.is_directory(name):
        raise FileProblem("file-exists", name, "is a directory")


def _candidate(written: str | None, patch: Patch, tree: Snapshot) -> str | FileProblem | None:
    """Resolve a diff's file name to a tree path, a FileProblem if unsafe, or None if no path."""
    if not written or not (name := patch.stripped(written)):
        return None
    if problem := why_unsafe(name):
        return FileProblem("unsafe-path", name, problem, _STAY_INSIDE)
    name = _follow_inner_links(posixpath.normpath(name), tree)
    # -p1 makes `/etc/x` relative, but no one meant a new directory `etc`.
    if written.startswith("/") and patch.strip == 1 and not tree.get(name):
        return FileProblem("unsafe-path", written, "is an absolute path", _STAY_INSIDE)
    return None if name == "." else name


def _follow_inner_links(name: str, tree: Snapshot) -> str:
    """Resolve the symbolic links among a path's parents, as long as they stay in the tree."""
    for _ in range(_MAX_LINKS):
        above = tree.file_above(name)
        link = tree.get(above) if above else None
        if not above or not link or link.mode != LINK:
            break
        directory = posixpath.join(posixpath.dirname(above), os.fsdecode(link.data))
        followed = posixpath.normpath(directory + name.removeprefix(above))
        if why_unsafe(followed):
            break
        name = followed
    return name


def _creation_cost(name: str, tree: Snapshot) -> tuple[int, ...]:
    """Return the sort key for a new file's name: the fewest new directories, then the shortest."""
    missing = sum(not (tree.directory / parent).is_dir() for parent in parents_of(name))
    return missing, *name_length(name)


def _strip_level_hint(file: FileDiff, patch: Patch, tree: Snapshot) -> str:
    for level in range(8):
        for written in (file.old, file.new):
            name = _candidate(written, replace(patch, options=(f"-p{level}",)), tree)
            if level != patch.strip and isinstance(name, str) and tree.get(name):
                return f"With -p{level} it would be {name}: add that option after the patch's name."
    return ""
