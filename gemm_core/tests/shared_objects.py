"""Writes shared libraries that hold no code, only names, so that no compiler is needed."""

import struct

HEADER_SIZE, SEGMENT_SIZE, SYMBOL_SIZE = 64, 56, 24
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT, DT_SONAME = 1, 4, 5, 6, 10, 11, 14
ET_DYN, EM_X86_64, READ_WRITE = 3, 62, 6


def write_library(path, needs=(), soname=None):
    strings, entries = b"\0", []
    for tag, name in [(DT_SONAME, soname or path.name), *((DT_NEEDED, name) for name in needs)]:
        entries.append((tag, len(strings)))
        strings += name.encode() + b"\0"

    empty_hash = struct.pack("<4I", 1, 1, 0, 0)
    hash_at = HEADER_SIZE + 3 * SEGMENT_SIZE
    symbols_at = hash_at + len(empty_hash)
    strings_at = symbols_at + SYMBOL_SIZE
    strings += bytes(-len(strings) % 8)
    entries += [(DT_HASH, hash_at), (DT_SYMTAB, symbols_at), (DT_SYMENT, SYMBOL_SIZE)]
    entries += [(DT_STRTAB, strings_at), (DT_STRSZ, len(strings)), (0, 0)]
    dynamic = b"".join(struct.pack("<2Q", *entry) for entry in entries)
    dynamic_at = strings_at + len(strings)

    def segment(kind, start, size, alignment):
        return struct.pack("<2I6Q", kind, READ_WRITE, start, start, start, size, size, alignment)

    parts = [
        struct.pack("<16s2HI", b"\x7fELF\2\1\1", ET_DYN, EM_X86_64, 1),
        struct.pack("<3QI6H", 0, HEADER_SIZE, 0, 0, HEADER_SIZE, SEGMENT_SIZE, 3, 0, 0, 0),
        segment(PT_LOAD, 0, dynamic_at + len(dynamic), 4096),
        segment(PT_DYNAMIC, dynamic_at, len(dynamic), 8),
        segment(PT_GNU_STACK, 0, 0, 16),
        empty_hash,
        bytes(SYMBOL_SIZE),
        strings,
        dynamic,
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts))
    return path
