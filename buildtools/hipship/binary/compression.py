"""Decompresses gzip, bzip2, xz and zstd streams, only as far as they are read."""

import bz2
import gzip
import lzma
import os
import tempfile
import weakref
import zlib
from collections.abc import Callable
from typing import IO

import zstandard

from hipship.binary import model as limits
from hipship.binary.model import FormatError
from hipship.binary.streams import CHUNK, Region

# Returns at most the given number of further bytes, and none at the end.
Read = Callable[[int], bytes]

DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zlib.error, zstandard.ZstdError)
_GZIP, _BZIP2, _XZ, _ZSTD = b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd"
COMPRESSED = (_GZIP, _BZIP2, _XZ, _ZSTD)
_MAX_IN_MEMORY = 32 << 20
_MIN_STEP = 16 << 10


def decompressed(data: Region) -> Read:
    """Return a `read(size)` function that decompresses the data. Plain data passes through."""
    head = data.peek(8)
    if head.startswith(_GZIP):
        return gzip.open(data.stream()).read
    if head.startswith(_BZIP2):
        return bz2.open(data.stream()).read
    if head.startswith(_XZ):
        return _read_xz(data)
    if head.startswith(_ZSTD):
        decompressor = zstandard.ZstdDecompressor(max_window_size=limits.TABLE_SIZE)
        source: IO[bytes] = data.stream()  # type: ignore[assignment]
        return decompressor.stream_reader(source, _MIN_STEP, read_across_frames=True).read
    return data.stream().read


def _read_xz(data: Region) -> Read:
    """Return a `read(size)` for xz data. Unlike lzma.open, it limits what a header can allocate."""
    position, decompressor = 0, lzma.LZMADecompressor(memlimit=2 * limits.TABLE_SIZE)

    def read(size: int) -> bytes:
        nonlocal position, decompressor
        while True:
            if decompressor.eof:
                following = data.skip_zeros(position - len(decompressor.unused_data))
                if following == data.size:
                    return b""
                position = following
                decompressor = lzma.LZMADecompressor(memlimit=2 * limits.TABLE_SIZE)
            packed = data.peek(CHUNK, position) if decompressor.needs_input else b""
            if decompressor.needs_input and not packed:
                raise FormatError("the compressed data is cut short")
            position += len(packed)
            if plain := decompressor.decompress(packed, size):
                return plain

    return read


class Spool:
    """Gives random access to a stream, by keeping what was read in memory or a temporary file."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._held = bytearray()
        self._file: IO[bytes] | None = None
        self.length = 0

    def region(self, size: int, name: str = "the file") -> Region:
        return Region(self.fetch, size, name=name)

    def fetch(self, offset: int, size: int) -> bytes:
        self.fill(offset + size)
        if self._file:
            return os.pread(self._file.fileno(), size, offset)
        return bytes(self._held[offset : offset + size])

    def fill(self, length: int) -> None:
        while self.length < length:
            if not (chunk := self._read(min(CHUNK, max(_MIN_STEP, length - self.length)))):
                return
            self._keep(chunk)

    def _keep(self, chunk: bytes) -> None:
        self.length += len(chunk)
        if not self._file:
            self._held += chunk
            if self.length <= _MAX_IN_MEMORY:
                return
            # Many systems keep /tmp in memory.
            use_default = os.environ.get("TMPDIR") or not os.access("/var/tmp", os.W_OK)
            self._file = tempfile.TemporaryFile(dir=None if use_default else "/var/tmp")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            chunk, self._held = bytes(self._held), bytearray()
        if chunk == bytes(len(chunk)):
            self._file.truncate(self._file.seek(self.length))
        else:
            self._file.write(chunk)
            self._file.flush()


class ForwardReader:
    """A stream that only seeks forward, and raises FormatError in place of a short read."""

    def __init__(self, read: Read) -> None:
        self._read, self._position = read, 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        limits.check_size("a header", size, limits.TABLE_SIZE)
        pieces, remaining = [], size
        while remaining > 0:
            if not (piece := self._read(remaining)):
                raise FormatError("the archive is cut short")
            pieces.append(piece)
            remaining -= len(piece)
            self._position += len(piece)
        self.last_read = b"".join(pieces)
        return self.last_read

    def seek(self, position: int) -> None:
        if position < self._position:
            raise FormatError("the archive's entries overlap")
        while self._position < position:
            self.read(min(CHUNK, position - self._position))

    def next_bytes(self, size: int) -> Read:
        end = self._position + size
        return lambda wanted: self.read(min(wanted, end - self._position))

    def finish(self) -> None:
        """Read to the end, since the checksum comes after the archive's last entry and padding."""
        padding = 0
        while chunk := self._read(CHUNK):
            padding += len(chunk)
            limits.check_size("what follows the archive's end", padding, limits.TABLE_SIZE)
