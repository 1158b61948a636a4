"""Which ROCm releases can have the libraries that a binary needs."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import Version

from hipship.rocm.libraries import amd_soname, debian_soname, is_rocm_library, stem_of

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
