"""Installs the manylinux sysroot, the old glibc and libstdc++ of wheels, from conda-forge."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from hipship.sdk.base import Sdk
from hipship.util import settings
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore, PinnedFile, download
from hipship.util.errors import failure
from hipship.util.files import digest_of, read_data_file


def sysroot_for(sdk: Sdk) -> list[PinnedFile]:
    """Return the manylinux sysroot's conda packages: as locked for an SDK, or the defaults."""
    locked = sdk.request.locked
    if locked and locked.sysroot:
        return locked.sysroot
    return [PinnedFile(**file) for file in read_data_file(__file__, "sysroot.toml")["file"]]


def conda_channel() -> str:
    from rattler import Channel  # Slow to import.

    return settings.conda_channel() or str(Channel("conda-forge").base_url.rstrip("/"))


def fetch_sysroot(cache: Cache, files: list[PinnedFile]) -> None:
    fetch_conda(cache, "download the manylinux sysroot", files)


def ensure_sysroot(cache: Cache, files: list[PinnedFile]) -> Path:
    """Unpack a sysroot in the cache, and return its directory."""

    def fill(entry: Path) -> None:
        fetch_sysroot(cache, files)
        for file in files:
            unpack_conda(cache, file, entry)
        DownloadStore(cache).record_in(entry, files)
        # Two thirds of its size, and of no use to a compiler.
        for locales in entry.glob("*/sysroot/usr/lib64/locale"):
            shutil.rmtree(locales)

    return cache.entry("sysroots", digest_of([file.sha256 for file in files]), fill)


def fetch_conda(cache: Cache, label: str, files: list[PinnedFile]) -> None:
    DownloadStore(cache).fetch(label, files, _download)


def unpack_conda(cache: Cache, file: PinnedFile, directory: Path) -> None:
    from rattler.exceptions import ExtractError
    from rattler.package_streaming import extract

    # The extractor needs the file's suffix, which the store's name lacks.
    named = directory / file.filename
    named.symlink_to(DownloadStore(cache).path_of(file))
    try:
        extract(named, directory)
    except (ExtractError, OSError) as error:
        raise failure(f"unpacking {file.filename}", str(error)) from error
    named.unlink()


def _download(targets: Mapping[PinnedFile, Path]) -> None:
    remedy = "Run again, or set HIPSHIP_CONDA_CHANNEL to a mirror of conda-forge."
    for file, target in targets.items():
        download(f"{conda_channel()}/{file.path}", target, file.size, remedy)
