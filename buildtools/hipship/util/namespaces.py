"""Checks and uses user namespaces, which let an ordinary user make and enter a Debian root."""

import functools
import os
import shutil
from pathlib import Path

from hipship.util import files, process
from hipship.util.errors import MachineError

_ALL_IDS = ["unshare", "--map-auto", "--map-root-user", "--"]
_ISOLATED = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc", "--"]
# Each sysctl that can block user namespaces, with its blocking and its allowing value.
_SWITCHES = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "15000"),
}


def is_root() -> bool:
    return os.geteuid() == 0


def sandbox_root_options() -> list[str]:
    """Return bwrap options that run a command as uid 0, alike for root and ordinary users."""
    if is_root():
        return ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"]
    return ["--unshare-user", "--uid", "0", "--gid", "0"]


@functools.cache
def require_sandbox() -> None:
    isolation = ["--ro-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc"]
    bwrap = ["bwrap", *sandbox_root_options(), *isolation]
    _require(bwrap, "can't make a sandbox, which needs user namespaces")


def remedy(sysctl: Path = Path("/proc/sys")) -> str:
    """Return advice on allowing user namespaces, naming the sysctl that blocks them, if any."""
    for name, (blocking, allowing) in _SWITCHES.items():
        switch = sysctl / name.replace(".", "/")
        if switch.exists() and switch.read_text().strip() == blocking:
            return f"Allow user namespaces: sudo sysctl -w {name}={allowing}"
    return (
        "Allow user namespaces: see `sysctl user.max_user_namespaces`. "
        "A container needs --privileged, and a chroot can't make them."
    )


def chroot_prefix() -> list[str]:
    """Return the prefix that runs a command, with no network, as a root who can mount and chroot.

    It uses no bwrap, whose children have no capabilities under Ubuntu's AppArmor profile.
    """
    require_sandbox()
    prefix = [*_mapping_ids(), *_ISOLATED]
    _require(prefix, "can't mount in a user namespace, which installing an SDK needs")
    return prefix


def _mapping_ids() -> list[str]:
    """Return the prefix that runs a command as a root who can chown files, as dpkg does."""
    if is_root():
        return []
    process.find_program("newuidmap")
    _require(
        _ALL_IDS,
        "can't map subordinate user ids, which installing an SDK needs",
        "Give your user a range that is free in /etc/subuid and /etc/subgid: sudo usermod "
        '--add-subuids 200000-265535 --add-subgids 200000-265535 "$USER"',
    )
    return _ALL_IDS


def _require(prefix: list[str], problem: str, fix: str = "") -> None:
    result = process.run([*prefix, "true"])
    if not result.ok:
        raise MachineError(f"{problem}: {result.output}", fix or remedy())


def remove_tree(directory: Path) -> None:
    """Remove a directory, with any files of subordinate users that an interrupted install left."""
    if not files.remove_tree(directory) and shutil.which("newuidmap"):
        process.run([*_ALL_IDS, "rm", "-rf", "--", directory], cleans_up=True)
