"""Judging a file against what this machine's loader would give it."""

import functools
from pathlib import Path

from packaging.version import Version

from hipship.audit.kernel_files import loads_kernel_files
from hipship.audit.model import Binary
from hipship.doctor.machine import MachineInfo
from hipship.doctor.targets import Provided, RocmTarget, from_origin, had_instead
from hipship.rocm.libraries import is_rocm_library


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
