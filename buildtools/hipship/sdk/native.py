"""Running a command on this machine itself: in a job's own container, say, with no sandbox."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.base.process import Command, tool
from hipship.sdk.installed import PIP_ANYWHERE
from hipship.sdk.shell import Shell

# hipship chooses the GPU, and none may pose as another.
GPU_VARIABLES = re.compile(r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|HSA_OVERRIDE_GFX_VERSION\w*")
_PIP_INSTALL = ("python3", "-m", "pip", "install", "--disable-pip-version-check")


@dataclass(frozen=True)
class Native(Shell):
    cwd: Path
    log: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables of ours that commands don't get.
    without: Sequence[str] = ()

    @property
    def environ(self) -> dict[str, str]:
        kept = {name: value for name, value in os.environ.items() if name not in self.without}
        return {**kept, **self.env}

    def extended(self, *, env: Mapping[str, str]) -> "Native":
        return replace(self, env={**self.env, **env})

    def searching(self, variable: str, *directories: Path) -> "Native":
        """With those of the folders that exist at the front of a search path."""
        earlier = self.environ.get(variable, "")
        path = [*(str(directory) for directory in directories if directory.is_dir()), earlier]
        return self.extended(env={variable: ":".join(filter(None, path))})

    def wrap(self, command: Command) -> list[str | Path]:
        unwanted = [*self.without, *filter(GPU_VARIABLES.fullmatch, os.environ)]
        unset = [f"--unset={name}" for name in unwanted]
        variables = [f"{name}={value}" for name, value in self.env.items()]
        # Through a shell, or env would take a program's path with a = in it for a variable.
        enter = ["/bin/sh", "-c", 'exec "$@"', "hipship"]
        return ["env", f"--chdir={self.cwd}", *unset, *variables, *enter, *command]


def with_wheels_installed(machine: Native, wheels: Sequence[Path], directory: Path) -> Native:
    arguments: Command = ["--no-index", "--no-deps", "--target", directory, *wheels]
    machine.extended(env=PIP_ANYWHERE).check("pip install", [*_PIP_INSTALL, *arguments])
    return _importing(machine, directory)


def with_debs_unpacked(machine: Native, debs: Sequence[Path], directory: Path) -> Native:
    """Unpacked, not installed: a test must leave the machine as it found it."""
    for deb in debs:
        machine.check("dpkg-deb --extract", ["dpkg-deb", "--extract", deb, directory])
    return _using(machine, directory / "usr")


def with_rpms_unpacked(machine: Native, rpms: Sequence[Path], directory: Path) -> Native:
    directory.mkdir(exist_ok=True)
    script = '"$0" - <"$1" | tar --extract --gzip --no-same-owner --directory="$2"'
    for rpm in rpms:
        machine.check("rpm2archive", ["sh", "-c", script, tool("rpm2archive"), rpm, directory])
    return _using(machine, directory / "usr")


def _using(machine: Native, usr: Path) -> Native:
    libraries = [usr / "lib", usr / "lib64", *usr.glob("lib/*-linux-gnu")]
    return (
        machine.searching("PATH", usr / "bin")
        .searching("PYTHONPATH", *sorted(usr.glob("lib*/python3*/*-packages")))
        .searching("LD_LIBRARY_PATH", *libraries)
        .searching("PKG_CONFIG_PATH", *(directory / "pkgconfig" for directory in libraries))
        .searching("CMAKE_PREFIX_PATH", usr)
    )


def _importing(machine: Native, directory: Path) -> Native:
    return machine.searching("PYTHONPATH", directory).searching("PATH", directory / "bin")
