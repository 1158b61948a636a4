"""Finding every ROCm on a machine, or in a folder that holds another system."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.rocm.installation import RUNTIME, WHEEL_PARTS, Installation, matching, resolve

# By these a user names one ROCm, and means no other.
NAMING_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")

_SYSTEM_PREFIXES = ("opt/rocm", "opt/rocm-*", "usr/local", "usr")
_SITE_PACKAGES = (".", "lib*/python3*/site-packages", "lib*/python3*/dist-packages")
# A tree of Spack's has one or two levels above its packages, by its version.
_IN_SPACK = ("hip-[0-9]*", "*/hip-[0-9]*", "*/*/hip-[0-9]*")


@dataclass(frozen=True)
class DetectedRocm:
    installation: Installation
    # The variable that led to it, or `Python` or `system`.
    source: str


def find_installations(
    environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> list[DetectedRocm]:
    """Each once, and first the one that the user most likely means."""
    found: dict[frozenset[Path], DetectedRocm] = {}
    for source, place in _places(environ, root):
        for installation in _under(place, root):
            found.setdefault(frozenset(installation.prefixes), DetectedRocm(installation, source))
    return list(found.values())


def installations_at(path: Path) -> list[Installation]:
    """In a prefix, a Python environment, a tree of Spack's, or the root of a whole system."""
    path = Path(os.path.realpath(path))
    here = list(_under(path, path.parent if path.name == "usr" else Path("/")))
    is_root = _is_merged(path, path) or (not here and matching([path], ["usr", "opt"], path))
    return [found.installation for found in find_installations({}, path)] if is_root else here


def _places(environ: Mapping[str, str], root: Path) -> Iterator[tuple[str, Path]]:
    def listed(variable: str) -> list[Path]:
        words = (os.path.expanduser(word.strip()) for word in environ.get(variable, "").split(":"))
        return [root / os.path.abspath(word).lstrip("/") for word in words if word]

    for variable in NAMING_VARIABLES:
        for place in listed(variable):
            # Before ROCm 6, HIP_PATH was /opt/rocm/hip.
            yield variable, place.parent if place.name == "hip" else place
    for directory in listed("PATH"):
        for program in matching([directory], ["hipcc", "hipconfig", "rocm-sdk"], root)[:1]:
            yield "PATH", resolve(program, root).parents[1]
            yield "PATH", directory.parent
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        yield from ((variable, place) for place in listed(variable))
    if environ and root == Path("/"):
        yield "Python", Path(sys.prefix)
        yield from (("Python", home / ".local") for home in listed("HOME"))
    yield from (("system", place) for place in matching([root], _SYSTEM_PREFIXES, root))
    yield from (("CMAKE_PREFIX_PATH", place) for place in listed("CMAKE_PREFIX_PATH"))
    for directory in listed("LD_LIBRARY_PATH"):
        above = directory.parent
        yield "LD_LIBRARY_PATH", above.parent if directory.name.endswith("-linux-gnu") else above
    yield from (("SPACK_ENV", place / ".spack-env/view") for place in listed("SPACK_ENV"))
    yield from (("SPACK_ROOT", place) for place in listed("SPACK_ROOT"))


def _under(place: Path, root: Path) -> Iterator[Installation]:
    place = resolve(place, root)
    place = place / "usr" if _is_merged(place, root) else place
    # AMD's newer /opt/rocm holds each version as core-X.Y, and has links into one of them.
    cores = [resolve(core, root) for core in matching([place], ["core", "core-[0-9]*"], root)]
    own = Installation(place, root)
    runtime = own.library_file(RUNTIME)
    linked = [core for core in cores if runtime and runtime.is_relative_to(core)]
    wheels = [
        part
        for site in matching([place], _SITE_PACKAGES, root)
        for part in matching([site], WHEEL_PARTS, root)[:1]
    ]
    trees = [tree for tree in matching([place], ["opt/spack", "."], root) if _is_spacks(tree)]
    prefixes = [*(linked or [place]), *cores, *wheels, *matching(trees, _IN_SPACK, root)]
    for prefix in dict.fromkeys(resolve(prefix, root) for prefix in prefixes):
        installation = own if prefix == place else Installation(prefix, root)
        if installation.library_file(RUNTIME) or _has_version_and_more(installation):
            yield installation


def _is_merged(place: Path, root: Path) -> bool:
    """A system's root looks like a prefix, through its links into usr."""
    return resolve(place / "lib", root) == place / "usr/lib"


def _is_spacks(tree: Path) -> bool:
    return os.path.isdir(tree / ".spack-db")


def _has_version_and_more(installation: Installation) -> bool:
    """A broken ROCm counts, but not the version file that an uninstalled one left."""
    has_parts = installation.library_directories or installation.matching("include/hip")
    return bool(has_parts and installation.version())
