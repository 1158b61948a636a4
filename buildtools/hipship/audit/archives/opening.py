"""Telling archives apart, by their first bytes."""

import re

from hipship.audit import limits
from hipship.audit.archives import rpm, tar, zip
from hipship.audit.archives.members import ArchiveMember, OpenArchive
from hipship.audit.model import PackageInfo
from hipship.audit.regions import Region
from hipship.audit.unpacking import COMPRESSED, Spool, decompressed

_COMPRESSION = r"\.(gz|bz2|xz|zst)"
ARCHIVE_NAME = re.compile(rf"\.(whl|zip|conda|[du]?deb|rpm|t[gx]z|tzst|tar({_COMPRESSION})?)$")
COMPRESSED_BINARY_NAME = re.compile(rf"\.(hsaco|co|so[.\d]*){_COMPRESSION}$")


def open_archive(name: str, data: Region) -> OpenArchive | None:
    head = data.peek(512)
    if head.startswith(zip.MAGICS):
        return zip.open_zip(data, name.rpartition("/")[2])
    if head.startswith(tar.DEB_MAGIC):
        return tar.open_deb(data)
    if head.startswith(rpm.MAGIC):
        return rpm.open_rpm(data)
    if tar.is_tar(head):
        return OpenArchive(PackageInfo("tar"), tar.members(data))
    if head.startswith(COMPRESSED):
        if tar.is_tar(Spool(decompressed(data)).fetch(0, 512)) or ARCHIVE_NAME.search(name):
            return OpenArchive(PackageInfo("tar"), tar.members(data))
        return OpenArchive(PackageInfo("file"), iter([_only_member(name, data)]))
    return None


def _only_member(name: str, data: Region) -> ArchiveMember:
    """A compressed file doesn't state its size."""
    spool = Spool(decompressed(data))
    spool.fill(limits.FILE_SIZE + 1)
    return ArchiveMember(
        re.sub(rf"{_COMPRESSION}$", "", name.rpartition("/")[2]), spool.region(spool.length)
    )
