"""ROCm's libraries, their sonames, and the releases that have them."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipship.util.files import read_table

# Which libraries are ROCm's, and what their sonames are in AMD's releases.


@functools.cache
def _table() -> dict[str, Any]:
    return read_table(__file__, "libraries.toml")


def rocm_libraries() -> list[str]:
    return list(_table())


def stem_of(filename: str) -> str:
    """`librocblas` for `librocblas.so.5`, and for the name that auditwheel gives a copy of it."""
    return re.sub(r"(-[0-9a-f]{8})?\.so(\..*)?$", "", filename)


def is_rocm_library(filename: str) -> bool:
    return ".so" in filename and stem_of(filename) in _table()


def kernel_directory_of(stem: str) -> str | None:
    directory: str | None = _table()[stem].get("kernels")
    return directory


def amd_soname(soname: str, rocm: str) -> str | None:
    """That library's soname in AMD's release of this version, if we know it."""
    return _soname_of("amd", stem_of(soname), rocm)


def debian_soname(soname: str, rocm: str) -> str | None:
    """None where it is AMD's."""
    return _soname_of("debian", stem_of(soname), rocm)


@functools.cache
def _soname_of(vendor: str, stem: str, rocm: str) -> str | None:
    for versions, number in _table()[stem].get(vendor, {}).items():
        if SpecifierSet(versions).contains(rocm):
            return f"{stem}.so.{number}"
    return None


def amd_kernel_archs(soname: str, rocm: str) -> list[str] | None:
    """A forecast for a machine whose files can't be read. None if there is none."""
    lists = _table()[stem_of(soname)].get("amd-archs", {})
    since = max((each for each in lists if Version(each) <= Version(rocm)), key=Version, default="")
    return lists.get(since, "").split() or None


def differences_from_amd(needs: list[str], rocm: str) -> dict[str, str | None]:
    """Each needed ROCm soname that AMD's release may not have, and what it has instead."""
    amd = {soname: amd_soname(soname, rocm) for soname in needs if is_rocm_library(soname)}
    return {soname: theirs for soname, theirs in amd.items() if theirs != soname}


# Which ROCm releases can have the libraries that a binary needs.

# The first stands for all before it too, and the last for all after it.
RELEASES = (
    "4.5",
    *(f"5.{minor}" for minor in range(8)),
    *(f"6.{minor}" for minor in range(5)),
    *(f"7.{minor}" for minor in (0, 1, 2, *range(9, 16))),
    "10.0",
)
# The first release that loads each version of code object, from LLVM's release notes.
_FIRST_WITH_CODE_OBJECT = {6: "6.3"}


def _number(soname: str | None) -> int | None:
    found = re.search(r"\.so\.(\d{1,9})", soname or "", re.ASCII)
    return int(found[1]) if found else None


@functools.cache
def may_have(release: str, soname: str, *, only_amds: bool = False) -> bool:
    """Where the table is silent, any number will do that keeps them rising with the releases."""
    number = _number(soname)
    if number is None or not is_rocm_library(soname):
        return True
    if not only_amds and _number(debian_soname(soname, release)) == number:
        return True
    if (stated := _number(amd_soname(soname, release))) is not None:
        return stated == number
    return all(
        known <= number if Version(other) < Version(release) else known >= number
        for other in RELEASES
        if (known := _number(amd_soname(soname, other))) is not None
    )


def first_with_version(library: str, symbol_version: str) -> str | None:
    """The runtime names its symbols' versions after the release that brought them: hip_6.2."""
    found = re.fullmatch(r"hip_(\d{1,3}\.\d{1,3})", symbol_version, re.ASCII)
    return found[1] if found and stem_of(library) == "libamdhip64" else None


def first_with_code_object(version: int) -> str | None:
    """None for the old versions. One that is newer than our table needs at least its newest."""
    known = [each for each in _FIRST_WITH_CODE_OBJECT if each <= version]
    return _FIRST_WITH_CODE_OBJECT[max(known)] if known else None


@dataclass(frozen=True)
class RocmNeeds:
    """ROCm's sonames, and the least release that has all the symbols and loads all the code."""

    sonames: frozenset[str]
    since: Version

    @staticmethod
    def of(
        sonames: Iterable[str],
        versions: Iterable[tuple[str, str]] = (),
        code_objects: Iterable[int] = (),
    ) -> "RocmNeeds":
        firsts = [first_with_version(*each) for each in versions]
        firsts += map(first_with_code_object, code_objects)
        since = max(map(Version, filter(None, firsts)), default=Version("0"))
        return RocmNeeds(frozenset(filter(is_rocm_library, sonames)), since)

    @property
    def is_any(self) -> bool:
        """Nothing ties it to ROCm, or to a release."""
        return not self.sonames and not self.since.major

    def fit(self, release: str, *, only_amds: bool = False) -> bool:
        return (Version(release) >= self.since or release == RELEASES[-1]) and all(
            may_have(release, soname, only_amds=only_amds) for soname in self.sonames
        )

    def releases(self, *, only_amds: bool = False) -> list[str]:
        return [release for release in RELEASES if self.fit(release, only_amds=only_amds)]


def bounds(releases: Iterable[str]) -> tuple[str | None, str | None]:
    """Of one release or more. None is an open end."""
    least, most = min(releases := list(releases), key=Version), max(releases, key=Version)
    return None if least == RELEASES[0] != most else least, None if most == RELEASES[-1] else most


def in_words(releases: list[str]) -> str:
    if not releases:
        return "none"
    least, most = bounds(releases)
    if least and most:
        return least if least == most else f"{least} to {most}"
    return f"{least} or later" if least else f"up to {most}" if most else "any"


# The name by which the loader knows an installed library.


def soname_of(file: Path, names: Sequence[str]) -> str:
    """As the file states it. If it can't be read, the shortest of its names with a version."""
    # Slow to import, and a cached run reads no ELF.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    try:
        with file.open("rb") as stream:
            for section in ELFFile(stream).iter_sections("SHT_DYNAMIC"):
                assert isinstance(section, DynamicSection)
                for tag in section.iter_tags("DT_SONAME"):
                    return str(vars(tag)["soname"])
    except (ELFError, OSError, OverflowError, ValueError):
        pass
    return min((name for name in names if ".so." in name), key=len, default=file.name)
