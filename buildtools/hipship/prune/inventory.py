"""Lists the cache's entries, and measures the disk space that they take."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hipship.util.cache import Cache
from hipship.util.cache_kinds import Kind, kinds
from hipship.util.files import decode_text

_BLOCK = 512


@dataclass(frozen=True)
class Entry:
    """A file or directory of the cache that is kept or removed whole."""

    kind: Kind
    path: Path
    # In nanoseconds. `Cache.use` sets it as the entry's mtime.
    last_use: int


@dataclass
class DiskUse:
    """The space of an entry: what it alone has, and its files that have other hard links."""

    own_bytes: int = 0
    # The size of each, by its device and inode.
    linked: dict[int, int] = field(default_factory=dict)


def linked_kinds(cache: Cache) -> list[Kind]:
    """Return the kinds whose directory is a symbolic link, and so may be another cache's."""
    return [kind for kind in kinds().values() if (cache.root / kind.name).is_symlink()]


def list_entries(cache: Cache) -> list[Entry]:
    """Return the entries of all kinds but the linked ones."""
    entries, linked = [], linked_kinds(cache)
    for kind in kinds().values():
        if kind in linked:
            continue
        for path in kind.find(cache.root):
            with suppress(FileNotFoundError):
                entries.append(Entry(kind, path, path.stat().st_mtime_ns))
    return entries


def downloads_named_in(record: Path) -> set[str]:
    """Return the hashes in a lock or a record. A lock with a merge conflict still gives them."""
    return set(re.findall(r'"sha256"\s*:\s*"([0-9a-f]{64})"', decode_text(record.read_bytes())))


def downloads_of(cache: Cache, entry: Path) -> set[Path]:
    """Return the downloads that the records of an entry, such as an SDK's sdk.json, name."""
    hashes = set()
    with suppress(FileNotFoundError):
        for record in entry.glob("*.json"):
            if record.is_file():
                hashes |= downloads_named_in(record)
    return {cache.root / "downloads" / sha256 for sha256 in hashes}


def measure(entries: Collection[Entry]) -> dict[Path, DiskUse]:
    """Return the disk use of each entry, without that of the entries inside it."""
    tops = {str(entry.path) for entry in entries}
    linked: dict[int, int] = {}
    return {entry.path: _measure_tree(str(entry.path), tops, linked) for entry in entries}


def _measure_tree(top: str, tops: Collection[str], linked: dict[int, int]) -> DiskUse:
    """Measure a file or a tree. `linked` holds the hard-linked files seen so far, and grows.

    What a running build deletes meanwhile, or keeps private, counts as nothing.
    """
    use = DiskUse()
    try:
        status = os.lstat(top)
    except FileNotFoundError:
        return use
    device = status.st_dev << 64

    def add(inode: int, status: os.stat_result, *, is_directory: bool) -> None:
        if is_directory or status.st_nlink == 1:
            use.own_bytes += status.st_blocks * _BLOCK
        else:
            use.linked[inode] = linked[inode] = status.st_blocks * _BLOCK

    pending = [top] if os.path.isdir(top) else []
    add(device | status.st_ino, status, is_directory=bool(pending))
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as children:
            for child in children:
                # The listing gives the inode, so a file that many SDKs share takes one stat.
                inode = device | child.inode()
                if inode in linked:
                    use.linked[inode] = linked[inode]
                elif child.path not in tops:
                    is_directory = child.is_dir(follow_symlinks=False)
                    add(inode, child.stat(follow_symlinks=False), is_directory=is_directory)
                    if is_directory:
                        pending.append(child.path)
    return use


def sizes_of(uses: Iterable[DiskUse]) -> list[int]:
    """Return the bytes of each, with a hard-linked file counted toward the first that has it."""
    seen: set[int] = set()
    sizes = []
    for use in uses:
        new = use.linked.keys() - seen
        seen |= new
        sizes.append(use.own_bytes + sum(use.linked[inode] for inode in new))
    return sizes
