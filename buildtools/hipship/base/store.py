"""Downloads, kept by their hash, so that they outlive the server's copy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, Field

from hipship.base import process, progress
from hipship.base.cache import Cache
from hipship.base.errors import StepFailedError
from hipship.base.files import sha256_of

_CONNECTIONS = 6
_PAUSES = (0.0, 0.2, 1.0, 3.0)  # Seconds before each attempt: busy mirrors drop a few requests.


class PinnedFile(BaseModel):
    """A file by its contents. Its path is relative to a mirror, which no lock names."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    path: str = Field(pattern=r"^[\w+~%@:!-][\w.+~%@:!-]*(/[\w+~%@:!-][\w.+~%@:!-]*)*$")
    size: int = Field(ge=0)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")

    @property
    def filename(self) -> str:
        return PurePosixPath(self.path).name


# Writes a file to the given path, going on from what is there if it can, or raises StepFailedError.
Transport = Callable[[PinnedFile, Path], None]


class Store:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def path_of(self, file: PinnedFile) -> Path:
        return self._cache.folder("downloads") / file.sha256

    def adopt(self, downloaded: Path) -> PinnedFile:
        """Move in a file from a scratch folder."""
        file = PinnedFile(
            path=downloaded.name, size=downloaded.stat().st_size, sha256=sha256_of(downloaded)
        )
        downloaded.replace(self.path_of(file))
        return file

    def fetch(self, label: str, files: Sequence[PinnedFile], transport: Transport) -> None:
        """Afterwards each file is in the store, and its hash has just been checked."""
        missing = [file for file in files if not self._is_intact(file, self.path_of(file))]
        if not missing:
            return
        missing.sort(key=lambda file: -file.size)
        give_up = threading.Event()
        with (
            progress.step(label, sum(file.size for file in missing)) as step,
            ThreadPoolExecutor(_CONNECTIONS) as pool,
        ):
            jobs = [pool.submit(self._fetch_one, file, transport, give_up) for file in missing]
            while wait(jobs, timeout=0.5).not_done:
                step.advance_to(sum(map(self._bytes_here, missing)))
            for job in jobs:
                job.result()

    def _fetch_one(self, file: PinnedFile, transport: Transport, give_up: threading.Event) -> None:
        process.check_cancelled()
        with self._cache.lock(f"download-{file.sha256}"):
            if self._is_intact(file, self.path_of(file)):
                return
            for pause in _PAUSES:
                if give_up.wait(pause):
                    return
                try:
                    self._attempt(file, transport)
                    return
                except StepFailedError:
                    if pause == _PAUSES[-1]:
                        give_up.set()
                        raise

    def _attempt(self, file: PinnedFile, transport: Transport) -> None:
        partial = self._partial(file)
        transport(file, partial)
        if not self._is_intact(file, partial):
            partial.unlink(missing_ok=True)
            raise StepFailedError(
                f"{file.filename} was cut short or has the wrong SHA-256 hash",
                "Run again. If it happens again, the mirror serves another file than the pinned.",
            )
        partial.replace(self.path_of(file))

    def _partial(self, file: PinnedFile) -> Path:
        return self._cache.folder("downloads", "partial") / file.sha256

    def _bytes_here(self, file: PinnedFile) -> int:
        for path in (self._partial(file), self.path_of(file)):
            try:
                return path.stat().st_size
            except FileNotFoundError:
                continue
        return 0

    @staticmethod
    def _is_intact(file: PinnedFile, path: Path) -> bool:
        return path.exists() and path.stat().st_size == file.size and sha256_of(path) == file.sha256
