"""Tar archives, plain or compressed, and .debs, which hold two."""

import re
import tarfile
from collections.abc import Iterator
from typing import IO, cast

from hipship.audit import limits
from hipship.audit.archives import ar
from hipship.audit.archives.members import ArchiveMember, OpenArchive, relative
from hipship.audit.limits import FormatError
from hipship.audit.model import PackageInfo
from hipship.audit.regions import Region, text_of
from hipship.audit.unpacking import COMPRESSED, ForwardReader, Spool, decompressed

DEB_MAGIC = ar.MAGIC + b"debian-binary"


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def members(data: Region) -> Iterator[ArchiveMember]:
    stream = ForwardReader(decompressed(data))
    is_plain = not data.peek(8).startswith(COMPRESSED) or is_tar(data.peek(512))
    source = cast(IO[bytes], data.stream() if is_plain else stream)
    try:
        with tarfile.open(fileobj=source, mode="r:", errors="replace") as archive:
            for entry, _ in zip(iter(archive.next, None), limits.counted(), strict=False):
                if entry.size < 0:
                    raise FormatError("an entry's header is corrupt")
                if entry.isfile() and is_plain and not entry.issparse():
                    yield ArchiveMember(
                        relative(entry.name), data.part(entry.offset_data, entry.size)
                    )
                elif entry.isfile() and (contents := archive.extractfile(entry)):
                    yield ArchiveMember(
                        relative(entry.name), Spool(contents.read).region(entry.size)
                    )
                elif not entry.isdir():
                    yield ArchiveMember(relative(entry.name))
            last = data.peek(512, archive.offset) if is_plain else stream.last_read
    except FormatError:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise FormatError(f"the archive is cut short or corrupt ({error})") from error
    # tarfile takes a missing or damaged header for the archive's end.
    if last != bytes(512):
        raise FormatError("the archive is cut short or corrupt")
    if not is_plain:
        stream.finish()


def open_deb(data: Region) -> OpenArchive:
    parts = {name.partition(".")[0]: contents for name, contents in ar.entries(data)}
    if not {"control", "data"} <= parts.keys():
        raise FormatError("the package is cut short")
    fields: dict[str, str] = {}
    for member in members(parts["control"]):
        if member.name == "control" and member.data:
            fields = dict(re.findall(r"(?m)^(\w+): *(\S+)", text_of(bytes(member.data))))
    name = fields.get("Package", "")
    package = PackageInfo("deb", name, fields.get("Version", ""), fields.get("Source", name))
    return OpenArchive(package, members(parts["data"]))
