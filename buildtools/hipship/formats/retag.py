"""Giving a wheel the local version that says which ROCm it needs."""

import re
import zipfile
from pathlib import Path

from packaging.version import Version
from wheel.wheelfile import WheelFile

from hipship.rocm.libraries import differences_from_amd


def local_version(needs: list[str], rocm: str, provider: str) -> str:
    """`rocmX.Y` promises AMD's release of that version, so any other soname is declared."""
    differs = provider != "amd" and differences_from_amd(needs, rocm)
    return f"rocm{rocm}.{provider}" if differs else f"rocm{rocm}"


def retag(wheel: Path, local: str, directory: Path, version: str | None = None) -> Path:
    """Copy a wheel with this local version, and with `version` in place of its own.

    The copy is not compressed: auditwheel, which comes next, packs it again anyway.
    """
    name, old, tags = wheel.name.split("-", 2)
    base = version if version and version != Version(old).public else old
    new = f"{base}.{local}" if Version(base).local else f"{base}+{local}"
    own_directories = re.compile(rf"^([^/-]+)-{re.escape(old)}(?=\.(dist-info|data)/)")
    directory.mkdir()
    target = directory / f"{name}-{new}-{tags}"
    with zipfile.ZipFile(wheel) as original, WheelFile(target, "w") as copy:
        for member in original.infolist():
            if re.fullmatch(r"[^/]+\.dist-info/RECORD", member.filename):
                continue
            contents = original.read(member)
            if re.fullmatch(r"[^/]+\.dist-info/METADATA", member.filename):
                contents = re.sub(
                    rb"(?m)^Version: \S+", f"Version: {new}".encode(), contents, count=1
                )
            member.filename = own_directories.sub(rf"\1-{new}", member.filename)
            copy.writestr(member, contents, zipfile.ZIP_STORED)
    return target
