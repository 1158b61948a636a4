"""An SDK of the `debian` provider: a root in the cache."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from hipship.rocm.installation import MULTIARCH, Installation
from hipship.runtime.base import SYSTEM_PATH
from hipship.sdk.base import Sdk
from hipship.sdk.lock import DebianPackage, RootLock
from hipship.util import process
from hipship.util.documents import Stored, read_document

RECORD_NAME = "sdk.json"


class RootRecord(Stored):
    version: Literal[1] = 1
    name: str
    lock: RootLock


@dataclass(frozen=True)
class DebianSdk(Sdk):
    provider = "debian"

    directory: Path
    name: str
    lock: RootLock

    @classmethod
    def open(cls, directory: Path) -> "DebianSdk":
        record = read_document(directory / RECORD_NAME, RootRecord, f"Delete {directory}.")
        return cls(directory, record.name, record.lock)

    @property
    def root(self) -> Path:
        return self.directory / "root"

    @cached_property
    def installation(self) -> Installation:
        return Installation(self.root / "usr")

    @cached_property
    def digest(self) -> str:
        return self.lock.digest

    @property
    def origin(self) -> str:
        return " + ".join(self.suites)

    @property
    def suites(self) -> list[str]:
        return self.lock.suites

    @property
    def packages(self) -> list[DebianPackage]:
        return self.lock.packages

    @property
    def extras(self) -> list[str]:
        return self.lock.extras

    @cached_property
    def python_version(self) -> str:
        return (self.root / "usr/bin/python3").readlink().name.removeprefix("python")

    def has(self, program: str) -> bool:
        directories = SYSTEM_PATH.split(":")
        return any(
            os.path.lexists(f"{self.root}{directory}/{program}") for directory in directories
        )

    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """Outside the sandbox. The host's pip with --python-version would judge markers wrongly."""
        libraries = self.root / "usr/lib" / MULTIARCH
        loader = (libraries / "ld-linux-x86-64.so.2", "--library-path", ".")
        pip = (self.root / "usr/bin/python3", "-I", "-B", "-m", "pip", "download")
        # From the library folder, since a search path can't hold a name with a colon.
        command: process.Command = [*loader, *pip, "--dest", directory, *arguments]
        return process.run(command, cwd=libraries, env=env)
