"""What hipship itself needs to install SDKs and build in them."""

import os
import shutil
from dataclasses import dataclass

from hipship.base import namespaces, process, settings
from hipship.base.errors import MachineError
from hipship.base.findings import Finding
from hipship.doctor.findings import finding

_PROGRAMS = ("bwrap", "mmdebstrap", "apt-get", "dpkg-deb", "git", "patch", "setpriv", "unshare")
_ROOM_FOR_AN_SDK = 6 << 30


@dataclass(frozen=True)
class ToolCheck:
    name: str
    ok: bool
    detail: str


def check_needs() -> tuple[list[ToolCheck], list[Finding]]:
    """Warnings only: audit and diff need none of it, and a local SDK needs little."""
    needs, findings = [], []
    for program in (*_PROGRAMS, *(() if namespaces.is_root() else ("newuidmap",))):
        try:
            needs.append(ToolCheck(program, True, process.tool(program)))
        except MachineError as error:
            needs.append(ToolCheck(program, False, "not installed"))
            findings.append(finding("build-tool-missing", "warning", error.message, error.remedy))
    if all(need.ok for need in needs if need.name in ("bwrap", "setpriv", "unshare", "newuidmap")):
        try:
            namespaces.with_all_ids()
            needs.append(ToolCheck("user namespaces", True, "allowed"))
        except MachineError as error:
            needs.append(ToolCheck("user namespaces", False, error.message))
            findings.append(finding("no-sandbox", "warning", error.message, error.remedy))
    needs.append(cache := _cache())
    if not cache.ok:
        findings.append(finding("no-room", "warning", f"the cache, {cache.detail}"))
    return needs, findings


def _cache() -> ToolCheck:
    directory = settings.cache_directory().absolute()
    existing = next(each for each in (directory, *directory.parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return ToolCheck("cache", False, f"{directory}, can't be written")
    free = shutil.disk_usage(existing).free
    return ToolCheck(
        "cache", free >= _ROOM_FOR_AN_SDK, f"{directory}, has {free / 1e9:.0f} GB free"
    )
