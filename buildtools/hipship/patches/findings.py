"""Findings about patches, and the comparison of a failed hunk with its file."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hipship.patches.diff import Hunk
from hipship.util.files import decode_text
from hipship.util.findings import Finding

# A finding that has a place, in a patch and in the tree.


@dataclass(frozen=True)
class PatchFinding(Finding):
    patch: str | None = None
    patch_line: int | None = None
    file: str | None = None
    line: int | None = None
    suggestion: str | None = None
    hunk: int | None = None
    expected: tuple[str, ...] = ()
    found: tuple[str, ...] = ()


def has_error(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def listed(names: Iterable[str], most: int = 3) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


# What a hunk expected, beside what the file has there.

REFRESH = "`hipship patch refresh` merges the series onto this source."
_COLUMN = 56
_ROWS = 14
_MOST_ALIGNED = 1000


def describe(patch: str, file: str, number: int, hunk: Hunk, data: bytes) -> PatchFinding:
    *whole, last = data.split(b"\n")
    lines = [line + b"\n" for line in whole] + ([last] if last else [])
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
        REFRESH,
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
    """Each line that is in both votes for a place; a rare line counts more."""
    places = defaultdict(list)
    for index, line in enumerate(lines):
        places[line.strip()].append(index)
    votes: dict[int, float] = defaultdict(float)
    for index, line in enumerate(expected):
        matches = places[line.strip()]
        for place in matches if len(matches) < 1000 else ():
            votes[place - index] += 1 + 1 / len(matches)
    nearest = min(stated, len(lines) - len(expected))
    return max(
        0, max(votes, key=lambda start: (votes[start], -abs(start - stated)), default=nearest)
    )


def side_by_side(finding: PatchFinding) -> list[str]:
    """Rows around the first difference, with `!` on those that differ."""
    pairs = _aligned(finding.expected, finding.found)
    if not pairs:
        return []
    first = next((index for index, (left, right) in enumerate(pairs) if left != right), 0)
    top = max(0, first - 3) if len(pairs) > _ROWS else 0
    number = (finding.line or 1) + sum(right is not None for _, right in pairs[:top])
    rows = [("", "expected", "|", "found")]
    for left, right in pairs[top : top + _ROWS]:
        one, other = _visible(left or "", right or "")
        rows.append(
            ("" if right is None else str(number), one, "|" if left == right else "!", other)
        )
        number += right is not None
    width = max(len(row[1]) for row in rows)
    text = [f"{at:>6}  {left:{width}} {mark} {right}".rstrip() for at, left, mark, right in rows]
    rest = len(pairs) - top - _ROWS
    return text + ([f"{'':8}({rest} more lines)"] if rest > 0 else [])


def _aligned(left: Sequence[str], right: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Equal lines share a row, so that one added line does not make all below it differ."""
    if len(left) > _MOST_ALIGNED:
        return list(zip_longest(left, right))
    blocks = difflib.SequenceMatcher(None, left, right).get_opcodes()
    return [pair for _, a, b, c, d in blocks for pair in zip_longest(left[a:b], right[c:d])]


def _visible(left: str, right: str) -> tuple[str, str]:
    if left != right and left.split() == right.split():
        marks = str.maketrans({" ": "·", "\t": "→", "\r": "␍"})
        left, right = left.translate(marks), right.translate(marks)
    left, right = (side.removesuffix("\r").expandtabs(4) for side in (left, right))
    # A long line is cut so that its first difference shows.
    differs = next((i for i, (a, b) in enumerate(zip_longest(left, right)) if a != b), 0)
    skip = differs - _COLUMN // 2 if differs > _COLUMN - 8 else 0
    return _cut(left, skip), _cut(right, skip)


def _cut(text: str, skip: int) -> str:
    text = "…" + text[skip:] if skip else text
    return text if len(text) <= _COLUMN else text[: _COLUMN - 1] + "…"
