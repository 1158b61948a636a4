"""Puts together a record that goes on over several lines."""

import re
from typing import NamedTuple

from gemm_core.logs import formats
from gemm_core.logs.records import Format, Item, Record, Unreadable, cleaned

_MAX_LINES = 200
_MAX_GAP = 4  # lines of other output between two lines of a record
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")
# Text before a marker that belongs to the record, and is not a launcher's prefix.
_OWN_START = re.compile(rb"[`*]{0,3}(?:\[0000-00-00 00:00:00\]\[\w+\]\[0+\]|- |[\w.~/-]*/)?$")


class _Joined(NamedTuple):
    items: tuple[Item, ...]
    end: int


def _launcher_prefix(chunk: bytes, line_start: int, start: int) -> bytes:
    """Return what a launcher such as torchrun put before the record, with its digits zeroed."""
    if start - line_start > 200:
        return b""
    prefix = chunk[line_start:start].translate(_DIGITS_ALIKE)
    own = _OWN_START.search(prefix) if prefix else None
    return prefix[: own.start()] if own else prefix


def _is_unreadable(items: tuple[Item, ...]) -> bool:
    return any(isinstance(item, Unreadable) for item in items)


def _join_wrapped(chunk: bytes, start: int, part: formats.Part, is_last: bool) -> _Joined | None:
    """Read the record at `start` with its continuation lines. None means: pass more text."""
    kind: Format = part.format
    end = position = start + part.end - part.start
    line_start = chunk.rfind(b"\n", 0, start) + 1
    prefix = _launcher_prefix(chunk, line_start, start)
    first = formats.record_of(chunk[start:end])
    text, widths, gap = first.text, [end - line_start], 0
    spare: tuple[str, int] | None = None
    has_ended = False
    while gap <= _MAX_GAP and len(widths) < _MAX_LINES and not has_ended:
        if position - start > formats.MAX_RECORD_BYTES:
            break
        if position + 1 >= len(chunk):
            if not is_last:
                return None
            break
        begin = position + 1
        if (position := chunk.find(b"\n", begin)) < 0:
            position = len(chunk)
        if marker := formats.MARKER.search(chunk, begin, position):
            position = marker.start()
        data = chunk[begin:position]
        if prefix and data[: len(prefix)].translate(_DIGITS_ALIKE) == prefix:
            data = data[len(prefix) :]
        line = cleaned(formats.decoded(data)).lstrip("> ")
        is_word = bool(line) and " " not in line and not marker
        # Lines of equal width were wrapped by a terminal, so the next line is the rest.
        is_rest = is_word and not gap and len(widths) > 1 and widths[-1] == widths[-2] >= 40
        if more := line if is_rest else kind.continuation(text, line):
            text, end, gap, spare = text + more, position, 0, None
            widths.append(position - begin)
            has_ended = bool(kind.end.search(text[-len(more) - 200 :].replace(" ", "")))
            has_ended &= not data.rstrip().endswith(b" \\")
        elif formats.START.search(data):
            break
        else:
            if not gap and is_word:
                spare = line, position
            gap += 1
        if marker:
            break
    record = Record(first.raw, text, is_cut=end == len(chunk) and not has_ended)
    is_unchanged = len(widths) == 1 and not record.is_cut
    items = part.items if is_unchanged else formats.read_record(kind, record)
    if spare and _is_unreadable(items):
        longer = formats.read_record(kind, Record(first.raw, text + spare[0]))
        if not _is_unreadable(longer):
            return _Joined(longer, spare[1])
    return _Joined(items, end)
