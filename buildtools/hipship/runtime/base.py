"""The interface through which commands run in an SDK."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.util import namespaces, process
from hipship.util.errors import failure
from hipship.util.process import Command, CommandResult
from hipship.util.secrets import redact_log

# A place where commands run, with a log of them.


class Shell(ABC):
    log: Path | None

    @abstractmethod
    def wrap(self, command: Command) -> list[str | Path]:
        """The command that this machine runs in its place."""

    def run(self, command: Command, timeout: float | None = None) -> process.CommandResult:
        self.write_log(f"\n$ {process.render(command)}\n")
        result = process.run(self.wrap(command), log=self.log, timeout=timeout)
        if self.log:
            redact_log(self.log, result.stdout)
        return result

    def capture(self, command: Command, timeout: float | None = None) -> process.CommandResult:
        """With standard output alone, which the log does not keep apart from warnings."""
        result = process.run(self.wrap(command), timeout=timeout)
        self.write_log(f"\n$ {process.render(command)}\n{result.output}\n")
        return result

    def check(self, what: str, command: Command, remedy: str = "") -> None:
        result = self.run(command)
        if not result.ok:
            raise failure(what, result.output, self.log, remedy)

    def read(self, what: str, command: Command) -> str:
        result = self.capture(command)
        if not result.ok:
            raise failure(what, result.output, self.log)
        return result.stdout

    def write_log(self, text: str) -> None:
        if self.log:
            with self.log.open("a", errors="backslashreplace") as stream:
                stream.write(text)
            redact_log(self.log, text)


# Running a command in an SDK. A Debian root is entered with bubblewrap, and has no network.

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/usr/sbin"
_SYSTEM_DIRECTORIES = ("usr", "etc", "var")
_NETWORK_FILES = ("etc/resolv.conf", "etc/hosts", "etc/ssl/certs/ca-certificates.crt")
_PROXY = re.compile(r"(https?|ftp|all|no)_proxy", re.IGNORECASE)
ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


@dataclass(frozen=True)
class Mount:
    host: Path
    inside: str
    writable: bool = False
    is_device: bool = False


class Root(ABC):
    """What a sandbox enters where there is no Debian root: an image, or this machine."""

    @abstractmethod
    def wrap(self, sandbox: "Sandbox", command: Command) -> list[str | Path]: ...

    def run(self, sandbox: "Sandbox", command: Command, timeout: float | None) -> CommandResult:
        return Shell.run(sandbox, command, timeout)

    def spell(self, sandbox: "Sandbox", text: str) -> str:
        return text

    @contextmanager
    def throwaway(self) -> Iterator["Root"]:
        """One that artifacts can be installed in."""
        yield self

    @contextmanager
    def keeping_changes(self) -> Iterator["Root"]:
        """The one for a step that changes a throw-away root."""
        yield self


@dataclass(frozen=True)
class Sandbox(Shell):
    root: Path | Root
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/tmp"
    log: Path | None = None
    # Only for a throw-away view, which `prefix` may have to mount first.
    writable: bool = False
    prefix: Command = ()
    network: bool = False
    # To the user's terminal.
    is_attached: bool = False

    def extended(
        self, *mounts: Mount, env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> "Sandbox":
        return replace(
            self, mounts=self.mounts + mounts, env={**self.env, **(env or {})}, cwd=cwd or self.cwd
        )

    @property
    def variables(self) -> dict[str, str]:
        return {**ENVIRONMENT, **(proxy_variables() if self.network else {}), **self.env}

    def spell(self, text: str) -> str:
        """For text that goes into a file: with each mount point as commands will find it."""
        return self.root.spell(self, text) if isinstance(self.root, Root) else text

    def run(self, command: Command, timeout: float | None = None) -> CommandResult:
        if isinstance(self.root, Root):
            return self.root.run(self, command, timeout)
        return super().run(command, timeout)

    def check(self, what: str, command: Command, remedy: str = "") -> None:
        if not (self.writable and isinstance(self.root, Root)):
            super().check(what, command, remedy)
            return
        with self.root.keeping_changes() as root:
            Shell.check(replace(self, root=root), what, command, remedy)

    def wrap(self, command: Command) -> list[str | Path]:
        if isinstance(self.root, Root):
            return self.root.wrap(self, command)
        namespaces.require_sandbox()
        argv: list[str | Path] = [*self.prefix, "bwrap", *namespaces.as_sandbox_root()]
        argv += [] if self.network else ["--unshare-net"]
        argv += ["--unshare-pid", "--unshare-ipc", "--unshare-uts"]
        argv += ["--hostname", "localhost", "--die-with-parent", *self._file_system(self.root)]
        argv += ["--clearenv", "--chdir", self.cwd]
        for name, value in self.variables.items():
            argv += ["--setenv", name, value]
        # The user's umask must not reach the files in a package.
        return [*argv, "--", "/bin/sh", "-c", 'umask 022 && exec "$@"', "hipship", *command]

    def _file_system(self, root: Path) -> Sequence[str | Path]:
        # Folder by folder on an empty root, which leaves room for mount points of any name.
        options: list[str | Path] = []
        for name in _SYSTEM_DIRECTORIES:
            options += ["--bind" if self.writable else "--ro-bind", root / name, f"/{name}"]
        for name in ("bin", "sbin", "lib", "lib64"):
            options += ["--symlink", f"usr/{name}", f"/{name}"]
        for name in _NETWORK_FILES if self.network else ():
            if os.path.exists(f"/{name}") and os.path.isfile(root / name):
                options += ["--ro-bind", f"/{name}", f"/{name}"]
        options += ["--dev", "/dev", "--proc", "/proc"]
        options += ["--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--tmpfs", "/run"]
        for mount in self.mounts:
            kind = "--dev-bind" if mount.is_device else "--bind" if mount.writable else "--ro-bind"
            options += [kind, mount.host, mount.inside]
        return options if self.writable else [*options, "--remount-ro", "/"]


def proxy_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _PROXY.fullmatch(name)}


def over_own(env: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """A sandbox's variables, with a root's own search paths behind them."""
    joined = dict(env)
    for name in env.keys() & own.keys() & {"PYTHONPATH", "LD_LIBRARY_PATH", "CMAKE_PREFIX_PATH"}:
        joined[name] = f"{env[name]}:{own[name]}".strip(":")
    if "PATH" in env:
        joined["PATH"] = env["PATH"].replace(SYSTEM_PATH, own.get("PATH", SYSTEM_PATH))
    return joined


def place_for(directory: Path) -> str:
    """A host folder keeps its path in the sandbox, unless the SDK has files there."""
    taken = (*_SYSTEM_DIRECTORIES, "bin", "sbin", "lib", "lib64", "dev", "proc", "")
    is_free = "".join(directory.parts[1:2]) not in taken or directory.is_relative_to("/var/tmp")
    return str(directory) if is_free and directory != Path("/opt") else "/mnt"
