"""Telling the user where a refresh has stopped."""

import re
from collections.abc import Sequence

from hipship.patches.author.history import read_files
from hipship.patches.author.workspace import Progress, Workspace
from hipship.patches.check import Report
from hipship.patches.findings import PatchFinding
from hipship.patches.snapshot import Entry, Snapshot

_MARKER = re.compile(rb"(?:<{7}|>{7})(?: .*)?\r?")


def _marker_lines(entry: Entry | None) -> list[int]:
    lines = enumerate(entry.data.split(b"\n") if entry else (), start=1)
    return [number for number, line in lines if _MARKER.fullmatch(line)]


def marked_files(work: Workspace, progress: Progress) -> list[str]:
    """Those with more conflict markers than upstream's own."""
    names = list(progress.conflicts or ())
    before, tree = read_files(work.git, progress.head, names), Snapshot(work.folder)
    return [
        name
        for name in names
        if len(_marker_lines(tree.get(name))) > len(_marker_lines(before.get(name)))
    ]


def stop_report(work: Workspace, progress: Progress, files: Sequence[str]) -> Report:
    patch, *later = progress.pending
    report = Report({**progress.statuses, patch: "conflict", **dict.fromkeys(later, "pending")})
    for name in files:
        file, why = str(work.folder / name), (progress.conflicts or {})[name]
        line = min(_marker_lines(Snapshot(work.folder).get(name)), default=None)
        message = f"{patch}: conflict in {file}" + (f":{line}" if line else why and f": {why}")
        report.findings.append(
            PatchFinding("conflict", "error", message, work.how_to_go_on, patch, None, file, line)
        )
    return report
