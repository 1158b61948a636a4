"""What every kind of archive yields."""

from collections.abc import Iterator
from dataclasses import dataclass

from hipship.audit.model import PackageInfo
from hipship.audit.regions import Region


@dataclass(frozen=True)
class ArchiveMember:
    """A file or a link. Read it before asking for the next: the archive may be a stream."""

    name: str
    # None for a link or a device.
    data: Region | None = None


@dataclass(frozen=True)
class OpenArchive:
    package: PackageInfo
    members: Iterator[ArchiveMember]
    # The size of all members, where the archive states it beforehand.
    unpacked_size: int = 0


def relative(name: str) -> str:
    return name.removeprefix("./").lstrip("/")
