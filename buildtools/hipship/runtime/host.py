"""Runs commands on this machine itself, with no sandbox."""

import atexit
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.runtime.base import Root, Sandbox, Shell, over_own
from hipship.sdk.base import PIP_ANYWHERE
from hipship.util.files import digest_of
from hipship.util.process import Command, CommandResult, tool, with_reaper

# Running a command on this machine itself: in a job's own container, say, with no sandbox.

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


# This machine as a sandbox's root. Nothing can be mounted here, so paths are rewritten.

# Where a path can start in a word, a list or a script. `$dir/build` is no mount point.
_START = r"""(?:^|[\s=:,;(<>]|(?<!\S)-[ILB]|file://)(?:\\?["'])?"""
_IN_SANDBOX = 'umask 022 && exec "$@"'
_IN_EMPTY_DIRECTORY = """
umask 022 && folder=$(mktemp -d) && cd "$folder" || exit
trap 'rm -rf "$folder"' EXIT
"$@"
"""


@dataclass(frozen=True)
class Machine(Root):
    native: Native
    # Folders that keep their names, even below a mount point: sbuild works in /build.
    kept: Sequence[Path] = ()
    # Where the machine has other ROCms: whether a header is one of theirs.
    is_foreign_header: Callable[[Path], bool] | None = None

    def run(self, sandbox: Sandbox, command: Command, timeout: float | None) -> CommandResult:
        """Run a command, and fail it if clang read a header of another ROCm.

        No setting of ours comes before a project's own -I/opt/rocm/include.
        """
        if self.is_foreign_header is None:
            return super().run(sandbox, command, timeout)
        with tempfile.NamedTemporaryFile() as listing:
            env = {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": listing.name}
            result = super().run(sandbox.extended(env=env), command, timeout)
            headers = [Path(os.fsdecode(line.strip())) for line in dict.fromkeys(listing)]
        foreign = next(filter(self.is_foreign_header, headers), None)
        if foreign is None:
            return result
        message = (
            f"error: the compiler read {foreign}, a header of another ROCm. "
            "Have the project take ROCm's place from ROCM_PATH, in place of a fixed -I flag.\n"
        )
        sandbox.write_log(message)
        return replace(result, status=result.status or 1, stdout=message + result.stdout)

    def native_for(self, sandbox: Sandbox) -> Native:
        """With the sandbox's variables. Its search paths go before the machine's."""
        env = {name: self.spell(sandbox, value) for name, value in sandbox.env.items()}
        env = over_own(env, self.native.environ)
        return replace(self.native.extended(env=env), log=sandbox.log)

    def wrap(self, sandbox: Sandbox, command: Command) -> list[str | Path]:
        # A sandbox's /tmp is empty and its own.
        is_temporary = sandbox.cwd == "/tmp" and all(m.inside != "/tmp" for m in sandbox.mounts)
        script = _IN_EMPTY_DIRECTORY if is_temporary else _IN_SANDBOX
        cwd = Path("/" if is_temporary else self.spell(sandbox, sandbox.cwd))
        words = [self.spell(sandbox, word) if isinstance(word, str) else word for word in command]
        native = replace(self.native_for(sandbox), cwd=cwd)
        wrapped = native.wrap(["/bin/sh", "-c", script, "hipship", *words])
        # The user's own shell needs its terminal, and keeps what it starts.
        return wrapped if sandbox.is_attached else with_reaper(wrapped)

    def spell(self, sandbox: Sandbox, text: str) -> str:
        moved = [mount for mount in sandbox.mounts if mount.inside != str(mount.host)]
        names = {
            mount.inside: plain_name(mount.host, os.path.basename(mount.inside))
            for mount in moved
            if mount.inside in text
        }
        if not names:
            return text
        names |= {str(path): str(path) for path in (*self.kept, *(m.host for m in moved))}
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = rf"({_START})({longest_first})(?![\w.+-])"
        return re.sub(pattern, lambda found: found[1] + names[found[2]], text)


def plain_name(path: Path, name: str) -> str:
    """One that needs no quotes, as a mount point needs none. A file gets that name too."""
    if re.fullmatch(r"[\w./+-]+", str(path)) and (path.is_dir() or path.name == name):
        return str(path)
    link = _links() / digest_of(str(path))[:12] / name
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(path.absolute())
    return str(link)


@functools.cache
def _links() -> Path:
    directory = tempfile.mkdtemp(prefix="hipship-", dir="/tmp")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
