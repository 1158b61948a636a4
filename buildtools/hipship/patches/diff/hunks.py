"""Unified and context hunks."""

import re
from dataclasses import dataclass

from hipship.patches.diff.model import CorruptDiffError, Hunk, Line

UNIFIED = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @")
CONTEXT = b"*" * 15
_OLD_RANGE = re.compile(rb"\*\*\* (\d{1,9})(?:,(\d{1,9}))? \*{4}")
_NEW_RANGE = re.compile(rb"--- (\d{1,9})(?:,(\d{1,9}))? -{4}")
# As patch does, we take it that an editor trimmed up to this many empty lines off the end.
_TRIMMED = 3


@dataclass
class Cursor:
    lines: list[bytes]
    position: int = 0
    # Set for a file whose own header has CRLF: then an editor added every one.
    strips_cr: bool = False

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.lines)

    @property
    def number(self) -> int:
        return self.position + 1

    def peek(self, ahead: int = 0) -> bytes:
        """A line of syntax, not of a file's contents."""
        index = self.position + ahead
        return self.lines[index].rstrip(b"\r") if index < len(self.lines) else b""

    def take(self) -> bytes:
        line = self.lines[self.position]
        self.position += 1
        return line.removesuffix(b"\r") if self.strips_cr else line

    def take_ending(self) -> bytes:
        if self.peek().startswith(b"\\"):
            self.position += 1
            return b""
        return b"\n"


def read_unified(cursor: Cursor) -> Hunk:
    start = cursor.number
    ranges = UNIFIED.match(cursor.take())
    assert ranges
    old_start, old_left, new_start, new_left = (int(number or 1) for number in ranges.groups())
    lines = []
    while old_left or new_left:
        number = cursor.number
        if cursor.at_end:
            if old_left != new_left or old_left > _TRIMMED:
                raise CorruptDiffError(start, "the file ends in the middle of this hunk")
            lines += [Line(" ", b"\n", number)] * old_left
            break
        text = cursor.take()
        if text in (b"", b"\r") or text.startswith(b"\t"):
            text = b" " + text
        tag = chr(text[0])
        old_left -= tag != "+"
        new_left -= tag != "-"
        if tag not in " +-" or min(old_left, new_left) < 0:
            raise CorruptDiffError(number, f"the hunk of line {start} has not the length it states")
        lines.append(Line(tag, text[1:] + cursor.take_ending(), number))
    return Hunk(old_start, new_start, lines, start)


def read_context(cursor: Cursor) -> Hunk:
    start = cursor.number
    cursor.take()
    old_start, old = _read_half(cursor, _OLD_RANGE, "-")
    new_start, new = _read_half(cursor, _NEW_RANGE, "+")
    # A half that would hold only context is left out.
    old, new = (
        own or [line for line in other if line.tag == " "]
        for own, other in ((old, new), (new, old))
    )
    lines = []
    new.reverse()
    for line in old:
        if line.tag == " ":
            while new and new[-1].tag == "+":
                lines.append(new.pop())
            if not new:
                raise CorruptDiffError(start, "the two halves of this hunk disagree")
            new.pop()
        lines.append(line)
    return Hunk(old_start, new_start, lines + new[::-1], start)


def _read_half(cursor: Cursor, heading: re.Pattern[bytes], tag: str) -> tuple[int, list[Line]]:
    start, span = cursor.number, heading.match(cursor.peek())
    if not span:
        raise CorruptDiffError(start, "a context hunk lacks its range here")
    cursor.take()
    length = int(span[2] or span[1]) - int(span[1]) + 1 if int(span[1]) else 0
    marks = (b"  ", b"! ", tag.encode() + b" ")
    lines: list[Line] = []
    # Empty lines count as trimmed context only where more of the half follows.
    blanks = next((ahead for ahead in range(length) if cursor.peek(ahead)), 0)
    if not (cursor.peek(blanks) and cursor.peek(blanks).ljust(2).startswith(marks)):
        return int(span[1]), lines
    for _ in range(length):
        number, text = cursor.number, b"" if cursor.at_end else cursor.take()
        if not text.ljust(2).startswith(marks):
            raise CorruptDiffError(number, f"the hunk of line {start} has not the length it states")
        lines.append(
            Line(tag if text[:1].strip() else " ", text[2:] + cursor.take_ending(), number)
        )
    return int(span[1]), lines
