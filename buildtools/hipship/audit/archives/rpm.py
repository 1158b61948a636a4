"""RPMs: a lead, two headers and a compressed cpio archive."""

import stat
import struct
from collections.abc import Iterator
from typing import Any

from hipship.audit import limits
from hipship.audit.archives.members import ArchiveMember, OpenArchive, relative
from hipship.audit.limits import FormatError
from hipship.audit.model import PackageInfo
from hipship.audit.regions import Region, text_of
from hipship.audit.unpacking import ForwardReader, Spool, decompressed

MAGIC = b"\xed\xab\xee\xdb"
_LEAD_SIZE = 96
_HEADER_MAGIC = b"\x8e\xad\xe8\x01"
_NAME, _VERSION, _RELEASE, _SIZE, _LONG_SIZE, _SOURCE_RPM = 1000, 1001, 1002, 1009, 5009, 1044
_SIZES, _LONG_SIZES, _MODES, _INODES = 1028, 5008, 1030, 1096
_DIRECTORY_NUMBERS, _BASENAMES, _DIRECTORIES = 1116, 1117, 1118
_INTEGERS = {3: "H", 4: "I", 5: "Q"}


class _Header:
    def __init__(self, data: Region) -> None:
        magic, count, size = data.unpack(">4s4xII")
        if magic != _HEADER_MAGIC or count > 0xFFFF:
            raise FormatError("the package's header is corrupt")
        index = struct.iter_unpack(">IIII", data.read(16, 16 * count))
        self._entries = {tag: entry for tag, *entry in index}
        self._store = data.part(16 + 16 * count, size, "the package's header")
        self.size = 16 + 16 * count + size

    def values(self, tag: int) -> list[Any]:
        kind, offset, count = self._entries.get(tag, (0, 0, 0))
        limits.check_count(count)
        if kind in _INTEGERS:
            return list(self._store.unpack(f">{count}{_INTEGERS[kind]}", offset))
        strings = bytes(self._store.part(offset)).split(b"\0", count) if count else []
        return list(map(text_of, strings[:count]))

    def text(self, tag: int) -> str:
        return "".join(map(str, self.values(tag)[:1]))


def open_rpm(data: Region) -> OpenArchive:
    signature = _Header(data.part(_LEAD_SIZE))
    start = _LEAD_SIZE + signature.size + -signature.size % 8
    header = _Header(data.part(start))
    name, source = header.text(_NAME), header.text(_SOURCE_RPM)
    version = f"{header.text(_VERSION)}-{header.text(_RELEASE)}"
    is_source = data.unpack(">H", 6) == (1,) or not source
    package = PackageInfo("rpm", name, version, source.rsplit("-", 2)[0] or name, is_source)
    size = header.text(_LONG_SIZE) or header.text(_SIZE)
    members = _members(ForwardReader(decompressed(data.part(start + header.size))), header)
    return OpenArchive(package, members, int(size) if size.isdecimal() else 0)


def _members(stream: ForwardReader, header: _Header) -> Iterator[ArchiveMember]:
    listed: list[tuple[str, int, int]] = []
    for _ in limits.counted():
        magic = stream.read(6)
        if magic == b"07070X":
            # With a file over 4 GiB, and in RPM's format 6, an entry is only a number.
            listed = listed or _listed_files(header)
            (number,) = _numbers(stream.read(8))
            if number >= len(listed):
                raise FormatError("the payload holds a file that the header lacks")
            name, mode, size = listed[number]
        elif magic in (b"070701", b"070702"):
            fields = _numbers(stream.read(13 * 8))
            mode, size = fields[1], fields[6]
            name = text_of(stream.read(fields[11]).rstrip(b"\0"))
        else:
            raise FormatError("the payload is corrupt, or compressed in an unknown way")
        if name == "TRAILER!!!":
            stream.finish()
            return
        stream.read(-stream.tell() % 4)
        end = stream.tell() + size
        if stat.S_ISREG(mode) and size:
            yield ArchiveMember(relative(name), Spool(stream.next_bytes(size)).region(size))
        elif not stat.S_ISDIR(mode):
            yield ArchiveMember(relative(name))
        stream.seek(end + -end % 4)


def _numbers(text: bytes) -> tuple[int, ...]:
    try:
        return struct.unpack(f">{len(text) // 8}I", bytes.fromhex(text.decode()))
    except (ValueError, struct.error) as error:
        raise FormatError("an entry's header is corrupt") from error


def _listed_files(header: _Header) -> list[tuple[str, int, int]]:
    """Name, mode and size in the payload, where only the last of several hard links has data."""
    sizes = header.values(_LONG_SIZES) or header.values(_SIZES)
    directories, inodes = header.values(_DIRECTORIES), header.values(_INODES)
    last = {inode: number for number, inode in enumerate(inodes)}
    columns = (*map(header.values, (_DIRECTORY_NUMBERS, _BASENAMES, _MODES)), sizes, inodes)
    try:
        return [
            (
                f"{directories[directory]}{name}",
                int(mode),
                int(size) if last[inode] == number and not stat.S_ISDIR(mode) else 0,
            )
            for number, (directory, name, mode, size, inode) in enumerate(
                zip(*columns, strict=True)
            )
        ]
    except (IndexError, TypeError, ValueError, OverflowError) as error:
        raise FormatError("the package's list of files is corrupt") from error
