"""Unpacks a tarball of ROCm into the cache, for a local SDK whose `path` names one."""

import os
from pathlib import Path

from hipship.util import progress
from hipship.util.archives import untar
from hipship.util.cache import Cache
from hipship.util.files import digest_of, sha256_of

_KIND = "tarballs"


def is_unpacked(cache: Cache, tarball: Path) -> bool:
    return (cache.root / _KIND / _hash_of(cache, tarball)).exists()


def unpacked(cache: Cache, tarball: Path) -> Path:
    """Return the directory with a tarball's files. Each content is unpacked once."""

    def fill(entry: Path) -> None:
        with progress.step(f"unpack {tarball.name}"), cache.scratch() as scratch:
            (scratch / "files").mkdir()
            untar(tarball, scratch / "files").rename(entry / "rocm")

    return cache.entry(_KIND, _hash_of(cache, tarball), fill) / "rocm"


def _hash_of(cache: Cache, tarball: Path) -> str:
    """Return a tarball's SHA-256. It has gigabytes, so it is only read again once it changes."""

    def fill(entry: Path) -> None:
        with progress.step(f"read {tarball.name}"):
            (entry / "sha256").write_text(sha256_of(tarball))

    status = os.stat(tarball)
    # No program can set the time of the last change, as `cp -p` sets that of modification.
    state = [str(tarball), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return (cache.entry("tarball-hashes", digest_of(state), fill) / "sha256").read_text()
