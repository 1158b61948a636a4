"""hipship's ELF parser: headers, sections, the dynamic table, symbols, versions and notes.

pyelftools parses field by field, which takes seconds on a large library, and follows the sizes
that a damaged file states. Here a table is one bounded read.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from hipship.binary.model import FormatError
from hipship.binary.streams import Region, text_of

MAGIC = b"\x7fELF"
RELOCATABLE, EXECUTABLE, SHARED = 1, 2, 3
X86_64, AMDGPU = 62, 224
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29
LOCAL, GLOBAL = 0, 1
SYMTAB, NOTE, NOBITS, DYNSYM = 2, 7, 8, 11
_DYNAMIC, _VERDEF, _VERNEED, _VERSYM = 6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_STRTAB, _DT_STRSZ = 5, 10
_SHN_XINDEX = 0xFFFF
_MAX_VERSIONS = 1 << 15

# The struct layouts for ELF classes 1 (32 bits) and 2 (64 bits), which give the same fields.
_HEADER = {1: "16xHH8xIII2xHHHHH", 2: "16xHH12xQQI2xHHHHH"}
_SECTION = {1: "II8xIIII8x", 2: "II16xQQII16x"}
_SEGMENT = {1: "III4xI12x", 2: "I4xQQ8xQ16x"}
_TAG = {1: "II", 2: "QQ"}
_SYMBOL = {1: "I8xBBH", 2: "IBBH16x"}


class ElfSection(NamedTuple):
    name: str
    type: int
    offset: int
    size: int
    link: int
    info: int


class Symbol(NamedTuple):
    name: str
    binding: int
    is_hidden: bool
    # 0 if it is undefined.
    section: int


class Elf:
    def __init__(self, data: Region) -> None:
        self._data = data
        magic, self.elf_class, order, self.abi_version = data.unpack("4sBB2xB")
        if magic != MAGIC or self.elf_class not in (1, 2) or order not in (1, 2):
            raise FormatError("the ELF header is corrupt")
        self._order = "<" if order == 1 else ">"
        header = data.unpack(self._order + _HEADER[self.elf_class])
        self.type, self.machine, self._segments_at, self._sections_at, self.flags = header[:5]
        _, self._segment_count, _, self._section_count, self._names_index = header[5:]

    def _rows(self, layout: dict[int, str], data: Region, count: int = -1) -> Iterator[Any]:
        row = struct.Struct(self._order + layout[self.elf_class])
        count = data.size // row.size if count < 0 else count
        return row.iter_unpack(data.read(0, count * row.size))

    @cached_property
    def sections(self) -> list[ElfSection]:
        if not self._sections_at:
            return []
        table = self._data.part(self._sections_at, name="the ELF file")
        ((_, _, _, true_count, true_index, _),) = self._rows(_SECTION, table, 1)
        rows = list(self._rows(_SECTION, table, self._section_count or true_count))
        index = true_index if self._names_index == _SHN_XINDEX else self._names_index
        if index >= len(rows):
            raise FormatError("the ELF file's section table is corrupt")
        offset, size = rows[index][2:4]
        names = bytes(self._data.part(offset, size, "the table of section names"))
        return [ElfSection(_string(names, name), *rest) for name, *rest in rows]

    @cached_property
    def _segments(self) -> list[tuple[int, int, int, int]]:
        """Each segment's type, offset, address and size in the file."""
        table = self._data.part(self._segments_at, name="the ELF file")
        return list(self._rows(_SEGMENT, table, self._segment_count))

    @property
    def _segments_if_no_sections(self) -> list[tuple[int, int, int, int]]:
        """The segments, or [] if there are sections: a debug file's segments point at nothing."""
        return [] if self.sections else self._segments

    def check_complete(self) -> None:
        """Raise if any section, or without sections any loaded segment, ends past the file."""
        for section in self.sections:
            if section.type not in (0, NOBITS):
                self.contents(section)
        for kind, offset, _, size in self._segments_if_no_sections:
            if kind == _PT_LOAD:
                self._data.part(offset, size, "the ELF file")

    @property
    def has_interpreter(self) -> bool:
        return any(kind == _PT_INTERP for kind, *_ in self._segments)

    def contents(self, section: ElfSection) -> Region:
        return self._data.part(section.offset, section.size, f"the section {section.name}")

    def find_section(self, kind: int) -> ElfSection | None:
        return next((section for section in self.sections if section.type == kind), None)

    def strings_of(self, section: ElfSection) -> bytes:
        if section.link >= len(self.sections):
            raise FormatError(f"the section {section.name} is corrupt")
        return bytes(self.contents(self.sections[section.link]))

    @cached_property
    def _dynamic(self) -> tuple[list[tuple[int, int]], bytes]:
        if section := self.find_section(_DYNAMIC):
            return self._tags_in(self.contents(section)), self.strings_of(section)
        for kind, offset, _, size in self._segments_if_no_sections:
            if kind == _PT_DYNAMIC:
                tags = self._tags_in(self._data.part(offset, size))
                values = dict(tags)
                return tags, self._at_address(values.get(_DT_STRTAB, 0), values.get(_DT_STRSZ, 0))
        return [], b""

    def _tags_in(self, data: Region) -> list[tuple[int, int]]:
        return list(takewhile(lambda entry: entry[0], self._rows(_TAG, data)))

    def _at_address(self, address: int, size: int) -> bytes:
        for kind, offset, start, length in self._segments:
            if kind == _PT_LOAD and start <= address < start + length:
                return self._data.read(offset + address - start, size)
        raise FormatError("the ELF file's dynamic segment is corrupt")

    def dynamic_values(self, wanted: int) -> list[int]:
        return [value for tag, value in self._dynamic[0] if tag == wanted]

    def dynamic_texts(self, wanted: int) -> list[str]:
        return [_string(self._dynamic[1], offset) for offset in self.dynamic_values(wanted)]

    @property
    def soname(self) -> str | None:
        return next(iter(self.dynamic_texts(SONAME)), None)

    def has_symbol_prefix(self, start: bytes) -> bool:
        """Tell whether the name of a dynamic symbol starts with these bytes."""
        return b"\0" + start in self._dynamic[1]

    def symbols(self, table: ElfSection) -> Iterator[Symbol]:
        names = self.strings_of(table)
        for name, info, other, section in self._rows(_SYMBOL, self.contents(table)):
            yield Symbol(_string(names, name), info >> 4, other & 3 in (1, 2), section)

    def dynamic_symbols(self) -> Iterator[Symbol]:
        if table := self.find_section(DYNSYM):
            yield from self.symbols(table)

    def version_numbers(self) -> list[int]:
        """Return each dynamic symbol's version index from .gnu.version, in the symbols' order."""
        section = self.find_section(_VERSYM)
        rows = self._rows({self.elf_class: "H"}, self.contents(section)) if section else ()
        return [number & 0x7FFF for (number,) in rows]

    def needed_versions(self) -> dict[int, tuple[str, str]]:
        """Map each version index in .gnu.version_r to a pair like (libc.so.6, GLIBC_2.34)."""
        found: dict[int, tuple[str, str]] = {}
        if section := self.find_section(_VERNEED):
            data, names = self.contents(section), self._dynamic[1]
            budget = iter(range(_MAX_VERSIONS))
            for at, (file, first) in self._chain(data, 0, "4xIII", budget):
                for _, (number, name) in self._chain(data, at + first, "6xHII", budget):
                    found[number & 0x7FFF] = _string(names, file), _string(names, name)
        return found

    def defined_versions(self) -> Iterator[str]:
        if section := self.find_section(_VERDEF):
            data, budget = self.contents(section), iter(range(_MAX_VERSIONS))
            for at, (first,) in self._chain(data, 0, "12xII", budget):
                yield _string(self._dynamic[1], data.unpack(self._order + "I", at + first)[0])

    def _chain(
        self, data: Region, at: int, layout: str, budget: Iterator[int]
    ) -> Iterator[tuple[int, list[int]]]:
        """Yield the offset and fields of each linked record. Raise if `budget` runs out first."""
        for _ in budget:
            *fields, step = data.unpack(self._order + layout, at)
            yield at, fields
            if not step:
                return
            at += step
        raise FormatError(f"{data.name} is corrupt")

    def notes(self) -> Iterator[tuple[str, int, Region]]:
        """Yield the owner, type and contents of each note."""
        for data in (self.contents(section) for section in self.sections if section.type == NOTE):
            at = 0
            while at + 12 <= data.size and any(sizes := data.unpack(self._order + "III", at)):
                start = at + 12 + -(-sizes[0] // 4) * 4
                yield data.text_at(at + 12), sizes[2], data.part(start, sizes[1])
                at = start + -(-sizes[1] // 4) * 4


def is_x86_64_binary(file: Path) -> bool:
    """Tell whether the file is a program or shared library for x86-64. Only its header is read."""
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            elf = Elf(Region.of_file(stream))
    except (OSError, FormatError):
        return False
    return elf.elf_class == 2 and elf.machine == X86_64 and elf.type in (EXECUTABLE, SHARED)


def soname_of(library: Path) -> str | None:
    """Return the soname that a library states. Raises FormatError or OSError."""
    with library.open("rb") as stream:
        return Elf(Region.of_file(stream)).soname


def strong_exports_of(library: Path) -> set[str]:
    """Return a library's exported symbols, without weak ones, which any C++ library may define."""
    with library.open("rb") as stream:
        symbols = Elf(Region.of_file(stream)).dynamic_symbols()
        return {symbol.name for symbol in symbols if symbol.section and symbol.binding == GLOBAL}


def _string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", offset, offset + (1 << 16))
    return text_of(table[offset : end if end >= 0 else offset + 256])
