"""Reads releases.toml: where AMD publishes a ROCm release, and how it is packaged."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version

from hipship.rocm.architectures import gpus_of
from hipship.util import settings
from hipship.util.errors import BadInputError
from hipship.util.files import read_data_file


@dataclass(frozen=True)
class SigningKey:
    url: str
    fingerprint: str


@dataclass(frozen=True)
class Channel:
    """One of AMD's apt repositories, or a series of them. releases.toml explains the fields."""

    since: str
    url: str
    suite: str
    key: SigningKey
    # The code name of the Debian release on which its packages are installed.
    base: str
    is_classic: bool = False
    families: Sequence[str] = ()
    emulator: str = ""

    @property
    def libstdcxx(self) -> str:
        """The package with the C++ library of the base's default GCC."""
        return str(_table()["libstdcxx"][self.base])

    def url_of(self, release: str) -> str:
        """Return the URL of the repository that has a release such as 6.4.2."""
        return mirrored(self.url.format(directory=release.removesuffix(".0")))

    def families_of(self, archs: Iterable[str]) -> list[str]:
        """Return the families that have packages for these architectures, in their order."""
        found = []
        for arch in archs:
            for gpu in gpus_of(arch):
                found += [name for name in (gpu, f"{gpu[:-1]}x") if name in self.families]
        return list(dict.fromkeys(found))


@functools.cache
def _table() -> dict[str, Any]:
    return read_data_file(__file__, "releases.toml")


def channel_of(rocm: str) -> Channel:
    """Return the channel of a ROCm version such as 7.2. The last one has all newer versions."""
    rows = _table()["channels"]
    for row in reversed(rows):
        if Version(row["since"]) <= Version(rocm):
            return Channel(**row | {"key": SigningKey(**_table()["keys"][row["key"]])})
    raise BadInputError(
        f"the amd provider has ROCm {rows[0]['since']} and later, not {rocm}",
        "Debian's ROCm 5.7 is the SDK 5.7. For another, define an image SDK or a local one.",
    )


def last_patch_of(rocm: str) -> str:
    """Return the last known patch release of a classic ROCm version: 6.4.4 for 6.4."""
    return str(_table()["last-patch"].get(rocm, f"{rocm}.0"))


def debian_rocm_patterns() -> list[str]:
    """Return patterns that match the names of Debian's own ROCm packages."""
    return list(_table()["debian-rocm"])


def mirrored(url: str) -> str:
    """Return one of AMD's URLs, with HIPSHIP_AMD_MIRROR in place of its scheme and host."""
    mirror = settings.amd_mirror()
    return mirror + urlsplit(url).path if mirror else url
