"""Reads hipship.lock and its pin of the source. `hipship.sdk.lock` adds the SDKs' pins."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field, field_serializer

from hipship.config.model import GitSource
from hipship.util.documents import Stored, read_document
from hipship.util.errors import BadInputError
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
