"""Downloads files, and keeps pinned ones by hash so that they outlive the server's copy."""

import base64
import json
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import Field

from hipship.util import process, progress
from hipship.util.cache import Cache
from hipship.util.documents import Stored
from hipship.util.errors import StepFailedError, join_names
from hipship.util.files import sha256_of
from hipship.util.secrets import split_user, without_credentials
from hipship.util.settings import require_network

_CONNECTIONS = 4
_PAUSES = (0.0, 0.2, 1.0, 3.0)  # Seconds before each attempt: busy mirrors drop a few requests.


def download(url: str, target: Path, max_bytes: int, remedy: str) -> bool:
    """Download a file, and return False as soon as it proves larger than `max_bytes`.

    A `user:password@` in the URL goes only to that server, wherever it redirects.
    """
    import urllib.request  # Slow to import.
    from http.client import HTTPException
    from urllib.error import URLError

    address, user = split_user(url)

    class Authorize(urllib.request.BaseHandler):
        def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
            if user and urlsplit(request.full_url)[:2] == urlsplit(address)[:2]:
                pair = unquote_to_bytes(user if ":" in user else f"{user}:")
                header = f"Basic {base64.b64encode(pair).decode()}"
                request.add_unredirected_header("Authorization", header)
            return request

        https_request = http_request

    try:
        with urllib.request.build_opener(Authorize).open(address, timeout=60) as response:
            announced = response.headers.get("Content-Length", "")
            if announced.isdecimal() and int(announced) > max_bytes:
                return False
            with target.open("wb") as stream:
                while stream.tell() <= max_bytes and (chunk := response.read(1 << 16)):
                    process.check_cancelled()
                    stream.write(chunk)
                return stream.tell() <= max_bytes
    except (URLError, HTTPException, ConnectionError, TimeoutError) as error:
        name = without_credentials(url).rpartition("/")[2]
        raise StepFailedError(f"the download of {name} failed: {error}", remedy) from error


class PinnedFile(Stored):
    """A download pinned by size and hash. `path` is relative, so that any mirror can serve it."""

    path: str = Field(pattern=r"^[\w+~%@:!-][\w.+~^%@:!-]*(/[\w+~%@:!-][\w.+~^%@:!-]*)*$")
    size: int = Field(ge=0)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def filename(self) -> str:
        return PurePosixPath(self.path).name


# Writes each file to its path, resuming a partial one if it can, or raises StepFailedError.
Transport = Callable[[Mapping[PinnedFile, Path]], None]


class DownloadStore:
    """The downloaded files in the cache, named by their hash."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._directory = cache.root / "downloads"

    def path_of(self, file: PinnedFile) -> Path:
        """Return where the store keeps a file. If it is there, it stays until this run ends."""
        path = self._directory / file.sha256
        self._cache.use(path)
        return path

    def adopt(self, downloaded: Path) -> PinnedFile:
        """Move a downloaded file into the cache, and return its name, size and hash."""
        file = PinnedFile(
            path=downloaded.name, size=downloaded.stat().st_size, sha256=sha256_of(downloaded)
        )
        self._move_in(downloaded, file)
        return file

    def record_in(self, entry: Path, files: Sequence[PinnedFile]) -> None:
        """Note that a cache entry is made from these files, so that a prune keeps them with it."""
        listed = [{"sha256": file.sha256} for file in files]
        (entry / ".downloads.json").write_text(json.dumps(listed))

    def fetch(self, label: str, files: Sequence[PinnedFile], transport: Transport) -> None:
        """Check the hash of each file in the store, and download those missing or damaged."""
        missing = [file for file in files if not self._is_intact(file, self.path_of(file))]
        if not missing:
            return
        require_network(join_names((file.filename for file in missing), 1))
        with self._cache.lock("downloads"):
            missing = [file for file in missing if not self._is_intact(file, self.path_of(file))]
            missing.sort(key=lambda file: -file.size)
            self._cache.directory("downloads", "partial")
            for file in missing:
                self._cache.claim(self._partial(file))
            # A batch per connection: a connection per file is slow, and resolvers throttle it.
            batches = filter(None, (missing[first::_CONNECTIONS] for first in range(_CONNECTIONS)))
            with (
                progress.step(label, sum(file.size for file in missing)) as step,
                ThreadPoolExecutor(_CONNECTIONS) as pool,
            ):
                jobs = [pool.submit(self._fetch_batch, batch, transport) for batch in batches]
                while wait(jobs, timeout=0.5).not_done:
                    step.advance_to(sum(map(self._bytes_downloaded, missing)))
                for job in jobs:
                    job.result()

    def _fetch_batch(self, files: list[PinnedFile], transport: Transport) -> None:
        for pause in _PAUSES:
            time.sleep(pause)
            process.check_cancelled()
            failure = None
            try:
                transport({file: self._partial(file) for file in files})
            except StepFailedError as error:
                failure = error
            files = [file for file in files if not self._accept(file, keep_part=bool(failure))]
            if not files:
                return
        raise failure or StepFailedError(
            f"{files[0].filename} was cut short or has the wrong SHA-256 hash",
            "Run again. If it happens again, the server's file differs from the pinned one.",
        )

    def _accept(self, file: PinnedFile, *, keep_part: bool) -> bool:
        """Move a download into the cache if its hash is right, and return whether it was."""
        partial = self._partial(file)
        if self._is_intact(file, partial):
            self._move_in(partial, file)
            return True
        if not (keep_part and self._bytes_downloaded(file) < file.size):
            partial.unlink(missing_ok=True)
        return False

    def _move_in(self, downloaded: Path, file: PinnedFile) -> None:
        self._cache.directory("downloads")
        downloaded.touch()  # It may have the server's date, which would pass for its last use.
        downloaded.replace(self.path_of(file))

    def _partial(self, file: PinnedFile) -> Path:
        return self._directory / "partial" / file.sha256

    def _bytes_downloaded(self, file: PinnedFile) -> int:
        for path in (self._partial(file), self._directory / file.sha256):
            with suppress(FileNotFoundError):
                return path.stat().st_size
        return 0

    @staticmethod
    def _is_intact(file: PinnedFile, path: Path) -> bool:
        return path.exists() and path.stat().st_size == file.size and sha256_of(path) == file.sha256
