"""Parses unified, context and git diffs. GNU patch applies them, and git writes them."""

import codecs
import os
import re
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

_OPPOSITE = {" ": " ", "-": "+", "+": "-"}
_QUOTED = rb'"(?:[^"\\]|\\[0-7]{3}|\\[abfnrtv"\\])*"'
_DATE = re.compile(rb" +(\d{4}-\d\d-\d\d \d|(Mon|Tue|Wed|Thu|Fri|Sat|Sun) \w{3} ).*")
_EPOCH = re.compile(rb"1970-01-01|1969-12-31|Jan +0?1 .* 1970|Dec 31 .* 1969")
_UNIFIED = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @")
_CONTEXT = b"*" * 15
_OLD_RANGE = re.compile(rb"\*\*\* (\d{1,9})(?:,(\d{1,9}))? \*{4}")
_NEW_RANGE = re.compile(rb"--- (\d{1,9})(?:,(\d{1,9}))? -{4}")
# Like GNU patch, assume that an editor may have trimmed this many empty lines off the end.
_MAX_TRIMMED = 3
_GIT_FIELD = re.compile(
    rb"(?:(old|new|deleted file|new file) mode ([0-7]{6})"
    rb"|(rename|copy) (from|to) (.+)"
    rb"|index ([0-9a-f]+\.\.[0-9a-f]+)(?: ([0-7]{6}))?"
    rb"|(?:dis)?similarity index .*)\s*$"
)
_NO_DATA = re.compile(rb"Binary files (.+) and (.+) differ$")
_BINARY_LINE = re.compile(rb"(literal|delta) \d+$|[A-Za-z][!-~]{5,}$")
# What diff, quilt and version control systems print above a file.
_PREAMBLE = re.compile(rb"diff -|Index: |index [0-9a-f]+\.\.|={20}|RCS file: |retrieving revision ")
_STRAY = re.compile(rb"(?!--+\s*$|--- |\+\+\+ )[-+]")


class CorruptDiffError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class HunkLine(NamedTuple):
    tag: str
    # With its line ending, unless the file ends without one.
    text: bytes
    patch_line: int


@dataclass(frozen=True)
class Hunk:
    """One hunk, in unified form. `patch_line` is its line number in the patch file."""

    old_start: int
    new_start: int
    lines: list[HunkLine]
    patch_line: int

    @property
    def old(self) -> list[bytes]:
        return [line.text for line in self.lines if line.tag != "+"]

    @property
    def new(self) -> list[bytes]:
        return [line.text for line in self.lines if line.tag != "-"]

    def reversed(self) -> "Hunk":
        lines = [line._replace(tag=_OPPOSITE[line.tag]) for line in self.lines]
        return Hunk(self.new_start, self.old_start, lines, self.patch_line)

    def with_crlf(self) -> "Hunk":
        lines = [line._replace(text=line.text.replace(b"\n", b"\r\n")) for line in self.lines]
        return replace(self, lines=lines)

    def unified(self) -> bytes:
        ranges = f"@@ -{self.old_start},{len(self.old)} +{self.new_start},{len(self.new)} @@\n"
        return ranges.encode() + b"".join(
            tag.encode() + text + (b"" if text.endswith(b"\n") else b"\n\\ No newline\n")
            for tag, text, _ in self.lines
        )


@dataclass(frozen=True)
class BinaryDiff:
    """A `GIT binary patch`, with the hashes of both sides."""

    hashes: bytes
    payload: bytes
    backwards: bool = False


@dataclass
class FileDiff:
    """The part of a patch that changes one file, from a unified, context or git diff."""

    patch_line: int
    dialect: Literal["unified", "context", "git"]
    # As written, before -p. None stands for /dev/null.
    old: str | None = None
    new: str | None = None
    creates: bool = False
    deletes: bool = False
    move: Literal["rename", "copy"] | None = None
    old_mode: int | None = None
    new_mode: int | None = None
    hunks: list[Hunk] = field(default_factory=list)
    binary: BinaryDiff | None = None
    # The diff only says "Binary files differ".
    lacks_data: bool = False
    # The number of its mail. A patch file can hold several, each building on the one before.
    mail: int = 0

    @property
    def changes_mode(self) -> bool:
        return None not in (self.old_mode, self.new_mode) and self.old_mode != self.new_mode

    @property
    def needs_git_dialect(self) -> bool:
        """Whether only a git diff can express this change."""
        is_unusual = (self.creates or self.new_mode == 0o120000) and self.new_mode != 0o100644
        is_link = self.old_mode == 0o120000
        return bool(not self.hunks or self.move or self.changes_mode or is_unusual or is_link)

    def reversed(self) -> "FileDiff":
        return replace(
            self,
            old=self.new,
            new=self.old,
            creates=self.deletes,
            deletes=self.creates,
            # A copy is undone by renaming it onto the identical original.
            move="rename" if self.move else None,
            old_mode=self.new_mode,
            new_mode=self.old_mode,
            hunks=[hunk.reversed() for hunk in self.hunks],
            binary=self.binary and replace(self.binary, backwards=not self.binary.backwards),
        )


@dataclass(frozen=True)
class Diff:
    header: bytes
    files: list[FileDiff]
    # The headers of further mails, and remarks between files.
    remarks: bytes
    footer: bytes
    # Lines that look like part of a hunk, and lie past the length that it declares.
    stray_lines: list[int]


def parse_diff(contents: bytes) -> Diff:
    """Split a patch into its header, its file diffs and other text. Raises CorruptDiffError."""
    cursor = _Cursor(contents.removesuffix(b"\n").split(b"\n") if contents else [])
    files: list[FileDiff] = []
    texts: list[list[bytes]] = [[]]
    stray, mail = [], 0
    while not cursor.at_end:
        start = cursor.position
        cursor.strips_cr = cursor.lines[start].endswith(b"\r")
        if file := _read_git(cursor) or _read_plain(cursor):
            while texts[-1] and _PREAMBLE.match(texts[-1][-1]):
                texts[-1].pop()
            file.mail = mail
            files.append(file)
            texts.append([])
            stray += _stray_line(cursor)
            continue
        cursor.position = start
        _refuse_fragment(cursor, is_header=not files)
        mail += cursor.peek().startswith(b"Subject:")
        texts[-1].append(cursor.lines[start] + b"\n")
        cursor.position += 1
    header, *others = map(b"".join, texts)
    return Diff(header, files, b"".join(others[:-1]), b"".join(others[-1:]), stray)


@dataclass
class _Cursor:
    """The lines of a patch file, and the parser's position in them."""

    lines: list[bytes]
    position: int = 0
    # Set if the diff's own header lines end in CRLF, which means that an editor added every CR.
    strips_cr: bool = False

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.lines)

    @property
    def number(self) -> int:
        return self.position + 1

    def peek(self, ahead: int = 0) -> bytes:
        """Return the current line, or one `ahead` of it, without its CR and without moving."""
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


def _read_git(cursor: _Cursor) -> FileDiff | None:
    """Parse the `diff --git` section at the cursor. None if there is none, or it is a no-op."""
    if not cursor.peek().startswith(b"diff --git "):
        return None
    file, pair = FileDiff(cursor.number, "git"), cursor.peek()[11:].rstrip()
    source, hashes = None, b""
    cursor.position += 1
    while field := _GIT_FIELD.match(cursor.peek()):
        side, mode, move, direction, name, index, same_mode = field.groups()
        if side in (b"old", b"deleted file") or same_mode:
            file.old_mode = int(mode or same_mode, 8)
        if side in (b"new", b"new file") or same_mode:
            file.new_mode = int(mode or same_mode, 8)
        file.creates |= side == b"new file"
        file.deletes |= side == b"deleted file"
        if direction == b"from":
            file.move, source = "rename" if move == b"rename" else "copy", _unquote(name)
        hashes = index or hashes
        cursor.position += 1
    file.old, file.new = _split_git_names(pair, source)
    if cursor.peek() == b"GIT binary patch":
        file.binary = BinaryDiff(hashes, _read_binary(cursor))
    else:
        _read_plain(cursor, file)
    has_changes = file.hunks or file.binary or file.lacks_data or file.changes_mode
    if has_changes or file.move or file.creates or file.deletes:
        return file
    if hashes and all(len(line) < 12 for line in cursor.lines[cursor.position :][:3]):
        raise CorruptDiffError(file.patch_line, "the changes to this file are missing")
    return None


def _read_binary(cursor: _Cursor) -> bytes:
    cursor.position += 1
    payload = []
    while cursor.peek().startswith((b"literal ", b"delta ")):
        while _BINARY_LINE.match(cursor.peek()):
            payload.append(cursor.peek() + b"\n")
            cursor.position += 1
        payload.append(b"\n")
        cursor.position += not cursor.peek()
    return b"".join(payload)


def _read_plain(cursor: _Cursor, file: FileDiff | None = None) -> FileDiff | None:
    """Parse a unified or context diff at the cursor, or return None. Fills `file` if given."""
    marks, third = (cursor.peek()[:4], cursor.peek(1)[:4]), cursor.peek(2)
    is_unified = marks == (b"--- ", b"+++ ") and _UNIFIED.match(third)
    if not is_unified and not (marks == (b"*** ", b"--- ") and third.startswith(_CONTEXT)):
        return _read_without_data(cursor, file)
    cursor.strips_cr = cursor.lines[cursor.position + 1].endswith(b"\r")
    file = file or FileDiff(cursor.number, "unified" if is_unified else "context")
    file.old, is_new = _read_label(cursor.peek())
    file.new, is_gone = _read_label(cursor.peek(1))
    cursor.position += 2
    while is_unified and _UNIFIED.match(cursor.peek()):
        file.hunks.append(_read_unified(cursor))
    while not is_unified and cursor.peek().startswith(_CONTEXT):
        file.hunks.append(_read_context(cursor))
    first = file.hunks[0]
    # In git's dialect only a mode line or /dev/null creates: `-0,0` also inserts at the top.
    is_new |= file.creates or (file.dialect != "git" and first.old_start == 0)
    file.creates = is_new and not first.old
    file.deletes = (is_gone or file.deletes) and not first.new
    return file


def _read_without_data(cursor: _Cursor, file: FileDiff | None) -> FileDiff | None:
    names = _NO_DATA.match(cursor.peek()[:8192])
    if not names:
        return None
    old, new = (None if name == b"/dev/null" else _unquote(name) for name in names.groups())
    file = file or FileDiff(cursor.number, "unified", old, new)
    file.lacks_data = True
    cursor.position += 1
    return file


def _stray_line(cursor: _Cursor) -> list[int]:
    """Return the line number of a +/- line left over after a file's last hunk, as a list."""
    ahead = 0
    while cursor.peek(ahead).startswith(b" "):
        ahead += 1
    return [cursor.number + ahead] if _STRAY.match(cursor.peek(ahead)) else []


def _refuse_fragment(cursor: _Cursor, *, is_header: bool) -> None:
    """Raise at a hunk with no file header, or the reverse: skipping it would half-apply."""
    if not is_header and _UNIFIED.match(cursor.peek()):
        raise CorruptDiffError(
            cursor.number, "this hunk belongs to no file: the one above is longer than it states"
        )
    if not is_header and cursor.peek().startswith(b"@@ "):
        raise CorruptDiffError(cursor.number, "this hunk has no line numbers")
    if cursor.peek().startswith(b"--- ") and cursor.peek(1).startswith(b"+++ "):
        raise CorruptDiffError(cursor.number + 2, "a hunk should start here, with `@@ -`")


def _read_unified(cursor: _Cursor) -> Hunk:
    start = cursor.number
    ranges = _UNIFIED.match(cursor.take())
    assert ranges
    old_start, old_left, new_start, new_left = (int(number or 1) for number in ranges.groups())
    lines = []
    while old_left or new_left:
        number = cursor.number
        if cursor.at_end:
            if old_left != new_left or old_left > _MAX_TRIMMED:
                raise CorruptDiffError(start, "the file ends in the middle of this hunk")
            lines += [HunkLine(" ", b"\n", number)] * old_left
            break
        text = cursor.take()
        if text in (b"", b"\r") or text.startswith(b"\t"):
            text = b" " + text
        tag = chr(text[0])
        old_left -= tag != "+"
        new_left -= tag != "-"
        if tag not in " +-" or min(old_left, new_left) < 0:
            raise CorruptDiffError(number, f"the hunk of line {start} has the wrong length")
        lines.append(HunkLine(tag, text[1:] + cursor.take_ending(), number))
    return Hunk(old_start, new_start, lines, start)


def _read_context(cursor: _Cursor) -> Hunk:
    """Read a context hunk, and interleave its two halves into a unified one."""
    start = cursor.number
    cursor.take()
    old_start, old = _read_half(cursor, _OLD_RANGE, "-")
    new_start, new = _read_half(cursor, _NEW_RANGE, "+")
    # diff leaves out a half that would hold only context.
    old = old or [line for line in new if line.tag == " "]
    new = new or [line for line in old if line.tag == " "]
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


def _read_half(cursor: _Cursor, heading: re.Pattern[bytes], tag: str) -> tuple[int, list[HunkLine]]:
    """Parse the old or the new half of a context hunk into its start line and its lines."""
    start, span = cursor.number, heading.match(cursor.peek())
    if not span:
        raise CorruptDiffError(start, "a context hunk lacks its range here")
    cursor.take()
    length = int(span[2] or span[1]) - int(span[1]) + 1 if int(span[1]) else 0
    marks = (b"  ", b"! ", tag.encode() + b" ")
    lines: list[HunkLine] = []
    # Empty lines count as trimmed context only where more of the half follows.
    blanks = next((ahead for ahead in range(length) if cursor.peek(ahead)), 0)
    if not (cursor.peek(blanks) and cursor.peek(blanks).ljust(2).startswith(marks)):
        return int(span[1]), lines
    for _ in range(length):
        number, text = cursor.number, b"" if cursor.at_end else cursor.take()
        if not text.ljust(2).startswith(marks):
            raise CorruptDiffError(number, f"the hunk of line {start} has the wrong length")
        line_tag = tag if text[:1].strip() else " "
        lines.append(HunkLine(line_tag, text[2:] + cursor.take_ending(), number))
    return int(span[1]), lines


def _unquote(written: bytes) -> str:
    if re.fullmatch(_QUOTED, written):
        written = codecs.escape_decode(written[1:-1])[0]
    return os.fsdecode(written)


def _read_label(line: bytes) -> tuple[str | None, bool]:
    """Return the name on a `---` or `+++` line, and whether the line means "no such file"."""
    label = line[4:].lstrip()
    quoted = re.match(_QUOTED, label)
    written = quoted[0] if quoted else _DATE.sub(b"", label.partition(b"\t")[0]).rstrip()
    if written == b"/dev/null":
        return None, True
    return _unquote(written), bool(_EPOCH.search(label, len(written)))


def _split_git_names(pair: bytes, source: str | None) -> tuple[str, str]:
    """Split the two names after `diff --git`, despite spaces. `source` is a rename's old name."""
    spaces = [space.start() for space in re.finditer(b" ", pair[:8192])]
    splits = [(_unquote(pair[:space]), _unquote(pair[space + 1 :])) for space in spaces]
    for old, new in splits:
        is_same = old == new or old.partition("/")[2] == new.partition("/")[2] != ""
        if f"/{old}".endswith(f"/{source}") if source else is_same:
            return old, new
    return splits[len(splits) // 2] if splits else (_unquote(pair), _unquote(pair))
