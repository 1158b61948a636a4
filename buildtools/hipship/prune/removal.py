"""Removes the entries that were used least recently, until the cache is small enough."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.prune.inventory import (
    DiskUse,
    Entry,
    downloads_of,
    list_entries,
    measure,
    sizes_of,
)
from hipship.prune.locked import needed_by_locks
from hipship.sdk.provider import CachedSdk, cached_sdks
from hipship.util.cache import Cache
from hipship.util.cache_kinds import kinds
from hipship.util.errors import HipshipError

_IN_USE = "a running hipship uses it"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """An entry that was removed, with the bytes that this freed, or one that had to stay."""

    entry: Entry
    size: int
    reason: str = ""


@dataclass(frozen=True)
class Pruned:
    size_before: int
    size: int
    removed: list[Outcome]
    kept: list[Outcome]


def prune(cache: Cache, max_size: int, project: Path) -> Pruned:
    """Shrink the cache to `max_size` bytes, as far as running builds and locks allow.

    The lock of the recipe in the directory `project` counts, even if it has never been used.
    """
    with cache.lock("prune", waiting_for="pruning the cache"):
        # In this order, no run is missed. One that claims an entry later changes the entry's
        # date, and one that has ended by now has written its lock.
        entries = list_entries(cache)
        reasons = {entry.path: _IN_USE for entry in entries if _is_claimed(cache, entry)}
        made_from = _downloads_by_entry(cache)
        for path, lock in needed_by_locks(cache, project, made_from).items():
            reasons[path] = f"{lock} needs it"
        users = _users_by_entry(entries, made_from)
        return _remove_oldest(cache, entries, users, reasons, max_size)


def _remove_oldest(
    cache: Cache,
    entries: Sequence[Entry],
    users: Mapping[Path, Sequence[Path]],
    reasons: Mapping[Path, str],
    max_size: int,
) -> Pruned:
    uses = measure(entries)
    size = size_before = sum(sizes_of(uses.values()))
    links = Counter(inode for use in uses.values() for inode in use.linked)
    sdks = {sdk.directory: sdk for sdk in cached_sdks(cache)}
    cache.sweep()
    removed: dict[Path, Outcome] = {}
    kept: dict[Path, tuple[Entry, str]] = {}
    for entry in _in_order(entries, users):
        if size <= max_size and not entry.kind.is_transient:
            continue
        user = next((path for path in users.get(entry.path, ()) if path not in removed), None)
        reason = reasons.get(entry.path, "")
        if not reason and user:
            reason = f"{user.relative_to(cache.root)} needs it"
        reason = reason or _try_to_remove(cache, entry, sdks.get(entry.path))
        if not reason:
            removed[entry.path] = Outcome(entry, _unlink(uses[entry.path], links))
            size -= removed[entry.path].size
            _log.debug("removed %s", entry.path)
        elif size > max_size:
            kept[entry.path] = (entry, reason)
            _log.debug("kept %s: %s", entry.path, reason)
    sizes = sizes_of(uses[path] for path in kept)
    stayed = [
        Outcome(entry, kept_size, reason)
        for (entry, reason), kept_size in zip(kept.values(), sizes, strict=True)
    ]
    return Pruned(size_before, size, list(removed.values()), stayed)


def _downloads_by_entry(cache: Cache) -> dict[Path, set[Path]]:
    """Return the downloads that each entry with records names, in linked directories too."""
    recorded = [kind for kind in kinds().values() if kind.has_records]
    return {path: downloads_of(cache, path) for kind in recorded for path in kind.find(cache.root)}


def _users_by_entry(
    entries: Sequence[Entry], made_from: Mapping[Path, set[Path]]
) -> dict[Path, list[Path]]:
    """Return what must be removed before each entry: the entries inside it or made from it."""
    users = defaultdict(list)
    paths = {entry.path for entry in entries}
    for path, downloads in made_from.items():
        for needed in (*downloads, *paths.intersection(path.parents)):
            users[needed].append(path)
    return users


def _in_order(entries: Sequence[Entry], users: Mapping[Path, Sequence[Path]]) -> list[Entry]:
    """Sort entries: the transient, then the least recently used, and none before its users."""
    last_uses = {entry.path: entry.last_use for entry in entries}

    @functools.cache
    def place(path: Path) -> tuple[int, int]:
        places = [(last_uses.get(path, 0), 0)]
        for last_use, steps in map(place, users.get(path, ())):
            places.append((last_use, steps + 1))
        return max(places)

    return sorted(entries, key=lambda entry: (not entry.kind.is_transient, place(entry.path)))


def _claimed_path(cache: Cache, entry: Entry) -> Path:
    return cache.root / entry.kind.name if entry.kind.is_shared else entry.path


def _is_claimed(cache: Cache, entry: Entry) -> bool:
    with cache.reserve(_claimed_path(cache, entry)) as is_free:
        return not is_free


def _try_to_remove(cache: Cache, entry: Entry, sdk: CachedSdk | None) -> str:
    """Remove an entry and return "", or else return why it stays."""
    if entry.kind.is_backup:
        return "it is a backup, which only you delete"
    with cache.reserve(_claimed_path(cache, entry)) as is_free:
        if not entry.path.exists():
            return ""
        # The sweep has left only those scratch directories that a run has.
        if not is_free or entry.kind is kinds()["tmp"]:
            return _IN_USE
        try:
            if entry.path.stat().st_mtime_ns != entry.last_use:
                return _IN_USE
            if sdk:
                sdk.provider.remove(cache, entry.path)
            else:
                cache.discard(entry.path)
        except HipshipError as error:
            return f"it can't be removed: {error.message}"
        except OSError as error:
            return f"it can't be removed: {error.strerror}"
    return ""


def _unlink(use: DiskUse, links: Counter[int]) -> int:
    """Take an entry's files out of the count of `links`, and return the bytes that this frees."""
    links.subtract(use.linked.keys())
    return use.own_bytes + sum(size for inode, size in use.linked.items() if not links[inode])
