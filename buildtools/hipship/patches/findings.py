"""The reports of `hipship patch`, and the side-by-side view of a failed hunk and its file."""

import difflib
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from hipship.patches.diff import Hunk
from hipship.util.files import decode_text
from hipship.util.findings import Finding

REFRESH_REMEDY = "`hipship patch refresh` merges the series onto this source."
_COLUMN_WIDTH = 56
_MAX_ROWS = 14
_MAX_ALIGNED_LINES = 1000


@dataclass(frozen=True)
class PatchFinding(Finding):
    """A finding with its location, in a patch and in the source tree."""

    patch: str | None = None
    patch_line: int | None = None
    file: str | None = None
    line: int | None = None
    suggestion: str | None = None
    hunk: int | None = None
    expected: tuple[str, ...] = ()
    found: tuple[str, ...] = ()

    def details(self) -> list[str]:
        return _side_by_side(self)

    def shows_remedy(self) -> bool:
        return self.code != "offset"


@dataclass(frozen=True)
class PatchReport:
    """The result of a patch command: each patch's status, such as "applied", and findings."""

    # By patch name, in the order of the series.
    statuses: dict[str, str] = field(default_factory=dict)
    findings: list[PatchFinding] = field(default_factory=list)

    def with_findings(self, findings: Iterable[PatchFinding]) -> "PatchReport":
        return PatchReport(self.statuses, [*self.findings, *findings])


def failed_hunk_finding(
    patch: str, file: str, number: int, hunk: Hunk, data: bytes
) -> PatchFinding:
    """Return the error for a hunk that does not apply, with the lines where it fits best."""
    lines = io.BytesIO(data).readlines()
    expected = hunk.old
    start = _likeliest_start(expected, lines, hunk.old_start - 1)
    found = lines[start : start + len(expected)]
    why = ""
    if hunk.new and b"\n" + b"".join(hunk.new) in b"\n" + data:
        why = ": its change is in the file already"
    elif found == expected:
        why = ": its lines are there, but its context puts it at an end of the file, or elsewhere"
    elif [line.rstrip(b"\r\n") for line in found] == [line.rstrip(b"\r\n") for line in expected]:
        why = ": the line endings differ"
    elif [line.split() for line in found] == [line.split() for line in expected]:
        why = ": only white space differs"
    return PatchFinding(
        "hunk-failed",
        "error",
        f"{patch}: {file}: hunk #{number} does not apply at line {start + 1}{why}",
        REFRESH_REMEDY,
        patch=patch,
        patch_line=hunk.patch_line,
        file=file,
        line=start + 1,
        hunk=number,
        expected=tuple(map(_as_text, expected)),
        found=tuple(map(_as_text, found)),
    )


def _as_text(line: bytes) -> str:
    return decode_text(line.rstrip(b"\r\n")) + ("\r" if line.endswith(b"\r\n") else "")


def _likeliest_start(expected: Sequence[bytes], lines: Sequence[bytes], stated: int) -> int:
    """Return the index in `lines` where a failed hunk matches best. Rare lines weigh more."""
    places = defaultdict(list)
    for index, line in enumerate(lines):
        places[line.strip()].append(index)
    votes: dict[int, float] = defaultdict(float)
    for index, line in enumerate(expected):
        matches = places[line.strip()]
        for place in matches if len(matches) < 1000 else ():
            votes[place - index] += 1 + 1 / len(matches)
    nearest = min(stated, len(lines) - len(expected))
    best = max(votes, key=lambda start: (votes[start], -abs(start - stated)), default=nearest)
    return max(0, best)


def _side_by_side(finding: PatchFinding) -> list[str]:
    """Format a failed hunk's lines beside the file's, with `!` on the rows that differ."""
    pairs = _aligned(finding.expected, finding.found)
    if not pairs:
        return []
    first = next((index for index, (left, right) in enumerate(pairs) if left != right), 0)
    top = max(0, first - 3) if len(pairs) > _MAX_ROWS else 0
    number = (finding.line or 1) + sum(right is not None for _, right in pairs[:top])
    rows = [("", "expected", "|", "found")]
    for left, right in pairs[top : top + _MAX_ROWS]:
        expected, found = _for_display(left or "", right or "")
        mark = "|" if left == right else "!"
        rows.append(("" if right is None else str(number), expected, mark, found))
        number += right is not None
    width = max(len(row[1]) for row in rows)
    text = [f"{at:>6}  {left:{width}} {mark} {right}".rstrip() for at, left, mark, right in rows]
    if (rest := len(pairs) - top - _MAX_ROWS) > 0:
        text.append(f"{'':8}({rest} more lines)")
    return text


def _aligned(left: Sequence[str], right: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Align two texts for side-by-side display. None fills the gap opposite an extra line."""
    if len(left) > _MAX_ALIGNED_LINES:
        return list(zip_longest(left, right))
    blocks = difflib.SequenceMatcher(None, left, right).get_opcodes()
    return [pair for _, a, b, c, d in blocks for pair in zip_longest(left[a:b], right[c:d])]


def _for_display(left: str, right: str) -> tuple[str, str]:
    """Fit two lines to their columns, and show white space if that is all that differs."""
    if left != right and left.split() == right.split():
        marks = str.maketrans({" ": "·", "\t": "→", "\r": "␍"})
        left, right = left.translate(marks), right.translate(marks)
    left, right = (side.removesuffix("\r").expandtabs(4) for side in (left, right))
    # A long line is cut so that its first difference shows.
    differs = next((i for i, (a, b) in enumerate(zip_longest(left, right)) if a != b), 0)
    skip = differs - _COLUMN_WIDTH // 2 if differs > _COLUMN_WIDTH - 8 else 0
    return _truncated(left, skip), _truncated(right, skip)


def _truncated(text: str, skip: int) -> str:
    text = "…" + text[skip:] if skip else text
    return text if len(text) <= _COLUMN_WIDTH else text[: _COLUMN_WIDTH - 1] + "…"
