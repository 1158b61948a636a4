"""The cache directory: its entries, locks, logs and scratch directories."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hipship.util import namespaces, process, progress


@dataclass(frozen=True)
class Cache:
    root: Path

    def directory(self, *names: str) -> Path:
        directory = self.root.joinpath(*names)
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    def new_log(self, name: str) -> Path:
        """Create or empty logs/NAME.log. The caller must hold the lock of the work it logs."""
        log = self.directory("logs") / f"{name}.log"
        log.write_bytes(b"")
        return log

    @contextmanager
    def lock(self, name: str, waiting_for: str = "") -> Iterator[None]:
        """Hold a lock against other runs and threads. The kernel frees the lock of a killed run."""
        from filelock import FileLock, Timeout  # Slow to import, and a cached run needs none.

        lock = FileLock(self.directory("locks") / f"{name}.lock")
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5)
            except Timeout:
                process.check_cancelled()
                if waiting_for:
                    progress.note(f"waiting for another run to finish {waiting_for}")
                    waiting_for = ""
        try:
            yield
        finally:
            lock.release()

    def entry(self, kind: str, key: str, fill: Callable[[Path], None]) -> Path:
        """Return the cache directory KIND/KEY. If it is missing, one run calls `fill` on it."""
        entry = self.root / kind / key
        if not entry.exists():
            with self.lock(f"{kind}-{key}"):
                if not entry.exists():
                    with self.scratch() as scratch:
                        (scratch / "entry").mkdir()
                        fill(scratch / "entry")
                        # One rename, so that no failure can leave half an entry.
                        (scratch / "entry").rename(self.directory(kind) / key)
        return entry

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Make a directory on the cache's disk. It is removed after use, or by the next run."""
        with self.lock("scratch"):
            directory = Path(tempfile.mkdtemp(dir=self.directory("tmp")))
            claim = lock_path(directory, fcntl.LOCK_EX)
        try:
            yield directory
        finally:
            namespaces.remove_tree(directory)
            os.close(claim)

    def discard(self, entry: Path) -> None:
        with self.scratch() as scratch:
            entry.rename(scratch / "discarded")

    def sweep(self) -> None:
        """Remove the scratch directories of runs that were killed."""
        if not any(self.root.glob("tmp/*")):
            return
        abandoned = {}
        with self.lock("scratch"):
            for directory in self.root.glob("tmp/*"):
                with suppress(BlockingIOError, FileNotFoundError):
                    abandoned[directory] = lock_path(directory, fcntl.LOCK_EX)
        for directory, claim in abandoned.items():
            namespaces.remove_tree(directory)
            os.close(claim)


def lock_path(path: Path, mode: int) -> int:
    """Lock a path until the returned descriptor is closed, or raise BlockingIOError."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
