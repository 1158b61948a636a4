"""Clang's offload bundles: one per translation unit, plain or compressed, with padding between."""

import re
import struct
import zlib
from collections.abc import Iterator

import zstandard

from hipship.rocm.architectures import canonical

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
MAGICS = (_PLAIN, _COMPRESSED)
_NOT_PADDING = re.compile(rb"[^\0]")
UNPACKED_LIMIT = 2 << 30

# After the magic, version and method: the total size (from version 2), the plain size, a hash.
_COMPRESSED_HEADERS = {1: "<8xI8x", 2: "<8xII8x", 3: "<8xQQ8x"}

# The code object for each architecture.
Bundle = dict[str, memoryview]


class BundleError(ValueError):
    """The bytes are no sequence of bundles."""


def read_bundles(section: bytes) -> Iterator[Bundle]:
    data, position = memoryview(section), 0
    while start := _NOT_PADDING.search(section, position):
        rest = data[start.start() :]
        try:
            if rest[: len(_COMPRESSED)] == _COMPRESSED:
                plain, length = _decompress(rest)
                bundle, _ = _read_plain(memoryview(plain))
            else:
                bundle, length = _read_plain(rest)
        except (struct.error, zlib.error, zstandard.ZstdError) as error:
            raise BundleError(f"a bundle is cut short or corrupt ({error})") from error
        yield bundle
        position = start.start() + length


def _read_plain(data: memoryview) -> tuple[Bundle, int]:
    if data[: len(_PLAIN)] != _PLAIN:
        raise BundleError(f"GPU code in an unknown form, which starts with {bytes(data[:8])!r}")
    (count,) = struct.unpack_from("<Q", data, len(_PLAIN))
    position = end = len(_PLAIN) + 8
    bundle = {}
    for _ in range(count):
        offset, size, id_length = struct.unpack_from("<QQQ", data, position)
        position += 24 + id_length
        end = max(end, position, offset + size)
        if end > len(data):
            raise BundleError("a bundle is cut short")
        entry_id = bytes(data[position - id_length : position]).decode(errors="replace")
        if size and not entry_id.startswith("host-"):
            bundle[_arch_of(entry_id)] = data[offset : offset + size]
    return bundle, end


def _arch_of(entry_id: str) -> str:
    """`gfx90a:xnack-` for `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`; any other id stays whole."""
    target = re.search(r"-(gfx.+)$", entry_id)
    return canonical(target[1]) if target else entry_id


def _decompress(data: memoryview) -> tuple[bytes, int]:
    version, method = struct.unpack_from("<HH", data, len(_COMPRESSED))
    if version not in _COMPRESSED_HEADERS or method > 1:
        raise BundleError(f"a compressed bundle of unknown version {version} or method {method}")
    header = _COMPRESSED_HEADERS[version]
    *total, plain_size = struct.unpack_from(header, data)
    if plain_size > UNPACKED_LIMIT:
        raise BundleError(f"a bundle unpacks to more than the limit of {UNPACKED_LIMIT >> 30} GiB")
    end = total[0] if total else len(data)
    if end > len(data):
        raise BundleError("a compressed bundle is cut short")
    stream = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    plain, position = bytearray(), struct.calcsize(header)
    # Small steps, so that a false size in the header can't fill the memory.
    while position < end and not stream.eof and len(plain) <= plain_size:
        chunk = data[position : min(end, position + 4096)]
        plain += stream.decompress(chunk)
        position += len(chunk)
    if not stream.eof or len(plain) != plain_size:
        raise BundleError("a compressed bundle has another size than its header says")
    return bytes(plain), position - len(stream.unused_data)
