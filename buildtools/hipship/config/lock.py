"""Reads hipship.lock and its pin of the source. `hipship.sdk.lock` adds the SDKs' pins."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, field_serializer

from hipship.config.model import GitSource
from hipship.util.cache import Cache
from hipship.util.documents import Stored, read_document
from hipship.util.errors import BadInputError
from hipship.util.files import atomic_write, digest_of
from hipship.util.secrets import without_credentials

LOCK_NAME = "hipship.lock"


class SourceLock(Stored):
    """The commit that a tag or branch named when it was locked."""

    git: str
    rev: str
    commit: str = Field(pattern="^[0-9a-f]{7,64}$")

    @field_serializer("git")
    def _without_credentials(self, url: str) -> str:
        return without_credentials(url)

    def serves(self, source: GitSource) -> bool:
        is_same = without_credentials(self.git) == without_credentials(source.git)
        return is_same and self.rev == source.rev


class RecipeLock(Stored):
    version: Literal[1] = 1
    source: SourceLock | None = None


Lock = TypeVar("Lock", bound=RecipeLock)


def find_lock(directory: Path, model: type[Lock]) -> Lock | None:
    if not (directory / LOCK_NAME).exists():
        return None
    remedy = "Restore it, or delete it and run `hipship sdk lock`."
    return read_document(directory / LOCK_NAME, model, remedy)


def recipe_record(cache: Cache, recipe_file: Path) -> Path:
    """Return the file in which the cache remembers a recipe's path."""
    return cache.root / "recipes" / digest_of(str(_lasting_path(recipe_file)))


def remember_recipe(cache: Cache, recipe_file: Path) -> None:
    """Record a recipe, so that `cache prune` keeps what its lock needs, once it has one."""
    record = recipe_record(cache, recipe_file)
    with suppress(OSError):  # The cache may be read-only.
        if not cache.use(record):
            cache.directory("recipes")
            with atomic_write(record) as stream:
                stream.write(os.fsencode(_lasting_path(recipe_file)))


def _lasting_path(recipe_file: Path) -> Path:
    # The file itself may be a link, but its lock lies beside the link.
    return recipe_file.parent.resolve() / recipe_file.name


def stale_lock_error(why: str) -> BadInputError:
    return BadInputError(f"{LOCK_NAME} is out of date: {why}", "Run `hipship sdk lock`.")


def locked_commit(source: GitSource, directory: Path) -> str | None:
    """Return the commit in hipship.lock, if any. Raise if it is for another URL or revision."""
    lock = find_lock(directory, RecipeLock)
    if not (lock and lock.source):
        return None
    if not lock.source.serves(source):
        pinned = f"{lock.source.rev} of {lock.source.git}"
        raise stale_lock_error(f"it pins {pinned}, not {source.rev} of {source.git}")
    return lock.source.commit
