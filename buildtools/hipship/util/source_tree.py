"""Finds a directory's source files by git's index and ignore rules, and hashes and copies them."""

import codecs
import functools
import io
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hipship.util.archives import files_from_archives
from hipship.util.errors import BadInputError
from hipship.util.files import digest_of, sha256_of
from hipship.util.git import Git, is_checkout

if TYPE_CHECKING:
    from dulwich.ignore import Pattern

# Quilt's record of the applied patches. Builds need it to unapply them, and no artifact gets it.
QUILT_STATE = ".pc"

_CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_NEVER_SOURCE = {".git", ".hg", ".svn", *_CACHES}
# A directory with one of these is a build directory, a virtual environment or a cache.
_GENERATED_MARKS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")
_LINK, _SUBMODULE = 0o120000, 0o160000

# Each pattern with the directory of its .gitignore. The last one that matches decides.
_Rules = tuple[tuple[str, "Pattern"], ...]


class _IndexEntry(NamedTuple):
    name: str
    mode: int
    is_sparse: bool  # Left out by a sparse checkout.


@dataclass
class Listing:
    """The paths of a directory's files and links, grouped as tracked, untracked and so on."""

    # What git tracks, or what the archive holds that the directory was unpacked from.
    tracked: set[str] = field(default_factory=set)
    # The other source files of a checkout.
    untracked: set[str] = field(default_factory=set)
    # The other source files of a directory that is in no checkout.
    loose: set[str] = field(default_factory=set)
    # A checkout's untracked hidden files and outward links: not ignored, but not source either.
    withheld: set[str] = field(default_factory=set)
    # Submodules, and files of a sparse checkout, that are not checked out.
    absent: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return sorted(self.tracked | self.untracked | self.loose)

    def include(self, name: str, inner: "Listing", *, is_tracked: bool) -> None:
        """Merge in the listing of subdirectory `name`, as untracked unless `is_tracked`."""
        for kind, names in vars(inner).items():
            target = self.untracked if kind == "tracked" and not is_tracked else vars(self)[kind]
            target.update(f"{name}/{file}" for file in names)


@dataclass(frozen=True)
class Tree:
    """The modes and hashes of a directory's source files, for a cache key and a build's copy."""

    directory: Path
    # For each relative name: the mode, and the contents' hash or the link's target.
    entries: dict[str, tuple[int, str]]
    # The files that lie outside the directory.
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
        """Return the tree with the file or directory at `path` added as `name`."""
        listing = Listing(**{kind: set(names) for kind, names in vars(self.listing).items()})
        if path.is_dir():
            inner = scan_tree(path)
            found = {f"{name}/{file}": entry for file, entry in inner.entries.items()}
            listing.include(name, inner.listing, is_tracked=True)
        else:
            found = {name: _file_entry(path)}
        places = {file: path / os.path.relpath(file, name) for file in found}
        return Tree(self.directory, self.entries | found, self.elsewhere | places, listing)

    def copy_to(self, target: Path) -> "Tree":
        """Copy the files to `target`, and return them hashed anew, as they may have changed."""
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
    """Hash the source files of a directory. A link that leaves it is replaced by its target."""
    directory, left_out = directory.resolve(), {path.resolve() for path in leave_out}
    return _hashed(directory, list_source(directory, left_out), left_out, ())


def scan_unpacked(directory: Path) -> Tree:
    """Hash every file of a directory that an archive or a git revision was unpacked into."""
    return _hashed(directory, Listing(tracked=set(list_all(directory))), set(), ())


def list_names(directory: Path, leave_out: Collection[str] = ()) -> list[str]:
    """Return the paths of a directory's source files, but for the top-level `leave_out` ones."""
    directory = directory.resolve()
    names = list_source(directory, {directory / name for name in leave_out}).names
    return [name for name in names if name.partition("/")[0] not in leave_out]


def list_source(directory: Path, leave_out: Collection[Path] = ()) -> Listing:
    """List the source files of a directory. No file is read, and no link is followed."""
    git = Git.reading(directory)
    listing, others = _list_checkout(git) if git else (Listing(), [])
    # To git, a directory that is ignored as a whole is empty.
    if not (listing.tracked or listing.absent or others):
        others, ignored = _walk(directory, leave_out)
        if ignored or git:
            listing.tracked = files_from_archives(directory)
    for name in _without_generated(directory, others, listing.tracked):
        path = directory / name
        if name in listing.tracked or name.split("/")[0] == QUILT_STATE:
            continue
        if git and (is_hidden(name) or leads_outside(path, directory)):
            listing.withheld.add(name)
        elif path.is_dir() and not path.is_symlink():
            listing.include(name, list_source(path, leave_out), is_tracked=not git)
        elif git:
            listing.untracked.add(name)
        else:
            listing.loose.add(name)
    if (directory / QUILT_STATE / "applied-patches").is_file():
        listing.loose.update(f"{QUILT_STATE}/{name}" for name in list_all(directory / QUILT_STATE))
    return listing


def list_all(directory: Path) -> Iterator[str]:
    """List every file and link in a directory, except .git."""
    for entry in list(os.scandir(directory)):
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{name}" for name in list_all(directory / entry.name))
        else:
            yield entry.name


def is_hidden(name: str) -> bool:
    return bool(re.search(r"(^|/)\.(?!\.?(/|$))", name))


def is_untracked_hidden(path: Path, directory: Path) -> bool:
    """Return whether `path` is untracked in a checkout, and a dot file relative to `directory`."""
    git = Git.reading(path.parent) if is_hidden(os.path.relpath(path, directory)) else None
    if git is None:
        return False
    return not any(entry.name.partition("/")[0] == path.name for entry in _read_checkout(git)[0])


def _read_checkout(git: Git) -> tuple[list[_IndexEntry], list[str]]:
    """Return what git tracks in its directory, and the other names that it does not ignore."""
    if not shutil.which("git"):
        return _read_without_git(git.directory)
    result = git.attempt("ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
    if not result.ok:
        raise _unreadable(git.directory, result.stderr.strip())
    entries, others = [], []
    for line in result.stdout.split("\0")[:-1]:
        if line.startswith("? "):
            others.append(line[2:].rstrip("/"))
        else:
            details, _, name = line.partition("\t")
            tag, mode, *_ = details.split()
            entries.append(_IndexEntry(name, int(mode, 8), is_sparse=tag == "S"))
    return entries, others


def _read_without_git(directory: Path) -> tuple[list[_IndexEntry], list[str]]:
    """Read a checkout where git is not installed, as in a distro's build root."""
    from dulwich.errors import ChecksumMismatch, NotGitRepository
    from dulwich.ignore import IgnoreFilterManager
    from dulwich.index import IndexEntry, UnsupportedIndexFormat
    from dulwich.repo import Repo

    top = next(filter(is_checkout, (directory, *directory.parents)))
    try:
        with Repo(top) as repository:
            index, rules = repository.open_index(), IgnoreFilterManager.from_repo(repository)
    except (ChecksumMismatch, NotGitRepository, OSError, UnsupportedIndexFormat) as error:
        raise _unreadable(directory, str(error)) from error
    prefix = os.path.join(directory, "").removeprefix(os.path.join(top, ""))
    entries = []
    for path, entry in index.items():
        if not isinstance(entry, IndexEntry) or not path:
            raise _unreadable(directory, "only git can read a split or conflicted index")
        if (name := os.fsdecode(path)).startswith(prefix):
            entries.append(_IndexEntry(name.removeprefix(prefix), entry.mode, entry.skip_worktree))
    known = {entry.name for entry in entries}
    others = (name for name in _walk(directory, ())[0] if name not in known)
    return entries, [name for name in others if not rules.is_ignored(prefix + name)]


def _unreadable(directory: Path, cause: str) -> BadInputError:
    return BadInputError(
        f"git can't tell which files of {directory} are tracked: {cause}",
        "Make the repository readable here, or build from what `git archive` exports.",
    )


def _list_checkout(git: Git) -> tuple[Listing, list[str]]:
    """Return the tracked files that are there, and the other names that git does not ignore."""
    listing = Listing()
    entries, others = _read_checkout(git)

    @functools.cache
    def is_behind_link(parent: str) -> bool:
        """Return whether a link has replaced this directory, whose files git's index still has."""
        return bool(parent) and (
            os.path.islink(git.directory / parent) or is_behind_link(os.path.dirname(parent))
        )

    for name, mode, is_sparse in entries:
        path = f"{git.directory}/{name}"
        if mode == _SUBMODULE:
            if name.strip("./"):
                _add_submodule(listing, name, Path(path))
        elif is_behind_link(os.path.dirname(name)):
            continue
        elif mode != _LINK and os.path.islink(path):
            others.append(name)
        elif os.path.isfile(path) or os.path.islink(path):
            listing.tracked.add(name)
        elif is_sparse:
            listing.absent.add(name)
    return listing, [name for name in others if name.strip("./")]


def _add_submodule(listing: Listing, name: str, path: Path) -> None:
    inner = list_source(path) if path.is_dir() and not path.is_symlink() else Listing()
    if inner.names:
        listing.include(name, inner, is_tracked=True)
    else:
        listing.absent.add(name)


def _without_generated(directory: Path, names: list[str], tracked: set[str]) -> Iterator[str]:
    """Filter out files in caches, and in build or venv directories that hold nothing tracked."""
    parents = {name: [name[: slash.end()] for slash in re.finditer("/", name)] for name in names}
    marked = [path for path in set().union(*parents.values()) if _is_generated(directory / path)]
    generated = {path for path in marked if not any(name.startswith(path) for name in tracked)}
    for name in names:
        if _NEVER_SOURCE.isdisjoint(name.split("/")) and generated.isdisjoint(parents[name]):
            yield name


def _is_generated(directory: Path) -> bool:
    return any(os.path.exists(f"{directory}/{mark}") for mark in _GENERATED_MARKS)


def leads_outside(path: Path, directory: Path) -> bool:
    return path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(directory)


def _walk(top: Path, leave_out: Collection[Path]) -> tuple[list[str], bool]:
    """Return the paths under `top` that no .gitignore excludes, and whether any was excluded.

    A nested checkout is listed as one path. The .gitignore files above `top` count too, since
    only a .git could say where the project starts, but not those that ignore `top` itself.
    """
    rules: _Rules = ()
    for parent in reversed(top.parents):
        own = _rules_in(parent)
        between = [top, *top.parents[: len(top.parts) - len(parent.parts) - 1]]
        if not any(_is_ignored(str(directory), True, own) for directory in between):
            rules += own
    names, has_ignored, pending = [], False, [(top, rules)]
    while pending:
        directory, rules = pending.pop()
        rules += _rules_in(directory)
        for entry in list(os.scandir(directory)):
            path, is_directory = Path(entry.path), entry.is_dir(follow_symlinks=False)
            is_left_out = path.name in _NEVER_SOURCE or path in leave_out
            if is_directory and (is_left_out or _is_generated(path)):
                continue
            if _is_ignored(entry.path, is_directory, rules):
                has_ignored = True
            elif is_directory and not is_checkout(path):
                pending.append((path, rules))
            else:
                names.append(str(path.relative_to(top)))
    return names, has_ignored


def _rules_in(directory: Path) -> _Rules:
    file = directory / ".gitignore"
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return ()
    # Slow to import, and a checkout needs none.
    from dulwich.ignore import IgnoreFilter, read_ignore_patterns

    lines = io.BytesIO(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    patterns = IgnoreFilter(read_ignore_patterns(lines), path=str(file)).patterns
    return tuple((os.path.join(directory, ""), pattern) for pattern in patterns)


def _is_ignored(path: str, is_directory: bool, rules: _Rules) -> bool:
    for directory, pattern in reversed(rules):
        if pattern.matches(os.fsencode(path.removeprefix(directory)), is_directory):
            return pattern.is_exclude
    return False


def _file_entry(file: Path) -> tuple[int, str]:
    return 0o755 if file.stat().st_mode & 0o100 else 0o644, sha256_of(file)


def _hashed(
    directory: Path, listing: Listing, leave_out: set[Path], outer: tuple[Path, ...]
) -> Tree:
    """Hash the listed files. `outer` holds the directories linked from, to detect a link loop."""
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
            if is_untracked_hidden(path, directory):
                listing.withheld.add(name)
                continue
        if path.is_dir():
            if path in outer or directory.is_relative_to(path):
                raise BadInputError(f"{directory / name} links to a directory that contains it")
            inner = _hashed(path, list_source(path, leave_out), leave_out, (*outer, directory))
            entries |= {f"{name}/{file}": entry for file, entry in inner.entries.items()}
            listing.include(name, inner.listing, is_tracked=True)
        elif path.is_file():
            entries[name] = _file_entry(path)
    return Tree(directory, dict(sorted(entries.items())), listing=listing)


def _inner_target(link: Path, directory: Path) -> str | None:
    """Return the target for a copy of the link, or None if the link leaves the directory."""
    target = os.readlink(link)
    is_inside = Path(os.path.normpath(link.parent / target)).is_relative_to(directory)
    if not os.path.exists(link) or (is_inside and not os.path.isabs(target)):
        return target
    if link.resolve().is_relative_to(directory):
        return os.path.relpath(link.resolve(), link.parent)
    return None
