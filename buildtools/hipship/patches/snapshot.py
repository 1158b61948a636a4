"""A tree with changes on top, which exist only in memory until they are written."""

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


@dataclass(frozen=True)
class FileEntry:
    data: bytes
    # Permission bits, or LINK, whose data is the target.
    mode: int = 0o644

    @property
    def git_mode(self) -> int:
        return LINK if self.mode == LINK else 0o100755 if self.mode & 0o100 else 0o100644


# None stands for no file.
Changes = Mapping[str, FileEntry | None]


def same(one: FileEntry | None, other: FileEntry | None) -> bool:
    """Equal as far as a patch can tell: the umask makes no difference."""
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


@dataclass(frozen=True)
class Snapshot:
    directory: Path
    changes: Changes = field(default_factory=dict)
    # An archive or a git revision has filled the folder, so no ignore rule applies to it.
    is_unpacked: bool = False

    def changed(self, changes: Changes) -> "Snapshot":
        return replace(self, changes={**self.changes, **changes})

    def get(self, name: str) -> FileEntry | None:
        """Never reads through a symbolic link."""
        if name in self.changes:
            return self.changes[name]
        if any(os.path.islink(f"{self.directory}/{parent}") for parent in parents_of(name)):
            return None
        return read_entry(self.directory / name)

    def file_above(self, name: str) -> str | None:
        """A file or link where `name` needs a folder."""
        return next((parent for parent in parents_of(name) if self.get(parent)), None)

    def is_directory(self, name: str) -> bool:
        inside = [other for other in self.changes if other.startswith(f"{name}/")]
        path = self.directory / name
        if os.path.isdir(path) and not path.is_symlink():
            inside += [str(file.relative_to(self.directory)) for file in path.rglob("*")]
        return any(map(self.get, inside))

    @cached_property
    def names(self) -> list[str]:
        """The files that a build would get, but with every link as a link."""
        if self.is_unpacked:
            on_disk = [
                n for n in list_all(self.directory) if n.split("/")[0] not in STATE_DIRECTORIES
            ]
        else:
            on_disk = list_names(self.directory, STATE_DIRECTORIES)
        return sorted(name for name in {*on_disk, *self.changes} if self.changes.get(name, True))

    def differences(self, other: "Snapshot", names: Iterable[str]) -> dict[str, FileEntry | None]:
        """Our entries for those of `names` that are not the same in `other`."""
        entries = ((name, self.get(name)) for name in sorted(set(names)))
        return {name: entry for name, entry in entries if not same(entry, other.get(name))}
