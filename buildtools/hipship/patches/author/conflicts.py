"""Telling the user where a refresh has stopped."""

import re
from collections.abc import Iterator, Sequence

from hipship.patches.author.history import read_files
from hipship.patches.author.workspace import RefreshState, RefreshWorkspace
from hipship.patches.check import PatchReport
from hipship.patches.findings import PatchFinding
from hipship.patches.patch import Patch
from hipship.patches.snapshot import Changes, FileEntry, Snapshot
from hipship.patches.targets import plain_name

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
