"""Reads AMD's kpack format, which moves a binary's GPU code into separate archives."""

import posixpath
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from glob import escape

from hipship.binary.bundles import arch_of
from hipship.binary.model import Artifact, Binary, FormatError, KpackReference, UnknownFormError
from hipship.binary.streams import Region, unpack_map

MAGIC = b"KPAK"
SECTION = ".rocm_kpack_ref"
_ANY_ARCH = "@GFXARCH@"


def read_reference(section: Region) -> KpackReference:
    try:
        fields = unpack_map(section, f"the section {SECTION}")
    except FormatError:
        fields = {}
    name, paths = fields.get("kernel_name"), fields.get("kpack_search_paths")
    if not (isinstance(name, str) and isinstance(paths, list)):
        raise UnknownFormError("a kpack reference in an unknown form")
    return KpackReference(name, tuple(map(str, paths)))


def read_index(archive: Region) -> dict[str, frozenset[str]]:
    """Map the name of each translation unit in a kpack archive to its GPU architectures."""
    version, offset = archive.unpack("<4xIQ")
    if version != 1:
        raise UnknownFormError(f"a kpack archive of unknown version {version}")
    index = unpack_map(archive.part(offset), "the kpack archive's index").get("toc")
    if not isinstance(index, dict) or not all(isinstance(unit, dict) for unit in index.values()):
        raise FormatError("the kpack archive's index is corrupt")
    return {
        str(name): frozenset(arch_of(f"-{arch}") or "" for arch in archs)
        for name, archs in index.items()
    }


def patterns_of(binary: Binary) -> list[str]:
    """Return globs for the .kpack files with a binary's GPU code, relative to its artifact."""
    directory = posixpath.dirname(binary.path)
    return [
        escape(posixpath.normpath(posixpath.join(directory, path))).replace(_ANY_ARCH, "*")
        for path in (binary.kpack.search_paths if binary.kpack else ())
    ]


def resolved(artifact: Artifact, others: Iterable[Binary]) -> Artifact:
    """Return the artifact with its binaries' GPU code filled in from .kpack files in `others`."""
    archives = [binary for binary in others if binary.kpack_index]
    binaries = tuple(_with_bundles(binary, archives) for binary in artifact.binaries)
    return replace(artifact, binaries=binaries)


def _with_bundles(binary: Binary, archives: list[Binary]) -> Binary:
    if not binary.kpack:
        return binary
    patterns = patterns_of(binary)
    units: dict[str, frozenset[str]] = {}
    for archive in archives:
        if any(fnmatchcase(archive.path, pattern) for pattern in patterns):
            for unit, archs in archive.kpack_index.items():
                # A binary of several translation units has the entries NAME#0, NAME#1 and so on.
                if binary.kpack.name in (unit, unit.rpartition("#")[0]):
                    units[unit] = units.get(unit, frozenset()) | archs
    return replace(binary, bundles=tuple(units.values())) if units else binary
