"""Finds the ROCm installations and GPUs of a machine, or of a system in a directory."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.rocm.installation import RUNTIME, WHEEL_PARTS, Installation, matching, resolve
from hipship.rocm.kfd import AmdGpu, find_amd_gpus, visible_gpus
from hipship.util import progress

# The variables with which a user selects one ROCm.
NAMING_VARIABLES = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")

_SYSTEM_PREFIXES = ("opt/rocm", "opt/rocm-*", "usr/local", "usr")
_SITE_PACKAGES = (".", "lib*/python3*/site-packages", "lib*/python3*/dist-packages")
# Depending on Spack's version, its tree has one or two levels above the packages.
_IN_SPACK = ("hip-[0-9]*", "*/hip-[0-9]*", "*/*/hip-[0-9]*")


@dataclass(frozen=True)
class DetectedRocm:
    installation: Installation
    # The variable that led to it, or `Python` or `system`.
    source: str


def find_installations(
    environ: Mapping[str, str] = os.environ, root: Path = Path("/")
) -> list[DetectedRocm]:
    """Return each ROCm installation once, starting with the one that the user most likely means."""
    found: dict[frozenset[Path], DetectedRocm] = {}
    for source, place in _candidates(environ, root):
        for installation in _installations_under(place, root):
            found.setdefault(frozenset(installation.prefixes), DetectedRocm(installation, source))
    return list(found.values())


def installations_at(path: Path) -> list[Installation]:
    """Return the installations in a prefix, Python environment, Spack tree or system root."""
    path = Path(os.path.realpath(path))
    here = list(_installations_under(path, path.parent if path.name == "usr" else Path("/")))
    if _is_merged_usr(path, path) or (not here and matching([path], ["usr", "opt"], path)):
        return [found.installation for found in find_installations({}, path)]
    return here


def amd_gpus(environment: Mapping[str, str], system: Path = Path("/")) -> list[AmdGpu]:
    """Return the usable GPUs. The kernel names them, so HSA_OVERRIDE_GFX_VERSION has no effect."""
    found = find_amd_gpus(system)
    for gpu in found:
        if gpu.refusal:
            progress.note(f"a {gpu.arch} GPU can't be used: {gpu.refusal}")
    return visible_gpus(found, environment)


def prefix_above(library_directory: Path) -> Path:
    above = library_directory.parent
    return above.parent if library_directory.name.endswith("-linux-gnu") else above


def _candidates(environ: Mapping[str, str], root: Path) -> Iterator[tuple[str, Path]]:
    """Yield (source, directory) for each place that may hold a ROCm. A source is like ROCM_PATH."""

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
        yield "LD_LIBRARY_PATH", prefix_above(directory)
    yield from (("SPACK_ENV", place / ".spack-env/view") for place in listed("SPACK_ENV"))
    yield from (("SPACK_ROOT", place) for place in listed("SPACK_ROOT"))


def _installations_under(place: Path, root: Path) -> Iterator[Installation]:
    place = resolve(place, root)
    place = place / "usr" if _is_merged_usr(place, root) else place
    # Whichever of the wheels is named, a build needs the tree of the devel wheel.
    if Installation(place, root).layout == "wheels":
        place = next(iter(matching([place.parent], WHEEL_PARTS, root)), place)
    # AMD's newer /opt/rocm holds each version as core-X.Y, and has links into one of them.
    cores = [resolve(core, root) for core in matching([place], ["core", "core-[0-9]*"], root)]
    own = Installation(place, root)
    runtime = own.library_file(RUNTIME)
    linked = [core for core in cores if runtime and runtime.is_relative_to(core)]
    sites = matching([place], _SITE_PACKAGES, root)
    wheels = [part for site in sites for part in matching([site], WHEEL_PARTS, root)[:1]]
    candidates = matching([place], ["opt/spack", "."], root)
    trees = [tree for tree in candidates if os.path.isdir(tree / ".spack-db")]
    prefixes = [*(linked or [place]), *cores, *wheels, *matching(trees, _IN_SPACK, root)]
    for prefix in dict.fromkeys(resolve(prefix, root) for prefix in prefixes):
        installation = own if prefix == place else Installation(prefix, root)
        if installation.library_file(RUNTIME) or _has_version_and_files(installation):
            yield installation


def _is_merged_usr(place: Path, root: Path) -> bool:
    """Tell whether `place` is a system root that looks like a prefix, as lib links to usr/lib."""
    return resolve(place / "lib", root) == place / "usr/lib"


def _has_version_and_files(installation: Installation) -> bool:
    """Tell whether this is a ROCm, even a broken one, and not just a leftover version file."""
    has_parts = installation.library_directories or installation.matching("include/hip")
    return bool(has_parts and installation.version())
