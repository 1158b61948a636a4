"""Checks the environment variables of this machine, and the tools that hipship needs."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hipship.doctor.findings import finding
from hipship.doctor.machine import (
    WITH_KERNEL_FILES,
    MachineInfo,
    describe,
    holds_library,
    kernel_variable,
)
from hipship.rocm.detect import NAMING_VARIABLES, DetectedRocm, find_installations
from hipship.rocm.installation import Installation, matching, resolve
from hipship.util import namespaces, process, settings
from hipship.util.errors import MachineError
from hipship.util.findings import Finding

# Environment variables that send a program to another ROCm than the user thinks.

# From hipblaslt/library/gfx942, or rocblas/5/library, up to the library itself.
_LEVELS_ABOVE_KERNELS = 4


def check_variables(machine: MachineInfo) -> Iterator[Finding]:
    yield from _check_prefixes(machine)
    yield from _check_library_path(machine)
    for stem in WITH_KERNEL_FILES:
        if named := machine.environ.get(kernel_variable(stem)):
            yield from _check_kernel_path(machine, stem, named)
    if text := machine.environ.get("HSA_OVERRIDE_GFX_VERSION"):
        others = sorted({gpu.arch for gpu in machine.gpus} - {machine.override})
        if not machine.override:
            message = f"HSA_OVERRIDE_GFX_VERSION={text!r} is not of the form 11.0.0"
            yield finding("gfx-override", "warning", message)
        elif others or not machine.gpus:
            which = " and ".join(others) or "every GPU"
            message = f"HSA_OVERRIDE_GFX_VERSION={text} makes {which} run {machine.override}'s code"
            yield finding("gfx-override", "warning", message)


def _check_prefixes(machine: MachineInfo) -> Iterator[Finding]:
    named: dict[str, Installation] = {}
    for name in filter(machine.environ.get, NAMING_VARIABLES):
        found = find_installations({name: machine.environ[name]}, machine.root)
        if own := [each.installation for each in found if each.source == name]:
            named[name] = own[0]
        else:
            message = f"{name}={machine.environ[name]} holds no ROCm"
            yield finding("rocm-path-invalid", "warning", message)
    for first, meant in list(named.items())[:1]:
        for name, other in named.items():
            if other.release() != meant.release():
                message = f"{first} names {describe(meant)}, but {name} names {describe(other)}"
                yield finding("rocm-path-mismatch", "warning", message)
        taken = _taken_instead_of(meant, machine)
        if taken and not set(taken.library_directories) & set(_library_path(machine)):
            message = f"{first} names {describe(meant)}, but the loader takes {describe(taken)}"
            yield finding("rocm-path-mismatch", "warning", message)


def _taken_instead_of(meant: Installation, machine: MachineInfo) -> Installation | None:
    """One with another soname is in nobody's way."""
    runtime = meant.libraries().get("amdhip64")
    file = machine.runtimes.get(runtime.soname) if runtime else None
    taken = machine.owner_of(file) if file else None
    return taken if taken and taken.release() != meant.release() else None


def _library_path(machine: MachineInfo) -> list[Path]:
    return list(dict.fromkeys(resolve(each, machine.root) for each in machine.loader.library_path))


def _check_library_path(machine: MachineInfo) -> Iterator[Finding]:
    """Against the ROCm that is meant: the first that anything else names, else its own first."""
    if not machine.installations:
        return
    meant = machine.installations[0]
    whose = "the system" if meant.source in ("system", "loader") else meant.source
    for directory in _library_path(machine):
        for other in machine.installations_around(directory)[:1]:
            if other.release() != meant.installation.release():
                message = (
                    f"LD_LIBRARY_PATH has {directory}, of ROCm {other.release()}, "
                    f"but {whose} has {describe(meant.installation)}"
                )
                yield finding("library-path-mismatch", "warning", message)
            elif bundled := _bundled_elsewhere(machine, directory):
                message = (
                    f"LD_LIBRARY_PATH has {directory}, "
                    f"whose libraries may displace those of {bundled}"
                )
                yield finding("library-path-mismatch", "warning", message)


def _bundled_elsewhere(machine: MachineInfo, directory: Path) -> Path | None:
    homes = [runtime.parent for runtime in machine.python_runtimes]
    owners = [machine.owner_of(runtime) for runtime in machine.python_runtimes]
    is_theirs = directory in homes or any(
        each and directory in each.library_directories for each in owners
    )
    return None if is_theirs else next(iter(homes), None)


def _check_kernel_path(machine: MachineInfo, stem: str, named: str) -> Iterator[Finding]:
    directory = resolve(machine.loader.place(named), machine.root)
    setting = f"{kernel_variable(stem)}={named}"
    if not matching(
        [directory], ("Tensile*", "Kernels*", "*/Tensile*", "*/Kernels*"), machine.root
    ):
        lack = "holds no kernel files" if os.path.isdir(directory) else "is no folder"
        yield finding("tensile-path-mismatch", "warning", f"{setting} {lack}")
        return
    above = list(directory.parents)[:_LEVELS_ABOVE_KERNELS]
    home = next((each for each in above if matching([each], [f"{stem}*.so*"], machine.root)), None)
    theirs = machine.installations_around(home) if home else []
    for user in _users_of(machine, stem):
        owner = next(iter(machine.installations_around(user)), None)
        is_same_release = owner and theirs and theirs[0].release() == owner.release()
        # Debian keeps the folders of several versions beside one library.
        own = owner.kernel_directories(stem) if owner else [user]
        if not any(map(directory.is_relative_to, own)) and (user == home or not is_same_release):
            origin = (
                f"belongs to {describe(theirs[0])}" if theirs and user != home else "is not its own"
            )
            message = (
                f"{stem} of {describe(owner) if owner else user} gets {setting}, which {origin}"
            )
            yield finding("tensile-path-mismatch", "warning", message)


def _users_of(machine: MachineInfo, stem: str) -> list[Path]:
    """The folders of the copies of that library that programs would get."""
    installations = [*machine.taken, *(each.installation for each in machine.installations[:1])]
    files = [installation.library_file(stem) for installation in installations]
    homes = [runtime.parent for runtime in machine.python_runtimes]
    files += matching(homes, [f"{stem}*.so*"], machine.root)
    return list(dict.fromkeys(file.parent for file in files if file))


# What hipship itself needs to install SDKs and build in them.

_PROGRAMS = ("bwrap", "mmdebstrap", "apt-get", "dpkg-deb", "git", "patch", "setpriv", "unshare")
_ROOM_FOR_AN_SDK = 6 << 30


@dataclass(frozen=True)
class ToolCheck:
    name: str
    ok: bool
    detail: str


def check_needs() -> tuple[list[ToolCheck], list[Finding]]:
    """Warnings only: audit and diff need none of it, and a local SDK needs little."""
    needs, findings = [], []
    for program in (*_PROGRAMS, *(() if namespaces.is_root() else ("newuidmap",))):
        try:
            needs.append(ToolCheck(program, True, process.tool(program)))
        except MachineError as error:
            needs.append(ToolCheck(program, False, "not installed"))
            findings.append(finding("build-tool-missing", "warning", error.message, error.remedy))
    if all(need.ok for need in needs if need.name in ("bwrap", "setpriv", "unshare", "newuidmap")):
        try:
            namespaces.with_all_ids()
            needs.append(ToolCheck("user namespaces", True, "allowed"))
        except MachineError as error:
            needs.append(ToolCheck("user namespaces", False, error.message))
            findings.append(finding("no-sandbox", "warning", error.message, error.remedy))
    needs.append(cache := _cache())
    if not cache.ok:
        findings.append(finding("no-room", "warning", f"the cache, {cache.detail}"))
    return needs, findings


def _cache() -> ToolCheck:
    directory = settings.cache_directory().absolute()
    existing = next(each for each in (directory, *directory.parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return ToolCheck("cache", False, f"{directory}, can't be written")
    free = shutil.disk_usage(existing).free
    return ToolCheck(
        "cache", free >= _ROOM_FOR_AN_SDK, f"{directory}, has {free / 1e9:.0f} GB free"
    )


# What `hipship doctor` says of the machine.


def examine(machine: MachineInfo) -> tuple[dict[str, Any], list[Finding]]:
    needs, for_building = check_needs()
    facts = {
        "gpus": [
            {"arch": gpu.arch, "usable": gpu.is_usable, "reason": gpu.why_not_usable}
            for gpu in machine.gpus
        ],
        "kfd": {"usable": not machine.kfd, "reason": machine.kfd or None},
        "installations": [_describe(found, machine) for found in machine.installations],
        "loader": [
            {"soname": soname, "path": str(file), **asdict(machine.trial(file))}
            for soname, file in machine.runtimes.items()
        ],
        "python": {
            "environment": machine.environment and str(machine.environment),
            "runtimes": list(map(str, machine.python_runtimes)),
        },
        "build": list(map(asdict, needs)),
    }
    return facts, [*machine.findings(), *check_variables(machine), *for_building]


def _describe(found: DetectedRocm, machine: MachineInfo) -> dict[str, Any]:
    installation = found.installation
    return {
        "path": str(installation.prefix),
        "rocm": installation.version(),
        "release": installation.release(),
        "layout": installation.layout,
        "source": found.source,
        "taken": any(holds_library(installation, file) for file in machine.runtimes.values()),
        "libraries": {name: asdict(each) for name, each in installation.libraries().items()},
    }
