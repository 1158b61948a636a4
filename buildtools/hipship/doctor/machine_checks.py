"""Checks this machine's GPUs, HIP runtimes, environment variables and build tools."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hipship.doctor.findings import finding
from hipship.doctor.machine import MachineInfo, describe, holds_library, kernel_variable
from hipship.rocm import kfd
from hipship.rocm.architectures import runs_on
from hipship.rocm.detect import NAMING_VARIABLES, DetectedRocm, find_installations
from hipship.rocm.installation import Installation, matching, resolve
from hipship.rocm.libraries import WITH_KERNEL_FILES, effect_of_missing_kernels
from hipship.util import namespaces, process, settings
from hipship.util.errors import MachineError
from hipship.util.findings import Finding

# From hipblaslt/library/gfx942, or rocblas/5/library, up to the library itself.
_LEVELS_ABOVE_KERNELS = 4
_PROGRAMS = ("bwrap", "mmdebstrap", "apt-get", "dpkg-deb", "git", "patch", "setpriv", "unshare")
_SDK_SIZE = 6 << 30


@dataclass(frozen=True)
class ToolCheck:
    name: str
    ok: bool
    detail: str


def inspect_machine(machine: MachineInfo) -> tuple[dict[str, Any], list[Finding]]:
    """Return the JSON document and the findings of `hipship doctor` without a file."""
    tools, for_building = _check_build_tools()
    facts = {
        "gpus": [_describe_gpu(gpu, machine) for gpu in machine.gpus],
        "kfd": {"usable": not machine.kfd_error, "reason": machine.kfd_error or None},
        "installations": [
            _describe_installation(found, machine) for found in machine.installations
        ],
        "loader": [
            {"soname": soname, "path": str(file), **asdict(machine.load(file))}
            for soname, file in machine.runtimes.items()
        ],
        "python": {
            "environment": str(machine.python_environment) if machine.python_environment else None,
            "runtimes": list(map(str, machine.python_runtimes)),
        },
        "build": list(map(asdict, tools)),
    }
    return facts, [*check_machine(machine), *for_building]


def _describe_installation(found: DetectedRocm, machine: MachineInfo) -> dict[str, Any]:
    installation = found.installation
    return {
        "path": str(installation.prefix),
        "rocm": installation.version(),
        "release": installation.release(),
        "layout": installation.layout,
        "source": found.source,
        "taken": any(holds_library(installation, file) for file in machine.runtimes.values()),
        "libraries": {name: asdict(library) for name, library in installation.libraries().items()},
    }


def _describe_gpu(gpu: kfd.AmdGpu, machine: MachineInfo) -> dict[str, Any]:
    is_usable = gpu in machine.usable_gpus
    reason = gpu.refusal or "hidden by a *_VISIBLE_DEVICES variable"
    return {"arch": gpu.arch, "usable": is_usable, "reason": None if is_usable else reason}


def check_machine(machine: MachineInfo) -> Iterator[Finding]:
    """Check whether HIP programs can run here, and with the ROCm that the user expects."""
    yield from _check_gpus(machine)
    yield from _check_runtimes(machine)
    if len(runtimes := machine.python_runtimes) > 1:
        listed = " and ".join(map(str, runtimes))
        message = f"the Python environment has {len(runtimes)} HIP runtimes: {listed}"
        yield finding("two-runtimes", "warning", message)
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


def _check_gpus(machine: MachineInfo) -> Iterator[Finding]:
    if not machine.gpus:
        message = f"the kernel shows no AMD GPU ({machine.kfd_error or 'none'})"
        yield finding("no-gpu", "warning", message)
    one_opens = any(not gpu.refusal for gpu in machine.gpus)
    for gpu in machine.gpus:
        if gpu.refusal:
            message = f"the {gpu.arch} GPU can't be used: {gpu.refusal}"
            yield finding("gpu-denied", "warning" if one_opens else "error", message)
    if one_opens and not machine.usable_archs:
        names = kfd.variables_in_force(machine.environ)
        values = " and ".join(f"{name}={machine.environ[name]!r}" for name in names)
        yield finding("gpu-hidden", "warning", f"with {values}, programs see no GPU")


def _check_runtimes(machine: MachineInfo) -> Iterator[Finding]:
    if not (machine.installations or machine.python_runtimes or machine.runtimes):
        yield finding("no-rocm", "note", "no ROCm is installed")
    elif not (machine.runtimes or machine.python_runtimes):
        prefix = machine.installations[0].installation.prefix
        message = f"the loader finds no HIP runtime: a program needs an RPATH to use {prefix}"
        yield finding("runtime-off-path", "warning", message)
    for file in machine.runtimes.values():
        loaded = machine.load(file)
        if loaded.error:
            yield finding("runtime-broken", "error", f"{file} doesn't load: {loaded.error}")
        elif loaded.devices == 0 and machine.usable_archs:
            message = f"{file} finds no GPU, though the kernel shows {machine.usable_archs[0]}"
            yield finding("gpu-unsupported", "error", message)
    for installation in machine.loaded_installations:
        for library in filter(None, map(installation.library_file, WITH_KERNEL_FILES)):
            archs, effect = machine.kernel_archs(library), effect_of_missing_kernels(library.name)
            for gpu in machine.usable_archs:
                if not any(runs_on(code, gpu) for code in archs):
                    message = f"{library} has no kernel files for {gpu}, so {effect}"
                    yield finding("gpu-without-kernels", "warning", message)


def _check_prefixes(machine: MachineInfo) -> Iterator[Finding]:
    named: dict[str, Installation] = {}
    for name in filter(machine.environ.get, NAMING_VARIABLES):
        found = find_installations({name: machine.environ[name]}, machine.root)
        if own := [rocm.installation for rocm in found if rocm.source == name]:
            named[name] = own[0]
        else:
            message = f"{name}={machine.environ[name]} holds no ROCm"
            yield finding("rocm-path-invalid", "warning", message)
    for first, intended in list(named.items())[:1]:
        for name, other in named.items():
            if other.release() != intended.release():
                message = f"{first} names {describe(intended)}, but {name} names {describe(other)}"
                yield finding("rocm-path-mismatch", "warning", message)
        loaded = _loaded_instead_of(intended, machine)
        if loaded and not set(loaded.library_directories) & set(_library_path(machine)):
            message = f"{first} names {describe(intended)}, but the loader uses {describe(loaded)}"
            yield finding("rocm-path-mismatch", "warning", message)


def _loaded_instead_of(intended: Installation, machine: MachineInfo) -> Installation | None:
    """Return the other ROCm release whose HIP runtime shadows that of `intended`, or None."""
    runtime = intended.libraries().get("amdhip64")
    file = machine.runtimes.get(runtime.soname) if runtime else None
    loaded = machine.owner_of(file) if file else None
    return loaded if loaded and loaded.release() != intended.release() else None


def _library_path(machine: MachineInfo) -> list[Path]:
    return list(dict.fromkeys(resolve(path, machine.root) for path in machine.loader.library_path))


def _check_library_path(machine: MachineInfo) -> Iterator[Finding]:
    """Warn if LD_LIBRARY_PATH may override the first ROCm found, which the user likely means."""
    if not machine.installations:
        return
    intended = machine.installations[0]
    whose = "the system" if intended.source in ("system", "loader") else intended.source
    for directory in _library_path(machine):
        for other in machine.installations_around(directory)[:1]:
            if other.release() != intended.installation.release():
                message = (
                    f"LD_LIBRARY_PATH has {directory}, of ROCm {other.release()}, "
                    f"but {whose} has {describe(intended.installation)}"
                )
                yield finding("library-path-mismatch", "warning", message)
            elif bundled := _overridden_python_rocm(machine, directory):
                message = f"LD_LIBRARY_PATH has {directory}, which may override {bundled}"
                yield finding("library-path-mismatch", "warning", message)


def _overridden_python_rocm(machine: MachineInfo, directory: Path) -> Path | None:
    """Return the directory of a Python package's ROCm that `directory` may shadow, or None."""
    homes = [runtime.parent for runtime in machine.python_runtimes]
    owners = [machine.owner_of(runtime) for runtime in machine.python_runtimes]
    theirs = [path for owner in owners if owner for path in owner.library_directories]
    return homes[0] if homes and directory not in homes + theirs else None


def _check_kernel_path(machine: MachineInfo, stem: str, named: str) -> Iterator[Finding]:
    directory = resolve(machine.loader.path_of(named), machine.root)
    setting = f"{kernel_variable(stem)}={named}"
    patterns = ("Tensile*", "Kernels*", "*/Tensile*", "*/Kernels*")
    if not matching([directory], patterns, machine.root):
        problem = "holds no kernel files" if os.path.isdir(directory) else "is not a directory"
        yield finding("tensile-path-mismatch", "warning", f"{setting} {problem}")
        return
    above = list(directory.parents)[:_LEVELS_ABOVE_KERNELS]
    home = next((path for path in above if matching([path], [f"{stem}*.so*"], machine.root)), None)
    theirs = machine.installations_around(home) if home else []
    for user in _library_directories_of(machine, stem):
        owner = next(iter(machine.installations_around(user)), None)
        is_same_release = owner and theirs and theirs[0].release() == owner.release()
        # Debian keeps the directories of several versions beside one library.
        own = owner.kernel_directories(stem) if owner else [user]
        if not any(map(directory.is_relative_to, own)) and (user == home or not is_same_release):
            origin = "is not its own"
            if theirs and user != home:
                origin = f"belongs to {describe(theirs[0])}"
            library = f"{stem} of {describe(owner) if owner else user}"
            message = f"{library} gets {setting}, which {origin}"
            yield finding("tensile-path-mismatch", "warning", message)


def _library_directories_of(machine: MachineInfo, stem: str) -> list[Path]:
    """Return the directories of the copies of a library that programs would load."""
    installations = [found.installation for found in machine.installations[:1]]
    files = [rocm.library_file(stem) for rocm in [*machine.loaded_installations, *installations]]
    homes = [runtime.parent for runtime in machine.python_runtimes]
    files += matching(homes, [f"{stem}*.so*"], machine.root)
    return list(dict.fromkeys(file.parent for file in files if file))


def _check_build_tools() -> tuple[list[ToolCheck], list[Finding]]:
    """Check the tools, namespaces and disk that builds need. Only warn, as audit needs none."""
    tools, findings = [], []
    for program in _PROGRAMS if namespaces.is_root() else (*_PROGRAMS, "newuidmap"):
        try:
            tools.append(ToolCheck(program, True, process.find_program(program)))
        except MachineError as error:
            tools.append(ToolCheck(program, False, "not installed"))
            findings.append(finding("build-tool-missing", "warning", error.message, error.remedy))
    if all(tool.ok for tool in tools if tool.name in ("bwrap", "setpriv", "unshare", "newuidmap")):
        try:
            namespaces.chroot_prefix()
            tools.append(ToolCheck("user namespaces", True, "allowed"))
        except MachineError as error:
            tools.append(ToolCheck("user namespaces", False, error.message))
            findings.append(finding("no-sandbox", "warning", error.message, error.remedy))
    tools.append(cache := _check_cache())
    if not cache.ok:
        findings.append(finding("no-room", "warning", f"the cache, {cache.detail}"))
    return tools, findings


def _check_cache() -> ToolCheck:
    directory = settings.cache_directory().absolute()
    existing = next(path for path in (directory, *directory.parents) if os.path.exists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return ToolCheck("cache", False, f"{directory}, can't be written")
    free = shutil.disk_usage(existing).free
    return ToolCheck("cache", free >= _SDK_SIZE, f"{directory}, has {free / 1e9:.0f} GB free")
