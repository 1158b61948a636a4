"""Bounds-checked random access to the bytes of a file or a stream."""

import io
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from hipship.binary import model as limits
from hipship.binary.model import FormatError

CHUNK = 1 << 20
_PAGE = 4096


@dataclass(frozen=True, slots=True)
class Region:
    """A range of bytes that is read on demand. A read past its end raises FormatError."""

    # Returns the bytes at an offset, given that and a size.
    fetch: Callable[[int, int], bytes]
    size: int
    start: int = 0
    name: str = "the file"

    @staticmethod
    def of_bytes(data: bytes) -> "Region":
        return Region(lambda offset, size: data[offset : offset + size], len(data))

    @staticmethod
    def of_file(file: BinaryIO) -> "Region":
        """Return a Region over a whole file. It avoids mmap, whose pages count as our memory."""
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
        """Read `size` bytes at `offset`, or fewer if the region ends first."""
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
        """Read a string that ends with a zero byte."""
        return text_of(self.peek(_PAGE, offset).partition(b"\0")[0])

    def stream(self) -> "RegionStream":
        return RegionStream(self)


class RegionStream(io.RawIOBase):
    """A region as a file object, for libraries that need one."""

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


def unpack_map(data: Region, what: str) -> dict[Any, Any]:
    """Decode the MessagePack map at the start of `data`. Padding may follow it."""
    import msgpack  # It slows the start, and few binaries need it.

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
    """Build a msgpack map without `.args`: kernels' argument lists take hundreds of megabytes."""
    return {key: value for key, value in pairs if key != ".args"}
