"""Reads zip, tar, ar, deb and RPM archives as streams of members."""

import re
import stat
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, cast

from packaging.utils import canonicalize_name

from hipship.binary import model as limits
from hipship.binary.model import FormatError, PackageInfo
from hipship.binary.streams import (
    CHUNK,
    COMPRESSED,
    ForwardReader,
    Region,
    RegionStream,
    Spool,
    decompressed,
    text_of,
)

# The `ar` format of static libraries and .debs.

MAGIC_AR = b"!<arch>\n"
_HEADER = "16s32x10s2s"
_SYMBOL_INDEXES = (b"/", b"/SYM64/")


def entries(data: Region) -> Iterator[tuple[str, Region]]:
    position, long_names = len(MAGIC_AR), b""
    for _ in limits.counted():
        if position >= data.size:
            return
        name, size, end = (field.rstrip(b" ") for field in data.unpack(_HEADER, position))
        if end != b"`\n" or not size.isdigit():
            raise FormatError("an entry's header is corrupt")
        contents = data.part(position + 60, int(size))
        position += 60 + contents.size + contents.size % 2
        if name == b"//":
            long_names = bytes(contents)
            continue
        if name in _SYMBOL_INDEXES:
            _check_index(contents, name, data.size)
            continue
        if name.startswith(b"/") and name[1:].isdigit():
            name = long_names[int(name[1:]) : int(name[1:]) + 4096].partition(b"\n")[0]
        elif name.startswith(b"#1/") and name[3:].isdigit():
            length = int(name[3:])
            name, contents = contents.read(0, length).rstrip(b"\0"), contents.part(length)
        yield text_of(name.removesuffix(b"/")), contents


def _check_index(index: Region, name: bytes, size: int) -> None:
    """Nothing else shows that a library was cut between two objects."""
    layout, width = (">I", 4) if name == b"/" else (">Q", 8)
    count = index.unpack(layout)[0] if index.size else 0
    if count and index.unpack(layout, count * width)[0] >= size:
        raise FormatError("the file is cut short")


# What every kind of archive yields.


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


# RPMs: a lead, two headers and a compressed cpio archive.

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
    members = _members_rpm(ForwardReader(decompressed(data.part(start + header.size))), header)
    return OpenArchive(package, members, int(size) if size.isdecimal() else 0)


def _members_rpm(stream: ForwardReader, header: _Header) -> Iterator[ArchiveMember]:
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


# Tar archives, plain or compressed, and .debs, which hold two.

DEB_MAGIC = MAGIC_AR + b"debian-binary"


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
    parts = {name.partition(".")[0]: contents for name, contents in entries(data)}
    if not {"control", "data"} <= parts.keys():
        raise FormatError("the package is cut short")
    fields: dict[str, str] = {}
    for member in members(parts["control"]):
        if member.name == "control" and member.data:
            fields = dict(re.findall(r"(?m)^(\w+): *(\S+)", text_of(bytes(member.data))))
    name = fields.get("Package", "")
    package = PackageInfo("deb", name, fields.get("Version", ""), fields.get("Source", name))
    return OpenArchive(package, members(parts["data"]))


# Wheels and other zip archives.

MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
_DIST_INFO = re.compile(r"([^/-]+)-([^/]+)\.dist-info/")
# zipfile unpacks other methods without a bound on the output.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class _CountingReader(RegionStream):
    """zipfile makes an object of every entry in the directory before we could count them."""

    is_opening = True

    def read(self, size: int = -1) -> bytes:
        data = super().read(size)
        limits.check_count(data.count(b"PK\x01\x02") if self.is_opening else 0)
        return data


def open_zip(data: Region, name: str) -> OpenArchive:
    with _explained():
        archive = zipfile.ZipFile(source := _CountingReader(data))
    source.is_opening = False
    entries = archive.infolist()
    named = next(filter(None, (_DIST_INFO.match(each.filename) for each in entries)), None)
    package = PackageInfo("zip")
    if named or name.endswith(".whl"):
        project, version = named.groups() if named else [*name.split("-"), ""][:2]
        metadata = b""
        for entry in (each for each in entries if named and each.filename == f"{named[0]}METADATA"):
            with _opened(archive, entry) as stream:
                metadata = _read(stream, CHUNK)
        package = _wheel(canonicalize_name(project), version, text_of(metadata))
    return OpenArchive(package, _members(archive), sum(entry.file_size for entry in entries))


def _wheel(name: str, version: str, metadata: str) -> PackageInfo:
    """A wheel that was split pins its parts, NAME-GROUP, and each of them pins it."""
    pins = re.findall(
        rf"(?m)^Requires-Dist: *([\w.-]+) *\(?== *{re.escape(version)}(?![\w.+])", metadata
    )
    pinned = sorted(set(map(canonicalize_name, pins)))
    source = next((other for other in pinned if name.startswith(f"{other}-")), name)
    parts = tuple(other for other in pinned if other.startswith(f"{name}-"))
    return PackageInfo("wheel", name, version, source, parts=parts)


def _members(archive: zipfile.ZipFile) -> Iterator[ArchiveMember]:
    for entry in (each for each in archive.infolist() if not each.filename.endswith("/")):
        with _opened(archive, entry) as stream:
            spool = Spool(partial(_read, stream))
            yield ArchiveMember(relative(entry.filename), spool.region(entry.file_size))


def _opened(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.compress_type not in _METHODS or entry.flag_bits & 1:
        raise FormatError(f"{entry.filename} is encrypted, or packed otherwise than by deflate")
    with _explained():
        return archive.open(entry)


def _read(stream: IO[bytes], size: int) -> bytes:
    with _explained():
        return stream.read(size)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise FormatError(f"the archive is cut short or corrupt ({error})") from error


# Telling archives apart, by their first bytes.

_COMPRESSION = r"\.(gz|bz2|xz|zst)"
ARCHIVE_NAME = re.compile(rf"\.(whl|zip|conda|[du]?deb|rpm|t[gx]z|tzst|tar({_COMPRESSION})?)$")
COMPRESSED_BINARY_NAME = re.compile(rf"\.(hsaco|co|so[.\d]*){_COMPRESSION}$")


def open_archive(name: str, data: Region) -> OpenArchive | None:
    head = data.peek(512)
    if head.startswith(MAGICS):
        return open_zip(data, name.rpartition("/")[2])
    if head.startswith(DEB_MAGIC):
        return open_deb(data)
    if head.startswith(MAGIC):
        return open_rpm(data)
    if is_tar(head):
        return OpenArchive(PackageInfo("tar"), members(data))
    if head.startswith(COMPRESSED):
        if is_tar(Spool(decompressed(data)).fetch(0, 512)) or ARCHIVE_NAME.search(name):
            return OpenArchive(PackageInfo("tar"), members(data))
        return OpenArchive(PackageInfo("file"), iter([_only_member(name, data)]))
    return None


def _only_member(name: str, data: Region) -> ArchiveMember:
    """A compressed file doesn't state its size."""
    spool = Spool(decompressed(data))
    spool.fill(limits.FILE_SIZE + 1)
    return ArchiveMember(
        re.sub(rf"{_COMPRESSION}$", "", name.rpartition("/")[2]), spool.region(spool.length)
    )
