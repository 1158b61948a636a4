"""Writes offload bundles from their specification."""

import hashlib
import struct
import zlib

import zstandard

from hipship.binary.bundles import read_bundles
from hipship.binary.streams import Region


def code_in(section, verify=True):
    """Return each bundle's code, by architecture."""
    bundles = read_bundles(Region.of_bytes(section), verify=verify)
    return [{arch: bytes(code) for arch, code in bundle.code.items()} for bundle in bundles]


def plain_bundle(code_by_arch):
    entries = {"host-x86_64-unknown-linux-gnu-": b""}
    entries |= {f"hipv4-amdgcn-amd-amdhsa--{arch}": code for arch, code in code_by_arch.items()}
    offset = 32 + sum(24 + len(name) for name in entries)
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
    for name, code in entries.items():
        header += struct.pack("<QQQ", offset, len(code), len(name)) + name.encode()
        offset += len(code)
    return header + b"".join(entries.values())


def compressed_bundle(plain, version, method, claimed_size=None):
    payload = zstandard.compress(plain) if method else zlib.compress(plain)
    size = len(plain) if claimed_size is None else claimed_size
    sizes = {
        1: lambda: struct.pack("<I", size),
        2: lambda: struct.pack("<II", 24 + len(payload), size),
        3: lambda: struct.pack("<QQ", 32 + len(payload), size),
    }[version]()
    digest = hashlib.md5(plain).digest()[:8]
    return b"CCOB" + struct.pack("<HH", version, method) + sizes + digest + payload
