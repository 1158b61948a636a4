"""Lists the files and binaries in a package, an archive, a directory or a single file."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hipship.binary import archives, bundles, code_objects, elf, kpack
from hipship.binary import archives as ar
from hipship.binary import model as limits
from hipship.binary.archives import ARCHIVE_NAME, COMPRESSED_BINARY_NAME, OpenArchive, open_archive
from hipship.binary.elf import DYNSYM, SYMTAB, Elf
from hipship.binary.gpu_code import OFFLOAD_MAGIC, GpuCode
from hipship.binary.model import (
    Artifact,
    Binary,
    Depth,
    FormatError,
    Kind,
    PackageInfo,
    UnknownFormError,
)
from hipship.binary.streams import DECOMPRESSION_ERRORS, Region
from hipship.rocm.architectures import SPIRV
from hipship.util import process, progress
from hipship.util.errors import BadInputError
from hipship.util.files import PREVIOUS_BUILDS

# What an ELF file needs, imports, defines and holds for the GPU.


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


# One file, told by its first bytes: what binaries it is or holds.

_BITCODE, _SPIRV, _WINDOWS, _THIN = b"BC\xc0\xde", b"\x03\x02\x23\x07", b"MZ", b"!<thin>\n"
# AMD's compiler gives its SPIR-V this version of the generator, by which the runtime knows it.
_AMDS_SPIRV = b"\xff\xff"
_NAME_OF_CODE = re.compile(r"\.(hsaco|kpack)$|gfx[^/]*\.co$")
_NAME_OF_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_LARGE_FILE_POINTER = b"version https://git-lfs."
NO_LIBRARY = "a library's name, and nothing of a library in it"


def binaries_in(name: str, data: Region, depth: Depth) -> Iterator[Binary]:
    if data.peek(len(archives.MAGIC_AR)) != archives.MAGIC_AR:
        yield from filter(None, [_read(name, data, depth)])
        return
    for member, contents in archives.entries(data):
        try:
            yield from filter(None, [_read(f"{name}({member})", contents, depth)])
        except FormatError as error:
            raise FormatError(f"{member}: {error}") from error


def _read(name: str, data: Region, depth: Depth) -> Binary | None:
    head, code = data.peek(32), GpuCode(depth)
    loose = Binary(name, kind="code-object", size=data.size)
    if head.startswith(elf.MAGIC):
        return read_elf(name, data, depth)
    if head.startswith(bundles.MAGICS):
        code.read_bundles(data)
        return code.added_to(loose)
    if head.startswith(OFFLOAD_MAGIC):
        code.read_offload_binaries(data)
        return code.added_to(loose)
    if head.startswith(_SPIRV) and head[8:10] == _AMDS_SPIRV:
        only = (frozenset({SPIRV}),)
        return Binary(name, bundles=only, kind="code-object", size=data.size, forms=_form("spirv"))
    try:
        if head.startswith(kpack.MAGIC):
            index = kpack.read_index(data)
            held = (frozenset[str]().union(*index.values()),)
            forms = _form("kpack")
            return Binary(
                name, bundles=held, kind="kpack", size=data.size, forms=forms, kpack_index=index
            )
        _refuse_other_forms(name, head, data)
    except UnknownFormError as error:
        return Binary(name, size=data.size, unread=(str(error),))
    return None


def _form(name: str) -> frozenset[str]:
    return frozenset({name})


def _refuse_other_forms(name: str, head: bytes, data: Region) -> None:
    if head.startswith(_BITCODE):
        if data.find(b"__hipRegisterFatBinary") >= 0:
            raise UnknownFormError("GPU code inside LLVM bitcode, as -flto makes it")
    elif head.startswith(_WINDOWS) and b".hip_fat" in data.peek(4096):
        raise UnknownFormError("GPU code in a binary for Windows")
    elif head.startswith(_THIN):
        raise UnknownFormError("a thin archive, whose objects lie elsewhere")
    elif _NAME_OF_CODE.search(name):
        raise UnknownFormError(f"GPU code in an unknown form, which starts with {head[:8]!r}")
    # Other contents may be meant: a linker script, or a module for another system.
    elif _NAME_OF_LIBRARY.search(name) and (
        elf.MAGIC.startswith(head.rstrip(b"\0")) or head.startswith(_LARGE_FILE_POINTER)
    ):
        raise UnknownFormError(NO_LIBRARY)


# The files and binaries in a package, an archive, a folder or a single file. Nothing is run.


_PROOF = Depth()
_CONAN_INDEX = "pkglist.json"
_REMEDY = "If it was downloaded or copied, fetch it again."


def read_artifact(path: Path, depth: Depth = _PROOF) -> Artifact:
    """A wheel, .deb, RPM, tar or zip archive, library, program or code object."""
    with _opened(path) as data:
        return read_data(path, data, depth)


def read_data(path: Path, data: Region, depth: Depth = _PROOF) -> Artifact:
    contents = _Contents(depth)
    with _naming(path):
        if archive := open_archive(path.name, data):
            contents.add_archive(archive, "", 1)
        else:
            contents.add_file(path.name, data, 0)
        package = archive.package if archive else PackageInfo()
        if package.format == "tar":
            package = _kind_of_tar(path.name, contents.files)
        is_unknown = package.format == "file" and not contents.binaries
        if is_unknown and data.peek(len(ar.MAGIC_AR)) != ar.MAGIC_AR:
            raise FormatError("it is no package, archive, binary or code object that we know")
        if package.format == "file" and any(NO_LIBRARY in b.unread for b in contents.binaries):
            raise FormatError("it is cut short or corrupt: nothing of a library is in it")
    return contents.artifact(path, package, data.size)


def _kind_of_tar(name: str, files: list[str]) -> PackageInfo:
    if _CONAN_INDEX in files:
        return PackageInfo("conan")
    # An installed package has that file too, in NAME.egg-info.
    tops = {file.partition("/")[0] for file in files}
    is_sdist = len(tops) == 1 and f"{min(tops)}/PKG-INFO" in files
    return PackageInfo("tar", is_source=is_sdist or ".orig.tar" in name or ".debian.tar" in name)


def read_artifacts(path: Path, depth: Depth = _PROOF) -> list[Artifact]:
    """Each package in a folder is an artifact, and all its other files together are one more."""
    if not path.is_dir():
        return [read_artifact(path, depth)]
    packages, loose, size = [], _Contents(depth), 0
    for file, is_own in _files_under(path):
        name = str(file.relative_to(path))
        if is_own and ARCHIVE_NAME.search(name):
            packages.append(read_artifact(file, depth))
            continue
        loose.files.append(name)
        if is_own:
            with _opened(file) as data, _naming(file):
                loose.read_file(name, data, 0)
                size += data.size
    directory = loose.artifact(path, PackageInfo("folder"), size)
    return [directory, *packages] if directory.binaries or not packages else packages


def _files_under(directory: Path) -> Iterator[tuple[Path, bool]]:
    """And whether each has contents of its own: a link to another file of the folder has none."""

    def refuse(error: OSError) -> None:
        raise BadInputError(f"{error.filename}: {error.strerror}")

    real = directory.resolve()
    for parent, directories, names in os.walk(directory, onerror=refuse):
        directories[:] = sorted(set(directories) - {".git", PREVIOUS_BUILDS})
        for link in (Path(parent, name) for name in directories):
            if link.is_symlink() and not link.resolve().is_relative_to(real):
                progress.note(f"{str(link)!r} is a link to another folder, and is not read")
        for file in (Path(parent, name) for name in sorted(names)):
            is_file = os.path.isfile(file)
            if ARCHIVE_NAME.search(file.name) and not os.path.exists(file):
                raise BadInputError(f"{file} is a link that leads nowhere")
            yield file, is_file and not (file.is_symlink() and file.resolve().is_relative_to(real))


@contextmanager
def _opened(path: Path) -> Iterator[Region]:
    try:
        if path.exists() and not path.is_file():
            raise BadInputError(f"{path} is no regular file", "Save a pipe's output to a file.")
        stream = path.open("rb")
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    with stream:
        yield Region.of_file(stream)


@contextmanager
def _explained(prefix: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, OSError, *DECOMPRESSION_ERRORS) as error:
        # gzip and bz2 raise an OSError for bad data, and only the system's have a number.
        if isinstance(error, OSError) and error.errno:
            raise
        reason = error if isinstance(error, FormatError) else f"cut short or corrupt ({error})"
        raise FormatError(f"{prefix}{reason}") from error


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with _explained(""):
            yield
    except FormatError as error:
        remedy = _REMEDY if "cut short" in str(error) or "corrupt" in str(error) else ""
        # A member's name can't pass for a line of ours.
        message = f"{path} can't be read: {error}".replace("\n", "?")
        raise BadInputError(message, remedy) from error


class _Contents:
    def __init__(self, depth: Depth) -> None:
        self._depth, self._unpacked, self._count = depth, 0, 0
        self.files: list[str] = []
        self.binaries: list[Binary] = []

    def artifact(self, path: Path, package: PackageInfo, size: int) -> Artifact:
        archives = [binary for binary in self.binaries if binary.kpack_index]
        binaries = tuple(kpack.resolved(binary, archives) for binary in self.binaries)
        return Artifact(path, tuple(self.files), binaries, package, size)

    def add_archive(self, archive: OpenArchive, prefix: str, level: int) -> None:
        if level > limits.NESTING:
            raise FormatError(f"archives are nested deeper than the limit of {limits.NESTING}")
        self._check_total(archive.unpacked_size)
        for member in archive.members:
            process.check_cancelled()
            self._count += 1
            limits.check_count(self._count)
            if member.data is None:
                self.files.append(prefix + member.name)
                continue
            limits.check_size(member.name, member.data.size, limits.FILE_SIZE)
            self._check_total(member.data.size)
            self._unpacked += member.data.size
            with _explained(f"{member.name}: "):
                self.add_file(prefix + member.name, member.data, level)
                if self._depth.verify:
                    # A stream compares its checksum when it reaches its end.
                    member.data.peek(1, max(member.data.size - 1, 0))

    def _check_total(self, more: int) -> None:
        limits.check_size("what it unpacks to", self._unpacked + more, limits.TOTAL_SIZE)

    def add_file(self, name: str, data: Region, level: int) -> None:
        self.files.append(name)
        self.read_file(name, data, level)

    def read_file(self, name: str, data: Region, level: int) -> None:
        is_nested = self._depth.nested_archives and ARCHIVE_NAME.search(name)
        if (is_nested or COMPRESSED_BINARY_NAME.search(name)) and (
            archive := open_archive(name, data)
        ):
            directory = name if is_nested else name.rpartition("/")[0]
            self.add_archive(archive, f"{directory}/" if directory else "", level + 1)
        else:
            self.binaries += binaries_in(name, data, self._depth)
