"""Which files of a directory are source, by git's index and the ignore rules."""

import codecs
import functools
import io
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hipship.base.archives import members_beside
from hipship.base.errors import BadInputError
from hipship.base.git import Git, is_checkout

if TYPE_CHECKING:
    from dulwich.ignore import Pattern

# Quilt's record of the applied patches. Builds need it to take them off, and no artifact gets it.
QUILT_STATE = ".pc"

_NEVER_SOURCE = {
    ".git",
    ".hg",
    ".svn",
    "__pycache__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
}
# A directory with one of these is a build directory, a virtual environment or a cache.
_GENERATED_MARKS = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")
_LINK, _SUBMODULE = 0o120000, 0o160000

# Each pattern with the directory of its .gitignore. The last one that matches decides.
_Rules = tuple[tuple[str, "Pattern"], ...]


class _IndexEntry(NamedTuple):
    name: str
    mode: int
    # Left out by a sparse checkout.
    is_sparse: bool


@dataclass
class Listing:
    """Files and links, by their names relative to the directory."""

    # What git tracks, or what the archive holds that the directory was unpacked from.
    tracked: set[str] = field(default_factory=set)
    # The other source files of a checkout.
    untracked: set[str] = field(default_factory=set)
    # The other source files of a directory that is in no checkout.
    loose: set[str] = field(default_factory=set)
    # No source, though no rule ignores them: a checkout's untracked hidden files and outward links.
    withheld: set[str] = field(default_factory=set)
    # Submodules, and files of a sparse checkout, that are not checked out.
    absent: set[str] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return sorted(self.tracked | self.untracked | self.loose)

    def include(self, name: str, inner: "Listing", *, is_tracked: bool) -> None:
        """Add the listing of the subdirectory `name`."""
        for kind, names in vars(inner).items():
            target = self.untracked if kind == "tracked" and not is_tracked else vars(self)[kind]
            target.update(f"{name}/{file}" for file in names)


def list_source(directory: Path, leave_out: Collection[Path] = ()) -> Listing:
    """List the source in `folder`. No file is read, and no link is followed."""
    git = Git.reading(directory)
    listing, others = _list_checkout(git) if git else (Listing(), [])
    # To git, a directory that is ignored as a whole is empty.
    if not (listing.tracked or listing.absent or others):
        others, ignored = _walk(directory, leave_out)
        if ignored or git:
            listing.tracked = members_beside(directory)
    for name in _without_generated(directory, others, listing.tracked):
        path = directory / name
        if name in listing.tracked or name.split("/")[0] == QUILT_STATE:
            continue
        if git and (is_hidden(name) or _leads_outside(path, directory)):
            listing.withheld.add(name)
        elif path.is_dir() and not path.is_symlink():
            listing.include(name, list_source(path, leave_out), is_tracked=not git)
        else:
            (listing.untracked if git else listing.loose).add(name)
    if (directory / QUILT_STATE / "applied-patches").is_file():
        listing.loose.update(f"{QUILT_STATE}/{name}" for name in list_all(directory / QUILT_STATE))
    return listing


def list_all(directory: Path) -> Iterator[str]:
    """List every file and link in `folder`, but for git's own."""
    for entry in list(os.scandir(directory)):
        if entry.name == ".git":
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from (f"{entry.name}/{name}" for name in list_all(directory / entry.name))
        else:
            yield entry.name


def is_hidden(name: str) -> bool:
    return bool(re.search(r"(^|/)\.(?!\.?(/|$))", name))


def is_private(path: Path, directory: Path) -> bool:
    """Return whether `path`, as seen from `folder`, is an untracked hidden file of a checkout."""
    git = Git.reading(path.parent) if is_hidden(os.path.relpath(path, directory)) else None
    if git is None:
        return False
    return not any(entry.name.partition("/")[0] == path.name for entry in _read_checkout(git)[0])


def _read_checkout(git: Git) -> tuple[list[_IndexEntry], list[str]]:
    """Return what git tracks in its folder, and the other names there that it does not ignore."""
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
            raise _unreadable(
                directory, "its index is split or has conflicts, which only git can read"
            )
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
    listing, (entries, others) = Listing(), _read_checkout(git)

    @functools.cache
    def is_behind_link(parent: str) -> bool:
        """Git's index still has the files of a directory that a link has replaced."""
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
    """Drop caches, and directories that a tool has filled and that hold nothing tracked."""
    parents = {name: [name[: slash.end()] for slash in re.finditer("/", name)] for name in names}
    generated = {
        parent
        for parent in set().union(*parents.values())
        if _is_generated(directory / parent)
        and not any(name.startswith(parent) for name in tracked)
    }
    for name in names:
        if _NEVER_SOURCE.isdisjoint(name.split("/")) and generated.isdisjoint(parents[name]):
            yield name


def _is_generated(directory: Path) -> bool:
    return any(os.path.exists(f"{directory}/{mark}") for mark in _GENERATED_MARKS)


def _leads_outside(path: Path, directory: Path) -> bool:
    return path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(directory)


def _walk(top: Path, leave_out: Collection[Path]) -> tuple[list[str], bool]:
    """Return the names that no .gitignore covers, and whether one covers anything.

    A checkout in `top` is one name. The rules of the directories above `top` count too, since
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
            if is_directory and (
                path.name in _NEVER_SOURCE or path in leave_out or _is_generated(path)
            ):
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
