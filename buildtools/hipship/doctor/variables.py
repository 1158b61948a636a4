"""Environment variables that send a program to another ROCm than the user thinks."""

import os
from collections.abc import Iterator
from pathlib import Path

from hipship.base.findings import Finding
from hipship.doctor.findings import finding
from hipship.doctor.machine import WITH_KERNEL_FILES, MachineInfo, describe, kernel_variable
from hipship.rocm.detect import NAMING_VARIABLES, find_installations
from hipship.rocm.layout import Installation
from hipship.rocm.rooted import matching, resolve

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
