"""Which libraries are ROCm's, and what their sonames are in AMD's releases."""

import functools
import re
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipship.base.files import read_table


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
