"""ROCm's libraries: their sonames, their kernel files, and the releases that have them."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipship.rocm.releases import LATER, RELEASES, CodeFormat, first_with_hip
from hipship.util.files import read_data_file

# The libraries that load kernel files at run time, and the names of those files.
WITH_KERNEL_FILES = ("librocblas", "libhipblaslt")
_IN_KERNEL_DIRECTORY = re.compile(
    r"(^|/)((roc|hip)(blas|sparse)(lt)?/([^/]+/)?library/|Tensile[^/]*$)"
)
_MAIN_KERNEL_FILE = re.compile(
    r"(?:Kernels\.so-000-|TensileLibrary_(?:lazy_)?)"
    r"(gfx[0-9a-f]+(?:(?:-\d+)?-generic|-strict)?)[^/]*$"
)


@functools.cache
def _table() -> dict[str, Any]:
    return read_data_file(__file__, "libraries.toml")


def rocm_libraries() -> list[str]:
    """Return the libraries that the table names one by one, such as librocblas."""
    return [stem for stem in _table() if "*" not in stem]


def rocm_library_patterns() -> list[str]:
    """Return shell patterns that match the files of all of ROCm's libraries."""
    return [f"{stem}.so*" for stem in _table()]


@functools.cache
def _row(stem: str) -> dict[str, Any] | None:
    """Return what the table says about a library, under its name or a pattern, or else None."""
    for pattern in (stem, *_table()):
        if pattern in _table() and fnmatchcase(stem, pattern):
            return dict(_table()[pattern])
    return None


def _fact(stem: str, key: str, default: Any = None) -> Any:
    return (_row(stem) or {}).get(key, default)


def stem_of(filename: str) -> str:
    """Return `librocblas` for `librocblas.so.5`, and for auditwheel's name for a copy of it."""
    return re.sub(r"(-[0-9a-f]{8})?\.so(\..*)?$", "", filename)


def is_rocm_library(filename: str) -> bool:
    return ".so" in filename and _row(stem_of(filename)) is not None


def kernel_directory_of(stem: str) -> str | None:
    directory: str | None = _fact(stem, "kernels")
    return directory


def loads_kernel_files(library: str) -> bool:
    return is_rocm_library(library) and bool(kernel_directory_of(stem_of(library)))


def is_kernel_file(path: str) -> bool:
    """Tell whether a path is a kernel file of rocBLAS or the like. Each GPU has different ones."""
    return bool(_IN_KERNEL_DIRECTORY.search(path) or _MAIN_KERNEL_FILE.search(path))


def kernel_file_archs(files: Iterable[str]) -> list[str]:
    return sorted({found[1] for file in files if (found := _MAIN_KERNEL_FILE.search(file))})


def shipped_archs(library: str, files: Iterable[str]) -> list[str]:
    """Return the GPUs for which `files` has kernel files of a library such as rocBLAS."""
    directory = f"/{kernel_directory_of(stem_of(library))}/"
    return kernel_file_archs(file for file in files if directory in f"/{file}")


def effect_of_missing_kernels(library: str) -> str:
    is_fatal = stem_of(library) == "librocblas"
    return "it aborts the process at the first GEMM" if is_fatal else "its calls fail"


def amd_soname(soname: str, rocm: str) -> str | None:
    """Return the soname that a library has in AMD's ROCm of version `rocm`, or None if unknown."""
    return _soname_of("amd", stem_of(soname), rocm)


@functools.cache
def _soname_of(vendor: str, stem: str, rocm: str) -> str | None:
    for versions, number in _fact(stem, vendor, {}).items():
        if SpecifierSet(versions).contains(rocm):
            return f"{stem}.so.{number}"
    return None


def amd_kernel_archs(soname: str, rocm: str) -> list[str] | None:
    """Return the GPUs that a library of AMD's ROCm should have kernel files for, if known."""
    if Version(rocm) >= Version(LATER):
        return None
    lists = _fact(stem_of(soname), "amd-archs", {})
    earlier = [release for release in lists if Version(release) <= Version(rocm)]
    return lists.get(max(earlier, key=Version, default=""), "").split() or None


def differences_from_amd(needs: list[str], rocm: str) -> dict[str, str | None]:
    """Map each needed ROCm soname that differs in AMD's release to AMD's, or to None if unknown."""
    amd = {soname: amd_soname(soname, rocm) for soname in needs if is_rocm_library(soname)}
    return {soname: theirs for soname, theirs in amd.items() if theirs != soname}


def _number(soname: str | None) -> int | None:
    found = re.search(r"\.so\.(\d{1,9})", soname or "", re.ASCII)
    return int(found[1]) if found else None


@functools.cache
def may_have(release: str, soname: str, *, only_amd: bool = False) -> bool:
    """Tell whether a ROCm release, AMD's or Debian's, could ship this soname.

    Where the table has no entry, soname numbers are only assumed never to fall between releases.
    """
    if Version(release) < Version(_fact(stem_of(soname), "since", "0")):
        return False
    number = _number(soname)
    if number is None or not is_rocm_library(soname):
        return True
    if not only_amd and _number(_soname_of("debian", stem_of(soname), release)) == number:
        return True
    if (stated := _number(amd_soname(soname, release))) is not None:
        return stated == number
    for other in RELEASES:
        known = _number(amd_soname(soname, other))
        is_earlier = Version(other) < Version(release)
        if known is not None and (known > number if is_earlier else known < number):
            return False
    return True


def _first_with_symbol_version(library: str, symbol_version: str) -> str | None:
    """Return the release that a symbol version of the HIP runtime names: 6.2 for hip_6.2."""
    found = re.fullmatch(r"hip_(\d{1,3}\.\d{1,3})", symbol_version, re.ASCII)
    return first_with_hip(found[1]) if found and stem_of(library) == "libamdhip64" else None


@dataclass(frozen=True)
class RocmNeeds:
    """What binaries need of a ROCm: sonames, symbols, and a runtime that loads their GPU code."""

    sonames: frozenset[str]
    # The first release with the symbols.
    since: Version
    code: frozenset[CodeFormat]

    @staticmethod
    def of(
        sonames: Iterable[str],
        versions: Iterable[tuple[str, str]] = (),
        code: Iterable[CodeFormat] = (),
    ) -> "RocmNeeds":
        firsts = [_first_with_symbol_version(library, version) for library, version in versions]
        since = max(map(Version, filter(None, firsts)), default=Version("0"))
        return RocmNeeds(frozenset(filter(is_rocm_library, sonames)), since, frozenset(code))

    @property
    def is_any(self) -> bool:
        """Whether the binaries link no ROCm library and need no minimum ROCm release."""
        return not (self.sonames or self.since.major or self.code)

    def links_with(self, release: str, *, only_amd: bool = False) -> bool:
        """Tell whether a release could have the sonames and the symbols."""
        return Version(release) >= self.since and all(
            may_have(release, soname, only_amd=only_amd) for soname in self.sonames
        )

    def may_fit(self, release: str) -> bool:
        """Tell whether nothing that we know rules a release out."""
        return self.links_with(release) and all(code.may_load_on(release) for code in self.code)

    def releases(self) -> list[str]:
        """Return the releases that the binaries link with, and that are known to load the code."""
        linking = filter(self.links_with, RELEASES)
        return [release for release in linking if all(code.loads_on(release) for code in self.code)]
