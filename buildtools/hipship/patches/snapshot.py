"""A source tree with changes on top, which exist only in memory until they are written."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hipship.util.source_tree import list_all, list_names

LINK = 0o120000
STATE_DIRECTORIES = (".pc", ".hipship")
_FORBIDDEN = {".git", *STATE_DIRECTORIES}


@dataclass(frozen=True)
class FileEntry:
    data: bytes
    # Permission bits, or LINK, whose data is the target.
    mode: int = 0o644

    @property
    def git_mode(self) -> int:
        if self.mode == LINK:
            return LINK
        return 0o100755 if self.mode & 0o100 else 0o100644


# New contents by file name. None means that the file is removed.
Changes = Mapping[str, FileEntry | None]


@dataclass(frozen=True)
class Snapshot:
    """A view of a directory's files with in-memory changes on top, which touch no disk."""

    directory: Path
    changes: Changes = field(default_factory=dict)
    # The directory holds an unpacked archive or git revision, so no ignore rule applies to it.
    is_unpacked: bool = False

    def changed(self, changes: Changes) -> "Snapshot":
        return replace(self, changes={**self.changes, **changes})

    def get(self, name: str) -> FileEntry | None:
        """Return a file, or None if there is none. Never reads through a symbolic link."""
        if name in self.changes:
            return self.changes[name]
        if any(os.path.islink(f"{self.directory}/{parent}") for parent in parents_of(name)):
            return None
        return read_entry(self.directory / name)

    def file_above(self, name: str) -> str | None:
        """Return the parent path of `name` that is a file or link, not a directory, or None."""
        return next((parent for parent in parents_of(name) if self.get(parent)), None)

    def is_directory(self, name: str) -> bool:
        inside = [other for other in self.changes if other.startswith(f"{name}/")]
        path = self.directory / name
        if os.path.isdir(path) and not path.is_symlink():
            inside += [str(file.relative_to(self.directory)) for file in path.rglob("*")]
        return any(map(self.get, inside))

    @cached_property
    def names(self) -> list[str]:
        """The sorted paths of all source files and links, with the in-memory changes."""
        if self.is_unpacked:
            everything = list_all(self.directory)
            on_disk = [name for name in everything if name.split("/")[0] not in STATE_DIRECTORIES]
        else:
            on_disk = list_names(self.directory, STATE_DIRECTORIES)
        return sorted(name for name in {*on_disk, *self.changes} if self.changes.get(name, True))

    def differences(self, other: "Snapshot", names: Iterable[str]) -> dict[str, FileEntry | None]:
        """Return this tree's version (None if absent) of each named file unlike `other`'s."""
        entries = ((name, self.get(name)) for name in sorted(set(names)))
        return {
            name: entry for name, entry in entries if not same_file_entry(entry, other.get(name))
        }


def same_file_entry(one: FileEntry | None, other: FileEntry | None) -> bool:
    """Compare two files by contents, type and executable bit, which is all a patch records."""
    if one is None or other is None:
        return one is other
    return (one.git_mode, one.data) == (other.git_mode, other.data)


def fingerprint(entry: FileEntry | None) -> str:
    return f"{entry.git_mode:o} {hashlib.sha256(entry.data).hexdigest()}" if entry else ""


def parents_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def read_entry(path: Path) -> FileEntry | None:
    if not os.path.lexists(path):
        return None
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return FileEntry(os.readlink(os.fsencode(path)), LINK)
    return FileEntry(path.read_bytes(), stat.S_IMODE(mode)) if stat.S_ISREG(mode) else None


def why_unsafe(name: str) -> str | None:
    """Return why a patch may not write to this path, or None if it may."""
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        return "lies outside the tree"
    if "\0" in name or any(len(part) > 255 for part in parts):
        return "is not a valid file name"
    if state := next((part for part in parts if part.lower() in _FORBIDDEN), None):
        return f"lies in {state}"
    return None
