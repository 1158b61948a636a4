"""The architectures in NVIDIA's fat binaries, of which `.nv_fatbin` has one per source file."""

import struct
from collections.abc import Iterator

from hipship.audit.bundles import BundleError

_MAGIC = struct.pack("<I", 0xBA55ED50)
# Its own size, and that of the entries.
_HEADER = struct.Struct("<6xHQ")
# The kind, its own size, that of the code, and the compute capability.
_ENTRY = struct.Struct("<H2xIQ12xI")
_MACHINE_CODE = 2


def read_fatbins(data: bytes) -> Iterator[frozenset[str]]:
    """Machine code alone counts: PTX is still to be compiled, by the user's driver."""
    start = data.find(_MAGIC)
    try:
        while start >= 0:
            header, size = _HEADER.unpack_from(data, start)
            at, end, archs = start + header, start + max(header + size, _HEADER.size), set()
            while at < end:
                kind, entry, code, capability = _ENTRY.unpack_from(data, at)
                archs |= {f"sm{capability}"} if kind == _MACHINE_CODE else set()
                at += max(entry + code, _ENTRY.size)
            yield frozenset(archs)
            start = data.find(_MAGIC, end)
    except (struct.error, OverflowError) as error:
        raise BundleError("a CUDA fat binary is cut short") from error
