"""This machine's GPUs, its ROCm installations, and which of them programs would get."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hipship.audit.products import archs_named, consequence
from hipship.doctor.findings import finding
from hipship.doctor.loader import Loader
from hipship.rocm import gpus, kfd
from hipship.rocm.architectures import runs_on
from hipship.rocm.detect import DetectedRocm, find_installations, installations_at
from hipship.rocm.installation import RUNTIME, Installation, matching, resolve
from hipship.rocm.libraries import kernel_directory_of, stem_of
from hipship.util import process
from hipship.util.findings import Finding

# The copies of the HIP runtime in a Python environment.

_RUNTIME = re.compile(r"libamdhip64(-[0-9a-f]{8})?\.so[.\d-]*\w*")
_SITE_PACKAGES = ("lib*/python3*/site-packages", "lib*/python3*/dist-packages")
# As deep as triton/backends/amd/lib.
_DEEPEST = 4


def environment_of(environ: Mapping[str, str], root: Path) -> Path | None:
    """The active one, else the one that hipship runs in."""
    named = environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX")
    if named:
        return root / os.path.abspath(named).lstrip("/")
    return Path(sys.prefix) if root == Path("/") and sys.prefix != sys.base_prefix else None


def runtimes_in(environment: Path, root: Path) -> list[Path]:
    """One file for each package that has a copy of its own."""
    sites = dict.fromkeys(
        resolve(each, root) for each in matching([environment], _SITE_PACKAGES, root)
    )
    owned = [("", file) for file in matching([environment], ["lib/libamdhip64.so*"], root)]
    owned += [(_owner(file, site), file) for site in sites for file in _search(site, _DEEPEST)]
    by_owner: dict[str, Path] = {}
    for owner, file in owned:
        real = resolve(file, root)
        if os.path.isfile(real) and not any(map(real.samefile, by_owner.values())):
            by_owner.setdefault(owner, real)
    return list(by_owner.values())


def _owner(file: Path, site: Path) -> str:
    """The rocm-sdk wheels are one installation."""
    return re.sub(r"^(_rocm_sdk)_.*", r"\1", file.relative_to(site).parts[0])


def _search(directory: Path, depth: int) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if _RUNTIME.fullmatch(entry.name):
            yield Path(entry.path)
        elif depth and entry.name not in ("__pycache__", "include") and os.path.isdir(entry):
            yield from _search(Path(entry.path), depth - 1)


# Loading a vendor's library in a child process, since it may abort, exit or hang.

SECONDS = 30
_MARK = "hipship-trial:"
# It creates no handle of rocBLAS or hipBLASLt: without a GPU, that ends the process.
_PROGRAM = f"""
import ctypes, json, os, sys
facts = {{}}
try:
    library = ctypes.CDLL(sys.argv[1])
except OSError as error:
    facts["error"] = str(error)
else:
    if "libamdhip64" in os.path.basename(sys.argv[1]) and hasattr(library, "hipGetDeviceCount"):
        count = ctypes.c_int()
        facts["devices"] = 0 if library.hipGetDeviceCount(ctypes.byref(count)) else count.value
print("\\n{_MARK}" + json.dumps(facts), flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class LoadResult:
    error: str | None = None
    # The GPUs that a HIP runtime counts.
    devices: int | None = None


def try_loading(library: Path, environ: Mapping[str, str]) -> LoadResult:
    command: process.Command = [sys.executable, "-I", "-S", "-c", _PROGRAM, library]
    result = process.run(command, env=environ, timeout=SECONDS)
    if _MARK in result.stdout:
        return LoadResult(**json.loads(result.stdout.rpartition(_MARK)[2].partition("\n")[0]))
    if result.timed_out:
        return LoadResult(f"it hangs for more than {SECONDS} s")
    how = signal.strsignal(-result.status) if result.status < 0 else f"status {result.status}"
    last_words = result.stderr.strip().rpartition("\n")[2]
    return LoadResult(f"it ends the process ({how})" + (f": {last_words}" if last_words else ""))


# This machine's GPUs, its ROCm installations, and which of them programs would get.

WITH_KERNEL_FILES = ("librocblas", "libhipblaslt")
# Every ROCm so far, and room for those to come.
_RUNTIME_SONAMES = [f"{RUNTIME}.so.{number}" for number in range(15, 3, -1)]


def kernel_variable(library: str) -> str:
    return f"{str(kernel_directory_of(stem_of(library))).upper()}_TENSILE_LIBPATH"


@dataclass(frozen=True)
class MachineInfo:
    environ: Mapping[str, str]
    root: Path = Path("/")
    _trials: dict[Path, LoadResult] = field(default_factory=dict)

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.environ, self.root)

    @cached_property
    def gpus(self) -> list[gpus.DetectedGpu]:
        return gpus.all_gpus(self.environ, self.root)

    @cached_property
    def kfd(self) -> str:
        """Why /dev/kfd doesn't open, or nothing."""
        return kfd.why_closed(self.root / "dev/kfd")

    @cached_property
    def override(self) -> str | None:
        """What the runtime takes every GPU for."""
        text = self.environ.get("HSA_OVERRIDE_GFX_VERSION", "").strip()
        found = re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d\d?)", text, re.ASCII)
        return found and "gfx{}{:x}{:x}".format(*map(int, found.groups()))

    @property
    def usable_archs(self) -> list[str]:
        return list(dict.fromkeys(self.override or gpu.arch for gpu in self.gpus if gpu.is_usable))

    @property
    def usable_targets(self) -> list[str]:
        """With the mode that HSA_XNACK asks for, which only the gfx9 GPUs heed."""
        is_on = self.environ.get("HSA_XNACK", "").strip() == "1"
        return [
            f"{arch}:xnack+" if is_on and arch.startswith("gfx9") else arch
            for arch in self.usable_archs
        ]

    @cached_property
    def runtimes(self) -> dict[str, Path]:
        """The file that the loader takes for each soname of HIP, the newest first."""
        return {name: file for name in _RUNTIME_SONAMES if (file := self.loader.find(name))}

    @cached_property
    def installations(self) -> list[DetectedRocm]:
        found = find_installations(self.environ, self.root)
        for file in self.runtimes.values():
            if not any(holds_library(each.installation, file) for each in found):
                found += [
                    DetectedRocm(each, "loader") for each in self.installations_around(file.parent)
                ]
        return found

    def installations_around(self, directory: Path) -> list[Installation]:
        """Of a library folder that detection may not have come by."""
        prefix = directory.parents[1] if directory.name.endswith("-linux-gnu") else directory.parent
        real = resolve(directory, self.root)
        return [each for each in installations_at(prefix) if real in each.library_directories]

    def owner_of(self, library: Path) -> Installation | None:
        every = (found.installation for found in self.installations)
        return next((each for each in every if holds_library(each, library)), None)

    @cached_property
    def taken(self) -> list[Installation]:
        """Those whose runtime the loader takes."""
        return list(filter(None, map(self.owner_of, self.runtimes.values())))

    @cached_property
    def environment(self) -> Path | None:
        return environment_of(self.environ, self.root)

    @cached_property
    def python_runtimes(self) -> list[Path]:
        return runtimes_in(self.environment, self.root) if self.environment else []

    def trial(self, library: Path) -> LoadResult:
        if library not in self._trials:
            self._trials[library] = try_loading(library, self.environ)
        return self._trials[library]

    def kernel_archs(self, library: Path) -> list[str]:
        """From where the library would look."""
        stem = stem_of(library.name)
        if named := self.environ.get(kernel_variable(stem)):
            return self.archs_in(self.loader.place(named))
        owner = self.owner_of(library)
        beside = library.parent / f"{kernel_directory_of(stem)}/library"
        return owner.kernel_archs(stem) if owner else self.archs_in(beside)

    def archs_in(self, directory: Path) -> list[str]:
        return archs_named(file.name for file in matching([directory], ("*", "*/*"), self.root))

    def findings(self) -> Iterator[Finding]:
        yield from self._check_gpus()
        yield from self._check_runtimes()
        if len(self.python_runtimes) > 1:
            listed = " and ".join(map(str, self.python_runtimes))
            message = (
                f"the Python environment has {len(self.python_runtimes)} HIP runtimes: {listed}"
            )
            yield finding("two-runtimes", "warning", message)

    def _check_gpus(self) -> Iterator[Finding]:
        if not self.gpus:
            yield finding(
                "no-gpu", "warning", f"the kernel shows no AMD GPU ({self.kfd or 'none'})"
            )
        can_work = any(not gpu.refusal for gpu in self.gpus)
        for gpu in (gpu for gpu in self.gpus if gpu.refusal):
            message = f"the {gpu.arch} GPU is not ours to use: {gpu.refusal}"
            yield finding("gpu-denied", "warning" if can_work else "error", message)
        if can_work and not self.usable_archs:
            names = kfd.variables_in_force(self.environ)
            settings = " and ".join(f"{name}={self.environ[name]!r}" for name in names)
            yield finding("gpu-hidden", "warning", f"with {settings}, programs see no GPU")

    def _check_runtimes(self) -> Iterator[Finding]:
        if not (self.installations or self.python_runtimes or self.runtimes):
            yield finding("no-rocm", "note", "no ROCm is installed")
        elif self.installations and not self.runtimes and not self.python_runtimes:
            prefix = self.installations[0].installation.prefix
            message = (
                f"the loader finds no HIP runtime: only a run path leads a program to {prefix}"
            )
            yield finding("runtime-off-path", "warning", message)
        for file in self.runtimes.values():
            trial = self.trial(file)
            if trial.error:
                yield finding("runtime-broken", "error", f"{file} doesn't load: {trial.error}")
            elif trial.devices == 0 and self.usable_archs:
                message = f"{file} counts no GPU, though the kernel shows {self.usable_archs[0]}"
                yield finding("gpu-unsupported", "error", message)
        for installation in self.taken:
            for library in filter(None, map(installation.library_file, WITH_KERNEL_FILES)):
                yield from self._check_kernels(library)

    def _check_kernels(self, library: Path) -> Iterator[Finding]:
        held = self.kernel_archs(library)
        for gpu in self.usable_archs:
            if not any(runs_on(code, gpu) for code in held):
                message = f"{library} has no kernel files for {gpu}, so {consequence(library.name)}"
                yield finding("gpu-without-kernels", "warning", message)


def holds_library(installation: Installation, library: Path) -> bool:
    return library.parent in installation.library_directories


def describe(installation: Installation) -> str:
    return f"ROCm {installation.release() or 'of unknown version'} in {installation.prefix}"
