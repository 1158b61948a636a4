"""Bounded, random access to the bytes of files and of compressed streams."""

import bz2
import gzip
import io
import lzma
import os
import struct
import tempfile
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any, BinaryIO

import zstandard

from hipship.binary import model as limits
from hipship.binary.model import FormatError

# A stretch of bytes that is read piece by piece, and never past its end.

CHUNK = 1 << 20
_PAGE = 4096


@dataclass(frozen=True, slots=True)
class Region:
    # Takes an offset and a size.
    fetch: Callable[[int, int], bytes]
    size: int
    start: int = 0
    name: str = "the file"

    @staticmethod
    def of_bytes(data: bytes) -> "Region":
        return Region(lambda offset, size: data[offset : offset + size], len(data))

    @staticmethod
    def of_file(file: BinaryIO) -> "Region":
        """Not a memory map, whose pages would count as ours."""
        number = file.fileno()
        return Region(lambda offset, size: os.pread(number, size, offset), os.fstat(number).st_size)

    def part(self, offset: int, size: int | None = None, name: str = "") -> "Region":
        size = self.size - offset if size is None else size
        if min(offset, size) < 0 or offset + size > self.size:
            raise FormatError(f"{name or self.name} is cut short")
        return Region(self.fetch, size, self.start + offset, name or self.name)

    def read(self, offset: int, size: int) -> bytes:
        if min(offset, size) < 0 or offset + size > self.size:
            raise FormatError(f"{self.name} is cut short")
        limits.check_size(self.name, size, limits.TABLE_SIZE)
        data = self.fetch(self.start + offset, size)
        if len(data) < size:
            raise FormatError(f"{self.name} is cut short")
        return data

    def __bytes__(self) -> bytes:
        return self.read(0, self.size)

    def peek(self, size: int, offset: int = 0) -> bytes:
        """Up to `size` bytes."""
        return self.read(offset, min(size, self.size - offset)) if offset < self.size else b""

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def find(self, needle: bytes, offset: int = 0) -> int:
        step = _PAGE
        while offset < self.size:
            if (found := self.peek(step + len(needle), offset).find(needle)) >= 0:
                return offset + found
            offset, step = offset + step, min(2 * step, CHUNK)
        return -1

    def skip_zeros(self, offset: int) -> int:
        step = _PAGE
        while chunk := self.peek(step, offset):
            if chunk != bytes(len(chunk)):
                return offset + len(chunk) - len(chunk.lstrip(b"\0"))
            offset, step = offset + len(chunk), min(2 * step, CHUNK)
        return self.size

    def text_at(self, offset: int) -> str:
        """A string that ends with a zero byte."""
        return text_of(self.peek(_PAGE, offset).partition(b"\0")[0])

    def stream(self) -> "RegionStream":
        return RegionStream(self)


class RegionStream(io.RawIOBase):
    """A region as a file, for the libraries that want one."""

    def __init__(self, region: Region) -> None:
        self._region, self._position = region, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._region.peek(self._region.size if size < 0 else size, self._position)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("an offset lies before the start")
        self._position = position
        return position


def text_of(data: bytes) -> str:
    return data.decode(errors="replace")


# Compressed streams, and random access to as much of one as is asked for.

# Gives the next bytes: at most so many, and none at the end.
Read = Callable[[int], bytes]

DECOMPRESSION_ERRORS = (EOFError, lzma.LZMAError, zlib.error, zstandard.ZstdError)
_GZIP, _BZIP2, _XZ, _ZSTD = b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd"
COMPRESSED = (_GZIP, _BZIP2, _XZ, _ZSTD)
_IN_MEMORY = 32 << 20
_LEAST_STEP = 16 << 10


def decompressed(data: Region) -> Read:
    """By its first bytes. Data that is not compressed comes as it is."""
    head = data.peek(8)
    if head.startswith(_GZIP):
        return gzip.open(data.stream()).read
    if head.startswith(_BZIP2):
        return bz2.open(data.stream()).read
    if head.startswith(_XZ):
        return _read_xz(data)
    if head.startswith(_ZSTD):
        unpacker = zstandard.ZstdDecompressor(max_window_size=limits.TABLE_SIZE)
        source: IO[bytes] = data.stream()  # type: ignore[assignment]
        return unpacker.stream_reader(source, _LEAST_STEP, read_across_frames=True).read
    return data.stream().read


def _read_xz(data: Region) -> Read:
    """lzma.open takes no limit, and a header may ask for a dictionary of gigabytes."""
    position, unpacker = 0, lzma.LZMADecompressor(memlimit=2 * limits.TABLE_SIZE)

    def read(size: int) -> bytes:
        nonlocal position, unpacker
        while True:
            if unpacker.eof:
                following = data.skip_zeros(position - len(unpacker.unused_data))
                if following == data.size:
                    return b""
                position = following
                unpacker = lzma.LZMADecompressor(memlimit=2 * limits.TABLE_SIZE)
            packed = data.peek(CHUNK, position) if unpacker.needs_input else b""
            if unpacker.needs_input and not packed:
                raise FormatError("the compressed data is cut short")
            position += len(packed)
            if plain := unpacker.decompress(packed, size):
                return plain

    return read


class Spool:
    """Keeps what was read of a stream: a little in memory, more in a file without a name."""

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
            if not (chunk := self._read(min(CHUNK, max(_LEAST_STEP, length - self.length)))):
                return
            self._keep(chunk)

    def _keep(self, chunk: bytes) -> None:
        self.length += len(chunk)
        if not self._file:
            self._held += chunk
            if self.length <= _IN_MEMORY:
                return
            self._file = tempfile.TemporaryFile(dir=_spool_directory())  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            chunk, self._held = bytes(self._held), bytearray()
        if chunk == bytes(len(chunk)):
            self._file.truncate(self._file.seek(self.length))
        else:
            self._file.write(chunk)
            self._file.flush()


def _spool_directory() -> str | None:
    """Many systems keep /tmp in memory."""
    return None if os.environ.get("TMPDIR") or not os.access("/var/tmp", os.W_OK) else "/var/tmp"


class ForwardReader:
    """A stream that can skip, and reads all that is asked for or says that it is cut short."""

    def __init__(self, read: Read) -> None:
        self._read, self._position = read, 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        limits.check_size("a header", size, limits.TABLE_SIZE)
        pieces, lacking = [], size
        while lacking > 0:
            if not (piece := self._read(lacking)):
                raise FormatError("the archive is cut short")
            pieces.append(piece)
            lacking -= len(piece)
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
        """A compressor's checksum comes after the archive's last entry and its padding."""
        padding = 0
        while chunk := self._read(CHUNK):
            padding += len(chunk)
            limits.check_size("what follows the archive's end", padding, limits.TABLE_SIZE)


# MessagePack, in which code objects and kpack archives describe themselves.


def unpack_map(data: Region, what: str) -> dict[Any, Any]:
    """The map at the start of `data`. Padding may follow it."""
    import msgpack  # Few binaries need it.

    limits.check_size(what, data.size, limits.TABLE_SIZE)
    reader = msgpack.Unpacker(
        data.stream(),
        max_buffer_size=max(data.size, 1),
        unicode_errors="replace",
        object_pairs_hook=_without_arguments,
    )
    try:
        value = reader.unpack()
    except FormatError:
        raise
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise FormatError(f"{what} is cut short or corrupt") from error
    if not isinstance(value, dict):
        raise FormatError(f"{what} is corrupt")
    return value


def _without_arguments(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Kernels' arguments are most of the metadata, and would take hundreds of megabytes."""
    return {key: value for key, value in pairs if key != ".args"}
