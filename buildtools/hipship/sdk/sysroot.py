"""The old C and C++ libraries that wheels are built against."""

from collections.abc import Mapping
from pathlib import Path

from hipship.base import process, settings
from hipship.base.cache import Cache
from hipship.base.diagnose import failure
from hipship.base.errors import StepFailedError
from hipship.base.files import digest_of, read_table
from hipship.base.store import PinnedFile, Store


def default_sysroot() -> list[PinnedFile]:
    return [PinnedFile(**file) for file in read_table(__file__, "sysroot.toml")["file"]]


def fetch_sysroot(cache: Cache, files: list[PinnedFile]) -> None:
    Store(cache).fetch("download the manylinux sysroot", files, _download)


def ensure_sysroot(cache: Cache, files: list[PinnedFile]) -> Path:
    def fill(entry: Path) -> None:
        from rattler.exceptions import ExtractError
        from rattler.package_streaming import extract

        fetch_sysroot(cache, files)
        for file in files:
            # The extractor goes by the name's ending.
            named = entry / file.filename
            named.symlink_to(Store(cache).path_of(file))
            try:
                extract(named, entry)
            except (ExtractError, OSError) as error:
                raise failure(f"unpacking {file.filename}", str(error)) from error
            named.unlink()

    return cache.entry("sysroots", digest_of([file.sha256 for file in files]), fill)


def _download(targets: Mapping[PinnedFile, Path]) -> None:
    for file, target in targets.items():
        _download_one(file, target)


def _download_one(file: PinnedFile, target: Path) -> None:
    import http.client
    import urllib.error
    import urllib.request

    from rattler import Channel

    channel = settings.conda_channel() or Channel("conda-forge").base_url.rstrip("/")
    try:
        with (
            urllib.request.urlopen(f"{channel}/{file.path}", timeout=60) as response,
            target.open("wb") as stream,
        ):
            while stream.tell() <= file.size and (chunk := response.read(1 << 16)):
                process.check_cancelled()
                stream.write(chunk)
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
    ) as error:
        raise StepFailedError(
            f"the download of {file.filename} failed: {error}",
            "Run again, or set HIPSHIP_CONDA_CHANNEL to a mirror of conda-forge.",
        ) from error
