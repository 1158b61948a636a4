"""What an ELF file needs, imports, defines and holds for the GPU."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from elftools.elf.elffile import ELFFile

from hipship.audit.bundles import read_bundles
from hipship.audit.fatbins import read_fatbins
from hipship.rocm.architectures import sort_archs

MAGIC = b"\x7fELF"


@dataclass(frozen=True)
class Binary:
    path: str
    is_library: bool = False
    needs: tuple[str, ...] = ()
    # Each undefined symbol, and the library that its version binds it to, if it has a version.
    imports: tuple[tuple[str, str | None], ...] = ()
    defines: frozenset[str] = frozenset()
    bundles: tuple[frozenset[str], ...] = ()
    # The like for NVIDIA's GPUs.
    fatbins: tuple[frozenset[str], ...] = ()

    @property
    def archs(self) -> list[str]:
        return sort_archs(arch for bundle in self.bundles for arch in bundle)


def read_binary(path: str, stream: BinaryIO) -> Binary:
    elf = ELFFile(stream)
    sections = _sections(elf, "SHT_PROGBITS")
    for_amd = [section.data() for section in sections if section.name == ".hip_fatbin"]
    for_nvidia = [section.data() for section in sections if section.name == ".nv_fatbin"]
    is_program = any(True for _ in elf.iter_segments("PT_INTERP"))
    return Binary(
        path=path,
        is_library=elf["e_type"] == "ET_DYN" and elf["e_machine"] == "EM_X86_64" and not is_program,
        needs=tuple(tag.needed for tag in _tags(elf, "DT_NEEDED")),
        imports=_imports(elf),
        defines=frozenset(
            symbol.name
            for table in _sections(elf, "SHT_DYNSYM") or _sections(elf, "SHT_SYMTAB")
            for symbol in table.iter_symbols()
            if symbol["st_shndx"] != "SHN_UNDEF"
        ),
        bundles=tuple(frozenset(bundle) for data in for_amd for bundle in read_bundles(data)),
        fatbins=tuple(fatbin for data in for_nvidia for fatbin in read_fatbins(data)),
    )


def soname_of(library: Path) -> str:
    with library.open("rb") as stream:
        return next((tag.soname for tag in _tags(ELFFile(stream), "DT_SONAME")), library.name)


def own_symbols(library: Path, names: Iterable[str]) -> set[str]:
    """Those of `names` that the library exports. A weak one is any C++ library's, not its own."""
    with library.open("rb") as stream:
        elf = ELFFile(stream)
        index = (_sections(elf, "SHT_GNU_HASH") or _sections(elf, "SHT_HASH"))[0]
        return {
            symbol.name
            for symbol in map(index.get_symbol, names)
            if symbol
            and symbol["st_shndx"] != "SHN_UNDEF"
            and symbol["st_info"]["bind"] == "STB_GLOBAL"
        }


def _sections(elf: ELFFile, kind: str) -> list[Any]:
    return list(elf.iter_sections(kind))


def _tags(elf: ELFFile, kind: str) -> list[Any]:
    return [tag for section in _sections(elf, "SHT_DYNAMIC") for tag in section.iter_tags(kind)]


def _imports(elf: ELFFile) -> tuple[tuple[str, str | None], ...]:
    library_of_version = {
        version["vna_other"]: library.name
        for section in _sections(elf, "SHT_GNU_verneed")
        for library, versions in section.iter_versions()
        for version in versions
    }
    versions = next(iter(_sections(elf, "SHT_GNU_versym")), None)
    return tuple(
        (symbol.name, versions and library_of_version.get(versions.get_symbol(number)["ndx"]))
        for table in _sections(elf, "SHT_DYNSYM")
        for number, symbol in enumerate(table.iter_symbols())
        if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
    )
