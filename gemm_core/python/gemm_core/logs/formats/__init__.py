"""The list of log formats, and the parsing of one line, which may hold several records."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gemm_core.logs.formats import (
    bench_commands,
    cublas,
    errors,
    lt_trace,
    own_log,
    profiles,
    rocblas,
    tunableop,
)
from gemm_core.logs.records import Format, Item, Record, Unreadable, UnreadableError, cleaned

MAX_RECORD_BYTES = 64 << 10

_FORMATS = (
    lt_trace.FORMAT,
    rocblas.FORMAT,
    bench_commands.HIPBLASLT,
    bench_commands.ROCBLAS,
    bench_commands.WITHOUT_START,
    profiles.FORMAT,
    cublas.FORMAT,
    tunableop.FORMAT,
    own_log.REPLAY,
    own_log.TRACE_WITHOUT_START,
    errors.LIBRARY,
    errors.PROGRAM,
    errors.DROPPED_LINES,
)


def _any_of(patterns: Iterable[str]) -> str:
    return "|".join(filter(None, patterns))


_STARTS = [(re.compile(_any_of([kind.marker, kind.fragment]).encode()), kind) for kind in _FORMATS]
MARKER = re.compile(_any_of(kind.marker for kind in _FORMATS).encode())
START = re.compile(b"|".join(start.pattern for start, _ in _STARTS))
PIECE = re.compile(rb"(?:%s)[^\n]*(?:\ni![^\n]*)*" % START.pattern)
"""A piece is a line from its first record on, plus the rest of a cuBLAS block that it begins."""


def _for_pieces(pattern: re.Pattern[bytes]) -> re.Pattern[bytes]:
    """Remove a pattern's lookbehinds, so that it matches a line whose prefix has been cut off."""
    return re.compile(re.sub(rb"\(\?<=[^()]*\)", b"", pattern.pattern))


_HEADS = [(_for_pieces(start), kind) for start, kind in _STARTS]
_MARKER_HEAD = _for_pieces(MARKER)


class Part(NamedTuple):
    """One parsed log record, and its offsets in a line that may hold several."""

    start: int
    end: int
    format: Format
    items: tuple[Item, ...]
    is_open: bool
    """Whether it may continue on the next line."""
    is_fragment: bool


def decoded(data: bytes) -> str:
    return data[:MAX_RECORD_BYTES].decode(errors="replace")


def read_record(kind: Format, record: Record) -> tuple[Item, ...]:
    try:
        return tuple(kind.read(record))
    except UnreadableError as error:
        return (Unreadable(str(error), record.raw[:100].partition("\n")[0].strip()),)


def record_of(data: bytes) -> Record:
    raw = decoded(data)
    return Record(raw, "".join(map(cleaned, raw.split("\n"))))


def parts_of(piece: bytes) -> list[Part]:
    """Split a log line, already cut to start at its first record, into parsed records."""
    starts = [0, *(marker.start() for marker in MARKER.finditer(piece) if marker.start())]
    parts: list[Part] = []
    for start, end in zip(starts, [*starts[1:], len(piece)], strict=True):
        kind = next(kind for head, kind in _HEADS if head.match(piece, start))
        follows_signature = parts and parts[-1].format is tunableop.FORMAT
        if follows_signature and kind is profiles.FORMAT and b"call_count" not in piece[start:end]:
            continue  # TunableOp may repeat its signature in hipBLASLt's format
        record = record_of(piece[start:end])
        has_ended = kind.end.search(record.without_spaces) and not record.raw.rstrip().endswith(
            " \\"
        )
        is_open = end == len(piece) and not has_ended
        items = () if kind.reads_line else read_record(kind, record)
        parts.append(Part(start, end, kind, items, is_open, not _MARKER_HEAD.match(piece, start)))
    return parts
