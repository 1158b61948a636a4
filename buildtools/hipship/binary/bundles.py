"""Reads clang's offload bundles, plain or compressed. Each translation unit has one."""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import zstandard

from hipship.binary import model as limits
from hipship.binary.compression import DECOMPRESSION_ERRORS, Spool, decompressed
from hipship.binary.model import FormatError, UnknownFormError
from hipship.binary.streams import CHUNK, Region, text_of
from hipship.rocm.architectures import SPIRV, canonical

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
MAGICS = (PLAIN, _COMPRESSED)
# After the magic, version and method: the total size (from version 2), the plain size, a hash.
_COMPRESSED_HEADERS = {1: "<8xI8s", 2: "<8xII8s", 3: "<8xQQ8s"}
_MAX_ENTRIES, _MAX_ID_LENGTH = 4096, 1024
# A bundle up to this size is always unpacked completely.
_SMALL = 1 << 20
_ZSTD_REPEATED_BYTE, _ZSTD_MAX_BLOCK = 1, 128 << 10


@dataclass(frozen=True)
class Bundle:
    form: str
    # The code for each architecture. Read it before asking for the next bundle.
    code: dict[str, Region]


def read_bundles(section: Region, *, verify: bool = True) -> Iterator[Bundle]:
    """Yield a section's offload bundles. Without `verify`, large ones are decompressed lazily."""
    position = 0
    while (position := section.skip_zeros(position)) < section.size:
        rest = section.part(position, name="a bundle")
        if rest.peek(len(_COMPRESSED)) == _COMPRESSED:
            packed = _CompressedBundle(rest, verify)
            yield Bundle(f"compressed-v{packed.version}", _read_plain(packed.plain)[0])
            position += packed.finish()
        else:
            code, length = _read_plain(rest)
            yield Bundle("plain", code)
            position += length


def _read_plain(data: Region) -> tuple[dict[str, Region], int]:
    """Return an uncompressed bundle's code by architecture, and the bundle's length in bytes."""
    head = data.peek(len(PLAIN))
    if not (PLAIN.startswith(head) or _COMPRESSED.startswith(head)):
        raise UnknownFormError(f"GPU code in an unknown form, which starts with {head[:8]!r}")
    (count,) = data.unpack("<Q", len(PLAIN))
    if count > _MAX_ENTRIES:
        raise FormatError(f"a bundle is corrupt: it claims {count} entries")
    position = end = len(PLAIN) + 8
    code = {}
    for _ in range(count):
        offset, size, id_length = data.unpack("<QQQ", position)
        if id_length > _MAX_ID_LENGTH:
            raise FormatError("a bundle is corrupt: an entry's name is too long")
        entry_id = text_of(data.read(position + 24, id_length))
        position += 24 + id_length
        end = max(end, position, offset + size)
        entry = data.part(offset, size)
        if size and (arch := arch_of(entry_id)):
            code[arch] = entry
    return code, end


def arch_of(entry_id: str) -> str | None:
    """Return an entry's architecture: `gfx90a` for `hipv4-amdgcn-amd-amdhsa--gfx90a`.

    An unknown id is returned whole. The host's entry and other vendors' give None.
    """
    if re.match(r"host-|sycl-|\w+-(nvptx|x86_64|spir64)", entry_id):
        return None
    if entry_id.endswith(SPIRV):
        return SPIRV
    if target := re.search(r"-(gfx.+)$", entry_id):
        return canonical(target[1])
    return entry_id


class _CompressedBundle:
    """A compressed bundle, unpacked on demand."""

    def __init__(self, data: Region, verify: bool) -> None:
        self.version, method = data.unpack("<HH", len(_COMPRESSED))
        if self.version not in _COMPRESSED_HEADERS or method > 1:
            raise UnknownFormError(
                f"a compressed bundle of unknown version {self.version} or method {method}"
            )
        header = _COMPRESSED_HEADERS[self.version]
        *total, size, self._stated_hash = data.unpack(header)
        limits.check_size("an unpacked bundle", size, limits.FILE_SIZE)
        self._start = struct.calcsize(header)
        self._total = total[0] if total else None
        self._packed = data.part(0, self._total).part(self._start)
        self._hash = hashlib.md5(usedforsecurity=False) if verify else None
        self._used = _zstd_length(self._packed) if method else 0
        self._zlib = zlib.decompressobj()
        self._next = decompressed(self._packed.part(0, self._used)) if method else self._inflate
        self._unpacked = 0
        # Version 1 states no total size, and only inflating finds the end of zlib's data.
        self._to_the_end = verify or size <= _SMALL or not (total or method)
        self.plain = Spool(self._read).region(size, "a bundle")

    def _read(self, size: int) -> bytes:
        try:
            chunk = self._next(size)
        except DECOMPRESSION_ERRORS as error:
            raise FormatError(f"a compressed bundle is corrupt ({error})") from error
        self._unpacked += len(chunk)
        if self._unpacked > self.plain.size or (not chunk and self._unpacked < self.plain.size):
            raise FormatError("a compressed bundle differs from the size in its header")
        if self._hash:
            self._hash.update(chunk)
        return chunk

    def _inflate(self, size: int) -> bytes:
        while not self._zlib.eof:
            packed = self._packed.peek(size, self._used)
            chunk = self._zlib.decompress(packed, size)
            left = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            self._used += len(packed) - len(left)
            if chunk:
                return chunk
            if not packed:
                raise FormatError("a compressed bundle is cut short")
        return b""

    def finish(self) -> int:
        """Check the size and hash of what was decompressed, and return the compressed length."""
        while self._to_the_end and self._read(CHUNK):
            pass
        if self._hash and not self._hash.digest().startswith(self._stated_hash):
            raise FormatError("a compressed bundle is corrupt: its hash is wrong")
        # Break the reference cycle with the spool, so that its memory is freed at once.
        del self.plain
        return self._total or self._start + self._used


def _zstd_length(data: Region) -> int:
    """Return a zstd frame's length from its block headers, which also shows most damage."""
    try:
        head = data.peek(18)
        position = zstandard.frame_header_size(head)
        checksum = 4 if zstandard.get_frame_parameters(head).has_checksum else 0
    except zstandard.ZstdError as error:
        raise FormatError(f"a compressed bundle is cut short or corrupt ({error})") from error
    is_last = False
    while not is_last:
        block = int.from_bytes(data.read(position, 3), "little")
        is_last, kind, size = bool(block & 1), block >> 1 & 3, block >> 3
        if size > _ZSTD_MAX_BLOCK or kind == 3 or not block:
            raise FormatError("a compressed bundle is corrupt: a block has an invalid header")
        position += 3 + (1 if kind == _ZSTD_REPEATED_BYTE else size)
    return data.part(0, position + checksum).size
