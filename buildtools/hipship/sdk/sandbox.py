"""Running a command in an SDK, through bubblewrap: no network, and the SDK read-only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hipship.base import namespaces
from hipship.base.process import Command
from hipship.sdk.shell import Shell

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/usr/sbin"
_SYSTEM_FOLDERS = ("usr", "etc", "var")
_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


@dataclass(frozen=True)
class Mount:
    host: Path
    inside: str
    writable: bool = False
    is_device: bool = False


@dataclass(frozen=True)
class Sandbox(Shell):
    root: Path
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = "/tmp"
    log: Path | None = None
    # Only for a throw-away view, which `prefix` may have to mount first.
    writable: bool = False
    prefix: Command = ()

    def extended(
        self, *mounts: Mount, env: Mapping[str, str] | None = None, cwd: str | None = None
    ) -> "Sandbox":
        return replace(
            self, mounts=self.mounts + mounts, env={**self.env, **(env or {})}, cwd=cwd or self.cwd
        )

    def wrap(self, command: Command) -> list[str | Path]:
        namespaces.require_sandbox()
        argv: list[str | Path] = [*self.prefix, "bwrap", *namespaces.as_sandbox_root()]
        argv += ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
        argv += ["--hostname", "localhost", "--die-with-parent", *self._file_system()]
        argv += ["--clearenv", "--chdir", self.cwd]
        for name, value in {**_ENVIRONMENT, **self.env}.items():
            argv += ["--setenv", name, value]
        # The user's umask must not reach the files in a package.
        return [*argv, "--", "/bin/sh", "-c", 'umask 022 && exec "$@"', "hipship", *command]

    def _file_system(self) -> Sequence[str | Path]:
        # Folder by folder on an empty root, which leaves room for mount points of any name.
        options: list[str | Path] = []
        for name in _SYSTEM_FOLDERS:
            options += ["--bind" if self.writable else "--ro-bind", self.root / name, f"/{name}"]
        for name in ("bin", "sbin", "lib", "lib64"):
            options += ["--symlink", f"usr/{name}", f"/{name}"]
        options += ["--dev", "/dev", "--proc", "/proc"]
        options += ["--tmpfs", "/tmp", "--tmpfs", "/var/tmp", "--tmpfs", "/run"]
        for mount in self.mounts:
            kind = "--dev-bind" if mount.is_device else "--bind" if mount.writable else "--ro-bind"
            options += [kind, mount.host, mount.inside]
        return options if self.writable else [*options, "--remount-ro", "/"]


def place_for(folder: Path) -> str:
    """A host folder keeps its path in the sandbox, unless the SDK has files there."""
    taken = (*_SYSTEM_FOLDERS, "bin", "sbin", "lib", "lib64", "dev", "proc", "")
    is_free = "".join(folder.parts[1:2]) not in taken or folder.is_relative_to("/var/tmp")
    return str(folder) if is_free else "/mnt"
