"""What an ELF file needs, imports, defines and holds for the GPU."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from hipship.audit import code_objects
from hipship.audit.elf_tables import DYNSYM, SYMTAB, Elf
from hipship.audit.gpu_code import GpuCode
from hipship.audit.model import Binary, Depth, Kind
from hipship.audit.regions import Region

__all__ = ["Binary", "own_symbols", "read_elf", "soname_of"]

_RELOCATABLE, _EXECUTABLE, _SHARED = 1, 2, 3
_X86_64 = 62
_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29
_LOCAL, _GLOBAL = 0, 1
_ABSOLUTE = 0xFFF1
_LOADERS = (b"hipModuleLoad", b"hipLibraryLoad")


def read_elf(path: str, data: Region, depth: Depth) -> Binary:
    elf, code = Elf(data), GpuCode(depth)
    elf.check_whole()
    if elf.machine == code_objects.MACHINE:
        code.read_code_object(elf, data)
        return code.added_to(Binary(path, kind="code-object", size=data.size))
    code.read_sections(elf)
    kind, versions = _kind_of(elf), elf.needed_versions()
    run_paths = elf.dynamic_texts(_RUNPATH) or elf.dynamic_texts(_RPATH)
    binary = Binary(
        path=path,
        kind=kind,
        size=data.size,
        is_library=kind == "library" and elf.machine == _X86_64,
        needs=tuple(elf.dynamic_texts(_NEEDED)),
        soname=next(iter(elf.dynamic_texts(_SONAME)), None),
        run_paths=tuple(directory for text in run_paths if text for directory in text.split(":")),
        run_paths_come_first=bool(run_paths) and not elf.dynamic_values(_RUNPATH),
        needed_versions=tuple(versions.values()),
        versions=frozenset(elf.defined_versions()),
        is_python_module=elf.mentions(b"PyInit_"),
        loads_code=any(map(elf.mentions, _LOADERS)),
        compiles_code=elf.mentions(b"hiprtcCompileProgram"),
        is_foreign=elf.machine != _X86_64,
    )
    if depth.symbols and elf.sections:
        binary = _with_symbols(binary, elf, versions)
    return code.added_to(binary)


def _kind_of(elf: Elf) -> Kind:
    if elf.type == _EXECUTABLE or (elf.type == _SHARED and elf.has_interpreter):
        return "executable"
    return "library" if elf.type == _SHARED else "object" if elf.type == _RELOCATABLE else "other"


def _with_symbols(binary: Binary, elf: Elf, versions: dict[int, tuple[str, str]]) -> Binary:
    table = elf.first(DYNSYM) or elf.first(SYMTAB)
    symbols = list(elf.symbols(table)) if table else []
    numbers = dict(enumerate(elf.version_numbers()))
    libraries = {number: library for number, (library, _) in versions.items()}
    visible = [
        symbol
        for symbol in symbols
        if symbol.section not in (0, _ABSOLUTE)
        and symbol.binding != _LOCAL
        and not symbol.is_hidden
    ]
    return replace(
        binary,
        imports=tuple(
            (symbol.name, libraries.get(numbers.get(place, 0)))
            for place, symbol in enumerate(symbols if table and table.type == DYNSYM else ())
            if symbol.name and not symbol.section
        ),
        defines=frozenset(symbol.name for symbol in symbols if symbol.section),
        exports=frozenset(symbol.name for symbol in visible),
        weak_exports=frozenset(symbol.name for symbol in visible if symbol.binding != _GLOBAL),
    )


def soname_of(library: Path) -> str:
    with library.open("rb") as stream:
        return next(iter(Elf(Region.of_file(stream)).dynamic_texts(_SONAME)), library.name)


def own_symbols(library: Path, names: Iterable[str]) -> set[str]:
    """Those of `names` that the library exports. A weak one is any C++ library's, not its own."""
    with library.open("rb") as stream:
        elf = Elf(Region.of_file(stream))
        table = elf.first(DYNSYM)
        symbols = elf.symbols(table) if table else ()
        return {each.name for each in symbols if each.section and each.binding == _GLOBAL} & {
            *names
        }
