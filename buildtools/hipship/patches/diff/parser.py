"""Splitting a patch into its header and its files."""

import re

from hipship.patches.diff.hunks import CONTEXT, UNIFIED, Cursor, read_context, read_unified
from hipship.patches.diff.model import BinaryDiff, CorruptDiffError, Diff, FileDiff
from hipship.patches.diff.names import read_label, split_git_names, unquote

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


def parse_diff(contents: bytes) -> Diff:
    """Raises CorruptDiffError."""
    cursor = Cursor(contents.removesuffix(b"\n").split(b"\n") if contents else [])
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


def _stray_line(cursor: Cursor) -> list[int]:
    ahead = 0
    while cursor.peek(ahead).startswith(b" "):
        ahead += 1
    return [cursor.number + ahead] if _STRAY.match(cursor.peek(ahead)) else []


def _refuse_fragment(cursor: Cursor, *, is_header: bool) -> None:
    """Skipping either would apply a part of the patch, and report success."""
    if not is_header and UNIFIED.match(cursor.peek()):
        raise CorruptDiffError(
            cursor.number, "this hunk belongs to no file: the one above is longer than it states"
        )
    if not is_header and cursor.peek().startswith(b"@@ "):
        raise CorruptDiffError(cursor.number, "this hunk has no line numbers")
    if cursor.peek().startswith(b"--- ") and cursor.peek(1).startswith(b"+++ "):
        raise CorruptDiffError(cursor.number + 2, "a hunk should start here, with `@@ -`")


def _read_plain(cursor: Cursor, file: FileDiff | None = None) -> FileDiff | None:
    marks, third = (cursor.peek()[:4], cursor.peek(1)[:4]), cursor.peek(2)
    is_unified = marks == (b"--- ", b"+++ ") and UNIFIED.match(third)
    if not is_unified and not (marks == (b"*** ", b"--- ") and third.startswith(CONTEXT)):
        return _read_without_data(cursor, file)
    cursor.strips_cr = cursor.lines[cursor.position + 1].endswith(b"\r")
    file = file or FileDiff(cursor.number, "unified" if is_unified else "context")
    file.old, is_new = read_label(cursor.peek())
    file.new, is_gone = read_label(cursor.peek(1))
    cursor.position += 2
    while UNIFIED.match(cursor.peek()) if is_unified else cursor.peek().startswith(CONTEXT):
        file.hunks.append(read_unified(cursor) if is_unified else read_context(cursor))
    first = file.hunks[0]
    # In git's dialect only a mode line or /dev/null creates: `-0,0` also inserts at the top.
    is_new |= file.creates or (file.dialect != "git" and first.old_start == 0)
    file.creates = is_new and not first.old
    file.deletes = (is_gone or file.deletes) and not first.new
    return file


def _read_without_data(cursor: Cursor, file: FileDiff | None) -> FileDiff | None:
    names = _NO_DATA.match(cursor.peek()[:8192])
    if not names:
        return None
    old, new = (None if name == b"/dev/null" else unquote(name) for name in names.groups())
    file = file or FileDiff(cursor.number, "unified", old, new)
    file.lacks_data = True
    cursor.position += 1
    return file


def _read_git(cursor: Cursor) -> FileDiff | None:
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
            file.move, source = "rename" if move == b"rename" else "copy", unquote(name)
        hashes = index or hashes
        cursor.position += 1
    file.old, file.new = split_git_names(pair, source)
    if cursor.peek() == b"GIT binary patch":
        file.binary = BinaryDiff(hashes, _read_binary(cursor))
    else:
        _read_plain(cursor, file)
    says_something = file.hunks or file.binary or file.lacks_data or file.changes_mode
    if says_something or file.move or file.creates or file.deletes:
        return file
    if hashes and all(len(line) < 12 for line in cursor.lines[cursor.position :][:3]):
        raise CorruptDiffError(file.patch_line, "the changes to this file are missing")
    return None


def _read_binary(cursor: Cursor) -> bytes:
    cursor.position += 1
    payload = []
    while cursor.peek().startswith((b"literal ", b"delta ")):
        while _BINARY_LINE.match(cursor.peek()):
            payload.append(cursor.peek() + b"\n")
            cursor.position += 1
        payload.append(b"\n")
        cursor.position += not cursor.peek()
    return b"".join(payload)
