"""The files and binaries inside a wheel or a .deb. Nothing is unpacked to disk, or run."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from debian.arfile import ArError, ArFile
from debian.debfile import DebFile
from elftools.common.exceptions import ELFError

from hipship.audit import bundles, elf
from hipship.audit.bundles import BundleError
from hipship.base.errors import BadInputError

_STATIC_LIBRARY = b"!<arch>\n"
_CORRUPT = (ArError, EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Artifact:
    path: Path
    files: tuple[str, ...]
    binaries: tuple[elf.Binary, ...]


def read_artifact(path: Path) -> Artifact:
    files, binaries = [], []
    try:
        for name, data in _MEMBER_READERS[path.suffix](path):
            files.append(name)
            binaries += list(_binaries_in(name, data))
    except (*_CORRUPT, BundleError) as error:
        raise BadInputError(f"{path.name} can't be read: {error}") from error
    return Artifact(path, tuple(files), tuple(binaries))


def _binaries_in(name: str, data: bytes) -> Iterator[elf.Binary]:
    try:
        if data.startswith(elf.MAGIC):
            yield elf.read_binary(name, io.BytesIO(data))
        elif data.startswith(bundles.MAGICS):
            yield elf.Binary(name, bundles=tuple(map(frozenset, bundles.read_bundles(data))))
    except (ELFError, BundleError) as error:
        raise BundleError(f"{name}: {error}") from error
    if data.startswith(_STATIC_LIBRARY):
        for member in ArFile(fileobj=io.BytesIO(data)).getmembers():
            yield from _binaries_in(f"{name}({member.name})", member.read())


def _wheel_members(path: Path) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.infolist():
            if not member.is_dir():
                yield member.filename, wheel.read(member)


def _deb_members(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as stream, DebFile(fileobj=stream).data.tgz() as data:
        for member in data:
            if not member.isdir():
                contents = data.extractfile(member) if member.isfile() else None
                yield member.name.removeprefix("./"), contents.read() if contents else b""


_MEMBER_READERS = {".whl": _wheel_members, ".deb": _deb_members}
