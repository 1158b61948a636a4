"""Tar archives whose bytes depend on their files alone."""

import gzip
import io
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path

from hipship.patches.snapshot import LINK, Entry


def write_tarball(archive: Path, files: Mapping[str, Entry], epoch: int) -> Path:
    with (
        archive.open("wb") as stream,
        gzip.GzipFile("", "wb", 6, stream, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for name, entry in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.mtime = epoch
            if entry.mode == LINK:
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(entry.data)
            else:
                member.mode, member.size = entry.git_mode & 0o777, len(entry.data)
            tar.addfile(member, io.BytesIO(entry.data))
    return archive


def read_tarball(archive: Path) -> dict[str, Entry]:
    files = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.issym():
                files[member.name] = Entry(os.fsencode(member.linkname), LINK)
            elif stream := tar.extractfile(member):
                files[member.name] = Entry(stream.read(), member.mode)
    return files
