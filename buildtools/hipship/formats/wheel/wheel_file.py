"""Reads, changes and writes wheel files."""

import functools
import hashlib
import re
import time
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version
from wheel.wheelfile import WheelFile

from hipship.binary.model import Binary
from hipship.binary.reader import read_artifact
from hipship.config.model import EARLIEST_EPOCH
from hipship.rocm.libraries import differences_from_amd

# A wheel as a table of members, to be changed and packed again.

# The wheel's own folders go without their name and version here.
METADATA, WHEEL, _RECORD = ".dist-info/METADATA", ".dist-info/WHEEL", ".dist-info/RECORD"
_OWN_DIRECTORIES = (".dist-info/", ".data/")


@dataclass(frozen=True, eq=False)
class WheelMember:
    # Called at need: the wheels of one merge may not fit in memory together.
    read: Callable[[], bytes]
    is_executable: bool = False
    # One, or those in a static library.
    binaries: tuple[Binary, ...] = ()

    @classmethod
    def of(cls, data: bytes) -> "WheelMember":
        return cls(lambda: data)

    @property
    def archs(self) -> set[str]:
        return {arch for binary in self.binaries for arch in binary.archs}

    @property
    def linked(self) -> Binary | None:
        """What it is to the dynamic loader, if it is a library or a program."""
        return next(
            (each for each in self.binaries if each.kind in ("library", "executable")), None
        )

    @functools.cached_property
    def identity(self) -> tuple[str, bool]:
        return hashlib.sha256(self.read()).hexdigest(), self.is_executable


@dataclass(frozen=True)
class WheelContents:
    # As they stand in the file's name.
    name: str
    version: str
    tags: str
    members: Mapping[str, WheelMember]

    def stored_name(self, member: str) -> str:
        return (
            f"{self.name}-{self.version}{member}" if member.startswith(_OWN_DIRECTORIES) else member
        )

    @property
    def fields(self) -> list[str]:
        """Those of METADATA, each with its name and its further lines."""
        return re.split(r"\n(?![ \t])", self._metadata()[0].rstrip("\n"))

    def with_fields(self, fields: Iterable[str], description: str | None = None) -> "WheelContents":
        body = self._metadata()[1] if description is None else description
        text = "".join(f"{field}\n" for field in fields) + (f"\n{body}" if body else "")
        return replace(self, members={**self.members, METADATA: WheelMember.of(text.encode())})

    def _metadata(self) -> tuple[str, str]:
        text = self.members[METADATA].read().decode(errors="replace").replace("\r\n", "\n")
        header, _, body = text.partition("\n\n")
        return header, body


def open_wheel(wheel: zipfile.ZipFile) -> WheelContents:
    """Its members can be read for as long as the archive is open."""
    file, members = Path(str(wheel.filename)), {}
    binaries: dict[str, tuple[Binary, ...]] = {}
    for binary in read_artifact(file).binaries:
        holder = member_of(binary)
        binaries[holder] = (*binaries.get(holder, ()), binary)
    for each in wheel.infolist():
        member = re.sub(r"^[^/-]+-[^/-]+(?=\.(dist-info|data)/)", "", each.filename)
        if not each.is_dir() and member != _RECORD:
            is_executable = bool(each.external_attr >> 16 & 0o100)
            members[member] = WheelMember(
                functools.partial(wheel.read, each), is_executable, binaries.get(each.filename, ())
            )
    name, version, tags = file.stem.split("-", 2)
    # Older back ends keep a name's capitals and dots, which the wheel format no longer allows.
    return WheelContents(canonicalize_name(name).replace("-", "_"), version, tags, members)


def member_of(binary: Binary) -> str:
    """`libx.a` for `libx.a(y.o)`."""
    return re.sub(r"\([^/]*\)$", "", binary.path)


def write_wheel(contents: WheelContents, directory: Path, epoch: int) -> Path:
    """Its bytes depend on the contents and the date alone."""
    target = directory / f"{contents.name}-{contents.version}-{contents.tags}.whl"
    directory.mkdir(exist_ok=True)
    with _DatedWheel(target, "w") as wheel:
        wheel.epoch = max(epoch, EARLIEST_EPOCH)  # A zip file has no earlier date.
        for name in sorted(contents.members, key=lambda name: (name.startswith(".dist-"), name)):
            member, header = contents.members[name], zipfile.ZipInfo(contents.stored_name(name))
            header.external_attr = (0o100755 if member.is_executable else 0o100644) << 16
            wheel.writestr(header, member.read())
    return target


class _DatedWheel(WheelFile):
    """WheelFile would date the RECORD, which it writes itself, by the clock."""

    epoch: int

    def writestr(self, header: str | zipfile.ZipInfo, data: bytes | str, *_: object) -> None:  # type: ignore[override]
        if isinstance(header, str):
            header = zipfile.ZipInfo(header)
            header.external_attr = 0o100644 << 16
        header.date_time = time.gmtime(self.epoch)[:6]
        super().writestr(header, data, zipfile.ZIP_DEFLATED)


# Giving a wheel the local version that says which ROCm it needs.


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
