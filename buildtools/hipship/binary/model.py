"""What the readers find, and the limits past which they refuse a file."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hipship.rocm.architectures import sort_archs

# What the readers find.

Kind = Literal["library", "executable", "object", "code-object", "kpack", "other"]


@dataclass(frozen=True)
class Depth:
    """How much to read. The default is what a build's proof needs."""

    symbols: bool = True
    # Unpack all, so that every size and checksum is compared.
    verify: bool = True
    kernels: bool = False
    nested_archives: bool = False


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    arch: str
    vgprs: int
    agprs: int
    sgprs: int
    lds_bytes: int
    scratch_bytes: int
    vgpr_spills: int
    sgpr_spills: int


@dataclass(frozen=True)
class KpackReference:
    # The binary's name in the archives' indexes.
    name: str
    search_paths: tuple[str, ...]


@dataclass(frozen=True)
class Binary:
    path: str
    # A shared library that this machine's loader could open.
    is_library: bool = False
    needs: tuple[str, ...] = ()
    # Each undefined symbol, and the library that its version binds it to, if it has a version.
    imports: tuple[tuple[str, str | None], ...] = ()
    defines: frozenset[str] = frozenset()
    # The architectures of each translation unit. A bare code object counts as one bundle.
    bundles: tuple[frozenset[str], ...] = ()
    # The like for NVIDIA's GPUs.
    fatbins: tuple[frozenset[str], ...] = ()
    kind: Kind = "other"
    size: int = 0
    soname: str | None = None
    run_paths: tuple[str, ...] = ()
    # They are an RPATH, which LD_LIBRARY_PATH can't override.
    run_paths_come_first: bool = False
    # Libraries and the symbol versions that it needs of them, such as hip_6.0; and its own.
    needed_versions: tuple[tuple[str, str], ...] = ()
    versions: frozenset[str] = frozenset()
    # The symbols that others can link to, and the weak ones among them.
    exports: frozenset[str] = frozenset()
    weak_exports: frozenset[str] = frozenset()
    is_python_module: bool = False
    # It hands HIP code that it gets from elsewhere: ready to run, or as source.
    loads_code: bool = False
    compiles_code: bool = False
    # Its host code is for another CPU than x86-64.
    is_foreign: bool = False
    forms: frozenset[str] = frozenset()
    code_object_versions: frozenset[int] = frozenset()
    kernels: tuple[Kernel, ...] = ()
    kpack: KpackReference | None = None
    # Of a kpack archive: the architectures of each translation unit, by its name.
    kpack_index: Mapping[str, frozenset[str]] = field(default_factory=dict, hash=False)
    # Each form of GPU code in it that we can't read.
    unread: tuple[str, ...] = ()

    @property
    def archs(self) -> list[str]:
        return sort_archs(arch for bundle in self.bundles for arch in bundle)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class PackageInfo:
    """What an artifact says of itself."""

    # wheel, deb, rpm, conan, tar, zip, folder or file.
    format: str = "file"
    name: str = ""
    version: str = ""
    # The source package, which the parts of one build share.
    source: str = ""
    is_source: bool = False
    # The wheels that its extras install, and that are parts of it.
    parts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Artifact:
    path: Path
    files: tuple[str, ...]
    binaries: tuple[Binary, ...]
    package: PackageInfo = PackageInfo()
    size: int = 0


# What the readers refuse, and how they say so.

# One file in an archive, or one bundle, once unpacked.
FILE_SIZE = 16 << 30
# All files of one archive, with those of the archives in it.
TOTAL_SIZE = 64 << 30
FILE_COUNT = 250_000
NESTING = 4
# What is held in memory in one piece: a symbol table, an index, a decompressor's window.
TABLE_SIZE = 128 << 20


class FormatError(ValueError):
    """The bytes are cut short, corrupt, or past a limit."""


class UnknownFormError(FormatError):
    """GPU code that may be sound, in a form that we don't know."""


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise FormatError(f"{what} is larger than the limit of {amount}")


def check_count(files: int) -> None:
    if files > FILE_COUNT:
        raise FormatError(f"it has more than the limit of {FILE_COUNT:,} files")


def counted() -> Iterator[None]:
    """An endless loop over an archive's entries, but for the limit."""
    for files in itertools.count():
        check_count(files)
        yield
