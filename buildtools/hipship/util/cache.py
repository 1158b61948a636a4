"""The cache directory: its entries, locks, logs and scratch directories.

A run claims each entry before it looks for it, and nothing removes a claimed entry. A claim is a
shared lock on one byte of locks/claims, at an offset that the entry's path gives. So any number of
claims take one file descriptor, and the kernel frees those of a killed run.
"""

import errno
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hipship.util import namespaces, process, progress
from hipship.util.cache_kinds import kinds

# Starts the names in logs/ and tmp/, since a user may have directories of those names too.
PREFIX = "hipship."
_CANNOT_WRITE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOTDIR)
# They stay open, since closing any descriptor of a file frees all the process's locks on it.
_claim_files: dict[tuple[Path, int], int] = {}


@dataclass(frozen=True)
class Cache:
    root: Path

    def directory(self, *names: str) -> Path:
        """Return a directory of the cache, after creating it. It stays until this run ends."""
        directory = self.root.joinpath(*names)
        is_entry = bool(names) and self._is_entry(directory)
        self.claim(directory)
        directory.mkdir(parents=True, exist_ok=True)
        if is_entry:
            self.use(directory)
        return directory

    def use(self, entry: Path) -> bool:
        """Claim an entry, date it as used now, and tell whether it exists.

        Call this in place of `entry.exists()`, and before writing an entry.
        """
        if not self._is_entry(entry):
            raise ValueError(f"{entry} matches no entry in cache_kinds.toml")
        exists = self.claim(entry)
        with suppress(OSError):  # It is missing, or the cache is read-only.
            os.utime(entry)
        return exists

    def claim(self, path: Path) -> bool:
        """Keep a path and the entries around it until this run ends, and tell whether it exists.

        Unlike `use`, this does not make it recently used: it is for reading an entry's record.
        """
        parts = path.relative_to(self.root).parts
        try:
            descriptor = self._claim_file(os.O_RDONLY)
        except OSError as error:
            if error.errno not in _CANNOT_WRITE:
                raise
        else:
            for length in range(1, len(parts) + 1):
                fcntl.lockf(descriptor, fcntl.LOCK_SH, 1, _offset_of(parts[:length]))
        return path.exists()

    @contextmanager
    def reserve(self, path: Path) -> Iterator[bool]:
        """Yield whether no other run has claimed a path. If so, none can until the block ends."""
        descriptor = self._claim_file(os.O_WRONLY)
        offset = _offset_of(path.relative_to(self.root).parts)
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except (BlockingIOError, PermissionError):
            yield False
            return
        try:
            yield True
        finally:
            fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)

    def new_log(self, name: str) -> Path:
        """Create or empty a log. The caller must hold the lock of the work it logs."""
        log = self.directory("logs") / f"{PREFIX}{name}.log"
        self.use(log)
        log.write_bytes(b"")
        return log

    @contextmanager
    def lock(self, name: str, waiting_for: str = "") -> Iterator[None]:
        """Hold a lock against other runs and threads. The kernel frees the lock of a killed run."""
        from filelock import FileLock, Timeout  # Slow to import, and a cached run needs none.

        file = self.directory("locks") / f"{name}.lock"
        self.claim(file)
        lock = FileLock(file)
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
        """Use and return the directory KIND/KEY. If it is missing, one run calls `fill` on it.

        For an entry inside another, `kind` is a path such as sdks/NAME/layers.
        """
        entry = self.root / kind / key
        if not self.use(entry):
            with self.lock(f"{kind}-{key}".replace("/", "-")):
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
            directory = Path(tempfile.mkdtemp(prefix=PREFIX, dir=self.directory("tmp")))
            claim = lock_path(directory, fcntl.LOCK_EX)
        try:
            yield directory
        finally:
            namespaces.remove_tree(directory)
            os.close(claim)

    def discard(self, entry: Path) -> None:
        """Remove an entry, if it is there. No kill leaves half of it, and a full disk is no bar."""
        with suppress(FileNotFoundError):
            if entry.is_symlink() or entry.is_file():
                entry.unlink()
                return
            discarded = self.directory("tmp") / f"{PREFIX}{os.urandom(4).hex()}"
            namespaces.remove_tree(entry.rename(discarded))

    def sweep(self) -> None:
        """Remove the scratch directories of runs that were killed."""
        if not kinds()["tmp"].find(self.root):
            return
        abandoned = {}
        with self.lock("scratch"):
            for directory in kinds()["tmp"].find(self.root):
                with suppress(BlockingIOError, FileNotFoundError):
                    abandoned[directory] = lock_path(directory, fcntl.LOCK_EX)
        for directory, claim in abandoned.items():
            namespaces.remove_tree(directory)
            os.close(claim)

    def _is_entry(self, path: Path) -> bool:
        kind, *parts = path.relative_to(self.root).parts
        if kind not in kinds():
            raise ValueError(f"{kind} is no kind in cache_kinds.toml")
        return kinds()[kind].is_entry(parts)

    def _claim_file(self, mode: int) -> int:
        file = self.root / "locks/claims"
        if (file, mode) not in _claim_files:
            file.parent.mkdir(parents=True, exist_ok=True)
            _claim_files[file, mode] = os.open(file, mode | os.O_CREAT, 0o666)
        return _claim_files[file, mode]


def release_claims() -> None:
    """Give up everything that this process has claimed, as its end would."""
    while _claim_files:
        os.close(_claim_files.popitem()[1])


def _offset_of(parts: tuple[str, ...]) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode("/".join(parts))).digest()[:7])


def lock_path(path: Path, mode: int) -> int:
    """Lock a path until the returned descriptor is closed, or raise BlockingIOError."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
