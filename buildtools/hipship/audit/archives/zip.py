"""Wheels and other zip archives."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from packaging.utils import canonicalize_name

from hipship.audit import limits
from hipship.audit.archives.members import ArchiveMember, OpenArchive, relative
from hipship.audit.limits import FormatError
from hipship.audit.model import PackageInfo
from hipship.audit.regions import CHUNK, Region, RegionStream, text_of
from hipship.audit.unpacking import Spool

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
