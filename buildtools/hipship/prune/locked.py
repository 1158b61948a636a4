"""Finds the cache entries that recipes with a lock need for building offline."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.fetch import source_entries
from hipship.config.loader import Recipe, load_recipe, recipe_in
from hipship.config.lock import LOCK_NAME, recipe_record
from hipship.prune.inventory import downloads_named_in
from hipship.sdk.lock import LockFile, WheelSet, read_lock
from hipship.sdk.provider import SdkRequest, cached_sdks
from hipship.util import progress
from hipship.util.cache import Cache
from hipship.util.cache_kinds import kinds
from hipship.util.documents import read_document
from hipship.util.errors import HipshipError, MachineError


@dataclass(frozen=True)
class _Watched(Cache):
    """A cache that only notes which entries are used. It neither claims nor dates them."""

    used: list[Path] = field(default_factory=list)

    def use(self, entry: Path) -> bool:
        self.used.append(entry)
        return entry.exists()

    def claim(self, path: Path) -> bool:
        return path.exists()


def needed_by_locks(
    cache: Cache, project: Path, made_from: Mapping[Path, set[Path]]
) -> dict[Path, Path]:
    """Return the paths that locks need, each with one such lock.

    The locks are those used with this cache, and those of the directory `project`. `made_from`
    has the downloads of each entry that is made from some.
    """
    needed: dict[Path, Path] = {}
    for recipe in dict.fromkeys(_recipe_files(cache, project)):
        lock, record = recipe.with_name(LOCK_NAME), recipe_record(cache, recipe)
        try:
            hashes = downloads_named_in(lock)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise MachineError(
                f"can't tell what {lock} needs: {error.strerror}",
                f"Make it readable. If it needs nothing any more, delete {record}.",
            ) from error
        downloads = {cache.root / "downloads" / sha256 for sha256 in hashes}
        paths = {record, *downloads}
        for entry, parts in made_from.items():
            # Without all of its downloads, it could not be made again.
            if parts <= downloads and not all(part.exists() for part in parts):
                paths.add(entry)
        try:
            paths.update(_unpinned(_Watched(cache.root), recipe))
        except HipshipError as error:
            progress.note(f"of what {lock} needs, only some can be told: {error.message}")
        for path in paths:
            needed.setdefault(path, lock)
    return needed


def _recipe_files(cache: Cache, project: Path) -> Iterator[Path]:
    for directory in (project, *sorted(project.glob("recipes/*/"))):
        file = None
        with suppress(HipshipError):
            file = recipe_in(directory)
        yield file or directory / "hipship.toml"
    for record in kinds()["recipes"].find(cache.root):
        yield Path(os.fsdecode(record.read_bytes()))


def _unpinned(cache: Cache, file: Path) -> Iterator[Path]:
    """Yield what a locked recipe needs that can't be made from the downloads in its lock."""
    lock = read_lock(file.parent)
    free = [name for name, pins in lock.sdks.items() if not pins.root]
    yield from _resolved_wheels(cache, lock)
    try:
        recipe = load_recipe(file)
    except HipshipError:
        # It may be in the middle of an edit.
        for name in free:
            yield from _with_layers(cache, [sdk.directory for sdk in cached_sdks(cache, name)])
        raise
    for name in free:
        yield from _with_layers(cache, _installed(cache, recipe, name))
    if not isinstance(source := recipe.config.package.source, str):
        yield from source_entries(cache, source, recipe.directory)


def _installed(cache: Cache, recipe: Recipe, name: str) -> list[Path]:
    """Return the entries that finding a recipe's SDK takes. If in doubt, all SDKs of its name."""
    candidates = cached_sdks(cache, name)
    if not candidates or name not in recipe.sdks:
        return []
    watched = _Watched(cache.root)
    with suppress(HipshipError):
        if SdkRequest.of(recipe, name).find(watched) and watched.used:
            return watched.used
    return [sdk.directory for sdk in candidates]


def _with_layers(cache: Cache, sdks: list[Path]) -> Iterator[Path]:
    yield from sdks
    for path in kinds()["sdks"].find(cache.root):
        if any(sdk in path.parents for sdk in sdks):
            yield path


def _resolved_wheels(cache: Cache, lock: LockFile) -> Iterator[Path]:
    """Yield the wheel sets that stand in for a lock's, where it leaves the SDK's Python free."""
    if not lock.without_debian_pins:
        return
    for entry in kinds()["wheel-sets"].find(cache.root):
        with suppress(HipshipError):
            wheels = read_document(entry / "wheels.json", WheelSet, "")
            if any(pins.wheels_for(wheels) for pins in lock.without_debian_pins):
                yield entry
