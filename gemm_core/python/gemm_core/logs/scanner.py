"""Finds and counts the records in a log file, parsing repeated lines only once.

A trace repeats a few lines that differ only in pointers and in what stands before the record. So
pointers are masked and each line is cut to start at its record. Equal results ("pieces") are parsed
once. Only a chunk with a wrapped record, an error or an unreadable record is walked line by line.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gemm_core._files import DamagedError
from gemm_core._native import mask_pointers
from gemm_core.logs import formats
from gemm_core.logs.counting import Counts
from gemm_core.logs.records import Failure, Format, Item, Record, Unreadable, cleaned

_Items = tuple[Item, ...]

MAX_LINE_BYTES = 1 << 20
_CACHE_BYTES = 64 << 20

# For speed, each pattern runs only on a chunk that contains the bytes before it.
_MASKS = [
    (b"\x1b", re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]"), b""),
    # Escapes from Markdown and from Docker's JSON lines.
    (b"\\", re.compile(rb'\\(?:u001b\[[0-9;]{0,40}m|(?:r\\)?n",.*|(?=[_\[\]"]))'), b""),
    # Quotes from HTML and from editors.
    (b"&", re.compile(rb"&(?:quot|apos|#0?3[49]|#x2[27]);"), b'"'),
    (b"\xe2", re.compile(rb"\xe2\x80[\x98\x99\x9c\x9d]"), b'"'),
    (b"!", re.compile(rb"! Time: 2.{0,100}seconds"), b"! Time"),
]
# uniq pads its counts to 7 columns, and `cat -n` its line numbers to 6.
_UNIQ_COUNT = re.compile(rb"(?m)^(?=[ \d]{6}\d{1,9} ) *(\d+) ")

_MAX_LINES = 200
_MAX_GAP = 4  # lines of other output between two lines of a record
_DIGITS_ALIKE = bytes.maketrans(b"123456789", b"000000000")
# Text before a marker that belongs to the record, and is not a launcher's prefix.
_OWN_START = re.compile(rb"[`*]{0,3}(?:\[0000-00-00 00:00:00\]\[\w+\]\[0+\]|- |[\w.~/-]*/)?$")


@dataclass(slots=True)
class _ParsedPiece:
    """The cached parse of one log line, without any prefix before its first record."""

    parts: list[formats.Part]
    items: _Items
    needs_place: bool
    """Whether it must be read in its place in the file, for its line number or its context."""
    is_open: bool
    count: int = 0
    """Its occurrences that have not been added to the counts yet."""


def _masked(chunk: bytes) -> bytes:
    """Mask pointers and strip colours and escapes in log text, keeping every line break."""
    for trigger, pattern, replacement in _MASKS:
        if trigger in chunk:
            chunk = pattern.sub(replacement, chunk)
    return mask_pointers(chunk)


def _has_counts(chunk: bytes) -> bool:
    """Tell whether a log was piped through `uniq -c`. Only padding tells its counts from ids."""
    is_padded = (count[0].startswith(b" ") for count in _UNIQ_COUNT.finditer(chunk))
    return bool(_UNIQ_COUNT.match(chunk)) and any(is_padded)


class Scanner:
    """Finds the GEMM calls and errors in log files, and adds them to a `Counts`."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._cache: dict[bytes, _ParsedPiece] = {}
        self._cached_bytes = 0
        self._name, self._line, self._has_counts = "", 1, False

    def scan(self, name: str, blocks: Iterable[bytes]) -> None:
        self._name, self._line = name, 1
        rest = b""
        for chunk, is_last, skips_line in self._chunks(blocks):
            if self._line == 1 and not rest:
                self._has_counts = _has_counts(chunk)
            chunk = rest + _masked(chunk)
            lines = chunk.count(b"\n")
            rest = self._read_in_order(
                chunk, self._count_repeats(chunk, lines), is_last or skips_line
            )
            self._line += lines - rest.count(b"\n")
            if skips_line:
                reason = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB"
                self._counts.add(Unreadable(reason, ""), 1, (name, self._line))
            if self._cached_bytes > _CACHE_BYTES:
                self.flush()

    def flush(self) -> None:
        """Add the repeated lines tallied in the cache to the totals, and empty the cache."""
        for parsed in self._cache.values():
            for item in parsed.items if parsed.count else ():
                self._counts.add(item, parsed.count)
        self._cache, self._cached_bytes = {}, 0

    def _chunks(self, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool, bool]]:
        """Yield (whole lines, whether the file ends, whether an overlong line is skipped next)."""
        partial, is_skipping = b"", False
        try:
            for block in blocks:
                # Line breaks of classic Mac OS, or a progress bar.
                if b"\r" in block and b"\n" not in block[:-1]:
                    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                first = block.find(b"\n")
                if len(partial) + (len(block) if first < 0 else first) > MAX_LINE_BYTES:
                    partial, is_skipping = b"", True
                    yield b"", False, True
                if is_skipping:
                    block, is_skipping = (b"", True) if first < 0 else (block[first:], False)
                whole = block.rfind(b"\n") + 1
                if whole:
                    yield partial + block[:whole], False, False
                partial = block[whole:] if whole else partial + block
        except DamagedError as error:
            yield partial, True, False
            self._counts.add(Unreadable(str(error), ""), 1, (self._name, self._line))
        else:
            yield partial, True, False

    def _parse(self, piece: bytes) -> _ParsedPiece:
        if parsed := self._cache.get(piece):
            return parsed
        parts = formats.parts_of(piece)
        items = tuple(item for part in parts for item in part.items)
        needs_place = parts[0].is_fragment or any(
            isinstance(item, Failure | Unreadable) for item in items
        )
        self._cached_bytes += len(piece) + 1500 * len(parts)
        parsed = self._cache[piece] = _ParsedPiece(parts, items, needs_place, parts[-1].is_open)
        return parsed

    def _count_repeats(self, chunk: bytes, lines: int) -> int:
        """Tally identical log records in bulk. Return the offset from which to parse one by one."""
        pieces = formats.PIECE.findall(chunk)
        if not pieces:
            return len(chunk)
        # If every line has a marker, none continues another. The last may continue in the next
        # chunk.
        last = self._parse(pieces[-1])
        are_apart = len(pieces) == lines + (chunk[-1:] != b"\n") and not last.needs_place
        rest = len(chunk)
        if last.is_open:
            rest = chunk.rfind(b"\n", 0, chunk.rfind(pieces.pop())) + 1
        counted = []
        for piece, count in Counter(pieces).items():
            parsed = self._parse(piece)
            if self._has_counts or parsed.needs_place or (parsed.is_open and not are_apart):
                return 0
            counted.append((parsed, count))
        for parsed, count in counted:
            for item in () if parsed.count else parsed.items:
                self._counts.add(item, 0)  # keeps the order of first occurrence
            parsed.count += count
        return rest

    def _read_in_order(self, chunk: bytes, position: int, is_last: bool) -> bytes:
        """Parse log records one by one. Return any unfinished one's text, for the next chunk."""
        line, counted_to = self._line, 0
        while found := formats.PIECE.search(chunk, position):
            earlier_end, position = position, found.end()
            line_start = chunk.rfind(b"\n", earlier_end, found.start()) + 1 or earlier_end
            count = self._has_counts and _UNIQ_COUNT.match(chunk, line_start)
            for part in self._parse(found[0]).parts:
                start, items = found.start() + part.start, part.items
                if part.format.reads_line:
                    text = chunk[max(line_start, start - 300) : found.start() + part.end]
                    items = formats.read_record(part.format, formats.record_of(text))
                elif part.is_open:
                    if (joined := _read_wrapped(chunk, start, part, is_last)) is None:
                        return chunk[line_start : found.start()] + chunk[start:]
                    items, position = joined
                line, counted_to = line + chunk.count(b"\n", counted_to, start), start
                for item in items:
                    self._counts.add(item, int(count[1]) if count else 1, (self._name, line))
        return b""


def _launcher_prefix(chunk: bytes, line_start: int, start: int) -> bytes:
    """Return what a launcher such as torchrun put before the record, with its digits zeroed."""
    if start - line_start > 200:
        return b""
    prefix = chunk[line_start:start].translate(_DIGITS_ALIKE)
    own = _OWN_START.search(prefix) if prefix else None
    return prefix[: own.start()] if own else prefix


def _is_unreadable(items: _Items) -> bool:
    return any(isinstance(item, Unreadable) for item in items)


def _read_wrapped(
    chunk: bytes, start: int, part: formats.Part, is_last: bool
) -> tuple[_Items, int] | None:
    """Join and parse a log record that spans lines. Return what it holds and its end offset.

    None means that the record may go on in the next chunk of the file.
    """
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
            return longer, spare[1]
    return items, end
