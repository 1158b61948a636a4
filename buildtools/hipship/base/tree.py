"""A folder's files by contents and mode: what a cache key covers, and what a build gets."""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import digest_of, sha256_of
from hipship.base.listing import Listing, is_private, list_all, list_source

_LINK = 0o120000


@dataclass(frozen=True)
class Tree:
    directory: Path
    # For each relative name: the mode, and the contents' hash or the link's target.
    entries: dict[str, tuple[int, str]]
    # The files that lie outside the folder.
    elsewhere: dict[str, Path] = field(default_factory=dict)
    # What git says of the entries, and of what was left out.
    listing: Listing = field(default_factory=Listing)

    @cached_property
    def digest(self) -> str:
        return digest_of(self.entries)

    @property
    def untracked(self) -> list[str]:
        return sorted(self.listing.untracked.intersection(self.entries))

    def without(self, names: Collection[str]) -> "Tree":
        kept = {name: entry for name, entry in self.entries.items() if name not in names}
        return replace(self, entries=kept)

    def plus(self, name: str, path: Path) -> "Tree":
        """With that file, or that folder's files, under this name."""
        listing = Listing(**{kind: set(names) for kind, names in vars(self.listing).items()})
        if path.is_dir():
            inner = scan_tree(path)
            found = {f"{name}/{file}": entry for file, entry in inner.entries.items()}
            listing.include(name, inner.listing, is_tracked=True)
        else:
            found = {name: _file_entry(path)}
        places = {each: path / os.path.relpath(each, name) for each in found}
        return Tree(self.directory, self.entries | found, self.elsewhere | places, listing)

    def copy_to(self, target: Path) -> "Tree":
        """The result describes what was copied, which may have changed since the scan."""
        target.mkdir()
        copied = {}
        for name, (mode, identity) in self.entries.items():
            original, copy = self.elsewhere.get(name, self.directory / name), target / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if mode == _LINK:
                copy.symlink_to(identity)
                copied[name] = (mode, identity)
            elif original.exists():
                shutil.copyfile(original, copy)
                copy.chmod(mode)
                copied[name] = (mode, sha256_of(copy))
        return Tree(target, copied, listing=self.listing)


def scan_tree(directory: Path, leave_out: Collection[Path] = ()) -> Tree:
    """Hash the source files of `folder`. A link that leaves it is replaced by what it names."""
    return _scan(directory.resolve(), {path.resolve() for path in leave_out}, ())


def scan_unpacked(directory: Path) -> Tree:
    """Hash every file of `folder`, which an archive or a git revision has filled."""
    return _hashed(directory, Listing(tracked=set(list_all(directory))), set(), ())


def list_names(directory: Path, leave_out: Collection[str] = ()) -> list[str]:
    """List scan_tree's files, with none read and no link followed. Leaves out top folders."""
    directory = directory.resolve()
    names = list_source(directory, {directory / name for name in leave_out}).names
    return [name for name in names if name.partition("/")[0] not in leave_out]


def _file_entry(file: Path) -> tuple[int, str]:
    return 0o755 if file.stat().st_mode & 0o100 else 0o644, sha256_of(file)


def _scan(directory: Path, leave_out: set[Path], outer: tuple[Path, ...]) -> Tree:
    return _hashed(directory, list_source(directory, leave_out), leave_out, outer)


def _hashed(
    directory: Path, listing: Listing, leave_out: set[Path], outer: tuple[Path, ...]
) -> Tree:
    # As text: comparing Path objects would cost more than hashing the files.
    left_out = tuple(os.path.join(path, "") for path in leave_out)
    entries = {}
    for name in listing.names:
        path = directory / name
        if f"{path}/".startswith(left_out):
            continue
        if path.is_symlink():
            if (target := _inner_target(path, directory)) is not None:
                entries[name] = (_LINK, target)
                continue
            path = path.resolve()
            if is_private(path, directory):
                listing.withheld.add(name)
                continue
        if path.is_dir():
            if path in outer or directory.is_relative_to(path):
                raise BadInputError(f"{directory / name} links to a folder that contains it")
            inner = _scan(path, leave_out, (*outer, directory))
            entries |= {f"{name}/{file}": entry for file, entry in inner.entries.items()}
            listing.include(name, inner.listing, is_tracked=True)
        elif path.is_file():
            entries[name] = _file_entry(path)
    return Tree(directory, dict(sorted(entries.items())), listing=listing)


def _inner_target(link: Path, directory: Path) -> str | None:
    """Return what a copy of the link should name, or None if the link leaves the folder."""
    target = os.readlink(link)
    is_inside = Path(os.path.normpath(link.parent / target)).is_relative_to(directory)
    if not os.path.exists(link) or (is_inside and not os.path.isabs(target)):
        return target
    if link.resolve().is_relative_to(directory):
        return os.path.relpath(link.resolve(), link.parent)
    return None
