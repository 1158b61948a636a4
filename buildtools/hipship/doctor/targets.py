"""The ROCm that a file is checked against: this machine's, one in a directory, or one of AMD's."""

import functools
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from hipship.audit.products import loads_kernel_files
from hipship.binary.model import Binary, Depth
from hipship.binary.reader import read_artifact
from hipship.doctor.loader import Loader
from hipship.doctor.machine import MachineInfo, describe
from hipship.rocm.architectures import SPIRV, is_expected_in, known_archs, processor_of
from hipship.rocm.installation import Installation
from hipship.rocm.libraries import (
    RocmNeeds,
    amd_kernel_archs,
    amd_soname,
    is_rocm_library,
    may_have,
    stem_of,
)
from hipship.util.errors import BadInputError

# The ROCm that a file is judged against: one in a folder, or AMD's by table.

QUICK = Depth(symbols=False, verify=False, nested_archives=True)
_FIRST_WITH_PORTABLE_CODE = "6.4"


@dataclass(frozen=True)
class Provided:
    """With nothing set, a library is taken to be there."""

    # Why it can't be had. It follows "needs SONAME, ".
    fault: str = ""
    # Why it may not be found, in the same form.
    doubt: str = ""
    file: Path | None = None
    kernel_archs: list[str] | None = None
    # The library that the kernel files belong to, if this one only passes its calls on.
    kernels_of: str = ""


class RocmTarget(ABC):
    name: str
    version: str | None = None

    @abstractmethod
    def provide(self, soname: str, user: Binary, origin: Path | None) -> Provided:
        """`origin` is the user's folder, if it is on this disk."""

    def has_version(self, soname: str, provided: Provided, version: str) -> bool:
        library = binary_at(provided.file) if provided.file else None
        return not (library and library.versions) or version in library.versions

    def knows(self, gpu: str) -> bool:
        is_listed = processor_of(gpu) in known_archs()
        return not (is_listed and self.version) or is_expected_in(gpu, str(self.version))

    def is_before(self, release: str) -> bool:
        return self.version is not None and Version(self.version) < Version(release)

    def takes(self, code: str) -> bool:
        """An older runtime passes over generic targets and SPIR-V."""
        is_portable = code == SPIRV or "-generic" in code
        return not (is_portable and self.is_before(_FIRST_WITH_PORTABLE_CODE))


@functools.cache
def binary_at(file: Path) -> Binary | None:
    try:
        return next(iter(read_artifact(file, QUICK).binaries), None)
    except BadInputError:
        return None


def from_origin(entry: str, origin: Path | None) -> Path | None:
    """The folder of a run path that starts with $ORIGIN."""
    relative = re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(.*)", entry)
    return Path(f"{origin}{relative[1]}") if relative and origin else None


def _beside(soname: str, user: Binary, origin: Path | None) -> Provided:
    """A loose file's own libraries go with it to any machine. Others are taken to be there."""
    directories = filter(None, (from_origin(entry, origin) for entry in user.run_paths))
    return Provided(file=Loader({}).find_in(directories, soname))


class AnyRocm(RocmTarget):
    name = "a ROCm that suits it"

    def provide(self, soname: str, user: Binary, origin: Path | None) -> Provided:
        return Provided() if is_rocm_library(soname) else _beside(soname, user, origin)


class AmdRelease(RocmTarget):
    version: str

    def __init__(self, version: str) -> None:
        self.version, self.name = version, f"AMD's ROCm {version}"

    def provide(self, soname: str, user: Binary, origin: Path | None) -> Provided:
        if not is_rocm_library(soname):
            return _beside(soname, user, origin)
        if not may_have(self.version, soname, only_amds=True):
            theirs = amd_soname(soname, self.version) or "another version"
            return Provided(fault=f"but {self.name} has {theirs}")
        worker = "librocblas.so" if stem_of(soname) == "libhipblas" else soname
        return Provided(kernel_archs=amd_kernel_archs(worker, self.version), kernels_of=worker)

    def has_version(self, soname: str, provided: Provided, version: str) -> bool:
        return RocmNeeds.of([], [(soname, version)]).fit(self.version)


class InstalledRocm(RocmTarget):
    def __init__(self, installation: Installation, name: str = "") -> None:
        self._installation = installation
        self._find = functools.cache(self._look_for)
        self.version, self.name = installation.version(), name or describe(installation)

    def provide(self, soname: str, user: Binary, origin: Path | None) -> Provided:
        return self._find(soname) if is_rocm_library(soname) else _beside(soname, user, origin)

    def _look_for(self, soname: str) -> Provided:
        if file := self._installation.find_soname(soname):
            has_kernels = loads_kernel_files(soname)
            archs = self._installation.kernel_archs(stem_of(soname)) if has_kernels else None
            return Provided(file=file, kernel_archs=archs)
        return Provided(fault=f"but {self.name} has {had_instead(soname, [self._installation])}")


def had_instead(soname: str, installations: list[Installation]) -> str:
    name = stem_of(soname).removeprefix("lib")
    found = (installation.libraries().get(name) for installation in installations)
    return " and ".join(sorted({each.soname for each in found if each})) or f"no {stem_of(soname)}"


# Judging a file against what this machine's loader would give it.


class ThisMachine(RocmTarget):
    def __init__(self, machine: MachineInfo) -> None:
        self._machine = machine
        self._kernel_archs = functools.cache(machine.kernel_archs)
        self._installations = [
            *machine.taken,
            *(each.installation for each in machine.installations),
        ]
        self.version = self._installations[0].version() if self._installations else None
        self.name = "this machine's ROCm"

    def provide(self, soname: str, user: Binary, origin: Path | None) -> Provided:
        machine, loader = self._machine, self._machine.loader
        own = [directory for text in user.run_paths if (directory := self._directory(text, origin))]
        is_program = user.kind == "executable"
        # Python loads it, and conda's Python brings its own run path.
        pythons = [] if is_program or not machine.environment else [machine.environment / "lib"]
        first, later = (own, []) if user.run_paths_come_first else ([], own)
        file, doubt = loader.find(soname, [*first, *pythons], later), ""
        if not file and is_rocm_library(soname):
            directories = [runtime.parent for runtime in machine.python_runtimes]
            directories += [
                directory for each in self._installations for directory in each.library_directories
            ]
            file = loader.find_in(directories, soname)
            if not file:
                return Provided(
                    fault=f"but this machine has {had_instead(soname, self._installations)}"
                )
            doubt = f"which is in {file.parent}, where the loader doesn't look"
        elif not file:
            doubt = "which the loader doesn't find"
        if doubt and is_program:
            return Provided(fault=doubt)
        # What only the file's own run path leads to may be its own code, and that is never run.
        is_vendors = is_rocm_library(soname) and file == loader.find(soname)
        if file and is_vendors:
            trial = machine.trial(file)
            if trial.error:
                return Provided(fault=f"but {file} doesn't load: {trial.error}")
            if trial.devices == 0 and machine.usable_archs:
                return Provided(fault=f"but {file} counts no GPU")
        archs = self._kernel_archs(file) if file and loads_kernel_files(soname) else None
        return Provided(doubt=doubt, file=file, kernel_archs=archs)

    def _directory(self, entry: str, origin: Path | None) -> Path | None:
        is_relative = entry.startswith("$")
        return from_origin(entry, origin) if is_relative else self._machine.loader.place(entry)

    def knows(self, gpu: str) -> bool:
        """The runtime that a file gets is asked instead: there may be several."""
        return True

    def is_before(self, release: str) -> bool:
        """A file may get any of them, or a Python package's, whose version is not known."""
        versions = [installation.version() for installation in self._installations]
        are_old = all(each and Version(each) < Version(release) for each in versions)
        return bool(versions) and are_old and not self._machine.python_runtimes
