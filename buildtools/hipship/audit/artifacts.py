"""The files and binaries in a package, an archive, a folder or a single file. Nothing is run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hipship.audit import kpack, limits
from hipship.audit.archives import ar
from hipship.audit.archives.members import OpenArchive
from hipship.audit.archives.opening import ARCHIVE_NAME, COMPRESSED_BINARY_NAME, open_archive
from hipship.audit.binaries import NO_LIBRARY, binaries_in
from hipship.audit.limits import FormatError
from hipship.audit.model import Artifact, Binary, Depth, PackageInfo
from hipship.audit.regions import Region
from hipship.audit.unpacking import DECOMPRESSION_ERRORS
from hipship.base import process, progress
from hipship.base.errors import BadInputError
from hipship.base.files import PREVIOUS_BUILDS

__all__ = ["Artifact", "read_artifact", "read_artifacts", "read_data"]

_PROOF = Depth()
_CONAN_INDEX = "pkglist.json"
_REMEDY = "If it was downloaded or copied, fetch it again."


def read_artifact(path: Path, depth: Depth = _PROOF) -> Artifact:
    """A wheel, .deb, RPM, tar or zip archive, library, program or code object."""
    with _opened(path) as data:
        return read_data(path, data, depth)


def read_data(path: Path, data: Region, depth: Depth = _PROOF) -> Artifact:
    contents = _Contents(depth)
    with _naming(path):
        if archive := open_archive(path.name, data):
            contents.add_archive(archive, "", 1)
        else:
            contents.add_file(path.name, data, 0)
        package = archive.package if archive else PackageInfo()
        if package.format == "tar":
            package = _kind_of_tar(path.name, contents.files)
        is_unknown = package.format == "file" and not contents.binaries
        if is_unknown and data.peek(len(ar.MAGIC)) != ar.MAGIC:
            raise FormatError("it is no package, archive, binary or code object that we know")
        if package.format == "file" and any(NO_LIBRARY in b.unread for b in contents.binaries):
            raise FormatError("it is cut short or corrupt: nothing of a library is in it")
    return contents.artifact(path, package, data.size)


def _kind_of_tar(name: str, files: list[str]) -> PackageInfo:
    if _CONAN_INDEX in files:
        return PackageInfo("conan")
    # An installed package has that file too, in NAME.egg-info.
    tops = {file.partition("/")[0] for file in files}
    is_sdist = len(tops) == 1 and f"{min(tops)}/PKG-INFO" in files
    return PackageInfo("tar", is_source=is_sdist or ".orig.tar" in name or ".debian.tar" in name)


def read_artifacts(path: Path, depth: Depth = _PROOF) -> list[Artifact]:
    """Each package in a folder is an artifact, and all its other files together are one more."""
    if not path.is_dir():
        return [read_artifact(path, depth)]
    packages, loose, size = [], _Contents(depth), 0
    for file, is_own in _files_under(path):
        name = str(file.relative_to(path))
        if is_own and ARCHIVE_NAME.search(name):
            packages.append(read_artifact(file, depth))
            continue
        loose.files.append(name)
        if is_own:
            with _opened(file) as data, _naming(file):
                loose.read_file(name, data, 0)
                size += data.size
    directory = loose.artifact(path, PackageInfo("folder"), size)
    return [directory, *packages] if directory.binaries or not packages else packages


def _files_under(directory: Path) -> Iterator[tuple[Path, bool]]:
    """And whether each has contents of its own: a link to another file of the folder has none."""

    def refuse(error: OSError) -> None:
        raise BadInputError(f"{error.filename}: {error.strerror}")

    real = directory.resolve()
    for parent, directories, names in os.walk(directory, onerror=refuse):
        directories[:] = sorted(set(directories) - {".git", PREVIOUS_BUILDS})
        for link in (Path(parent, name) for name in directories):
            if link.is_symlink() and not link.resolve().is_relative_to(real):
                progress.note(f"{str(link)!r} is a link to another folder, and is not read")
        for file in (Path(parent, name) for name in sorted(names)):
            is_file = os.path.isfile(file)
            if ARCHIVE_NAME.search(file.name) and not os.path.exists(file):
                raise BadInputError(f"{file} is a link that leads nowhere")
            yield file, is_file and not (file.is_symlink() and file.resolve().is_relative_to(real))


@contextmanager
def _opened(path: Path) -> Iterator[Region]:
    try:
        if path.exists() and not path.is_file():
            raise BadInputError(f"{path} is no regular file", "Save a pipe's output to a file.")
        stream = path.open("rb")
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from error
    with stream:
        yield Region.of_file(stream)


@contextmanager
def _explained(prefix: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, OSError, *DECOMPRESSION_ERRORS) as error:
        # gzip and bz2 raise an OSError for bad data, and only the system's have a number.
        if isinstance(error, OSError) and error.errno:
            raise
        reason = error if isinstance(error, FormatError) else f"cut short or corrupt ({error})"
        raise FormatError(f"{prefix}{reason}") from error


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with _explained(""):
            yield
    except FormatError as error:
        remedy = _REMEDY if "cut short" in str(error) or "corrupt" in str(error) else ""
        # A member's name can't pass for a line of ours.
        message = f"{path} can't be read: {error}".replace("\n", "?")
        raise BadInputError(message, remedy) from error


class _Contents:
    def __init__(self, depth: Depth) -> None:
        self._depth, self._unpacked, self._count = depth, 0, 0
        self.files: list[str] = []
        self.binaries: list[Binary] = []

    def artifact(self, path: Path, package: PackageInfo, size: int) -> Artifact:
        archives = [binary for binary in self.binaries if binary.kpack_index]
        binaries = tuple(kpack.resolved(binary, archives) for binary in self.binaries)
        return Artifact(path, tuple(self.files), binaries, package, size)

    def add_archive(self, archive: OpenArchive, prefix: str, level: int) -> None:
        if level > limits.NESTING:
            raise FormatError(f"archives are nested deeper than the limit of {limits.NESTING}")
        self._check_total(archive.unpacked_size)
        for member in archive.members:
            process.check_cancelled()
            self._count += 1
            limits.check_count(self._count)
            if member.data is None:
                self.files.append(prefix + member.name)
                continue
            limits.check_size(member.name, member.data.size, limits.FILE_SIZE)
            self._check_total(member.data.size)
            self._unpacked += member.data.size
            with _explained(f"{member.name}: "):
                self.add_file(prefix + member.name, member.data, level)
                if self._depth.verify:
                    # A stream compares its checksum when it reaches its end.
                    member.data.peek(1, max(member.data.size - 1, 0))

    def _check_total(self, more: int) -> None:
        limits.check_size("what it unpacks to", self._unpacked + more, limits.TOTAL_SIZE)

    def add_file(self, name: str, data: Region, level: int) -> None:
        self.files.append(name)
        self.read_file(name, data, level)

    def read_file(self, name: str, data: Region, level: int) -> None:
        is_nested = self._depth.nested_archives and ARCHIVE_NAME.search(name)
        if (is_nested or COMPRESSED_BINARY_NAME.search(name)) and (
            archive := open_archive(name, data)
        ):
            directory = name if is_nested else name.rpartition("/")[0]
            self.add_archive(archive, f"{directory}/" if directory else "", level + 1)
        else:
            self.binaries += binaries_in(name, data, self._depth)
