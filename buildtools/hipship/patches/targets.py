"""Which file of the tree a diff means, and whether a patch may write there."""

import os
import posixpath
import re
from dataclasses import dataclass, replace

from hipship.patches.diff import FileDiff
from hipship.patches.patch import Patch
from hipship.patches.snapshot import LINK, STATE_DIRECTORIES, Snapshot, parents_of

_FORBIDDEN = {".git", *STATE_DIRECTORIES}
_STAY_INSIDE = "A patch may only write inside the tree."
_MOST_LINKS = 40


@dataclass
class RefusalError(Exception):
    code: str
    file: str
    problem: str
    remedy: str = ""


def stripped(written: str, patch: Patch) -> str | None:
    """The name after -p, or None if it has too few folders."""
    parts = re.split("/+", written)
    kept = parts[-1:] if patch.strip is None else parts[patch.strip :]
    return posixpath.join(patch.directory, "/".join(kept)) if any(kept) else None


def plain_name(file: FileDiff, patch: Patch) -> str:
    """The likeliest name, where there is no tree to ask."""
    written = [name for name in (file.new, file.old) if name]
    names = [stripped(name, patch) or name for name in written]
    return posixpath.normpath(min(names[:1] if file.move else names, key=_shortness, default="?"))


def why_unsafe(name: str) -> str | None:
    parts = name.split("/")
    if name.startswith("/") or ".." in parts:
        return "lies outside the tree"
    if "\0" in name or any(len(part) > 255 for part in parts):
        return "is no possible file name"
    if state := next((part for part in parts if part.lower() in _FORBIDDEN), None):
        return f"lies in {state}"
    return None


def locate(file: FileDiff, patch: Patch, tree: Snapshot) -> tuple[str, str]:
    """The file to read and the file to write, chosen as GNU patch does. Raises RefusalError."""
    old, new = (_candidate(name, patch, tree) for name in (file.old, file.new))
    if isinstance(old, RefusalError) and (file.move or not isinstance(new, str)):
        raise old
    # An odd old name is common: `diff /usr/src/x.c a/x.c`. So is an absolute new one.
    if isinstance(new, RefusalError) and (
        file.move or not isinstance(old, str) or ".." in new.file
    ):
        raise new
    names = [name for name in (old, new) if isinstance(name, str)]
    if file.move and len(names) == 2:
        source, target = names
    else:
        present = [name for name in names if tree.get(name)]
        fewest = sorted(
            names, key=lambda name: (_missing_directories(name, tree), _shortness(name))
        )
        source = target = min(present, key=_shortness, default=fewest[0] if names else "")
    entry = tree.get(source) if source else None
    if not source or (entry is None and not file.creates):
        check_way_to(source, tree)
        name = source or file.new or file.old or "/dev/null"
        hint = _other_strip(file, patch, tree)
        raise RefusalError(
            "wrong-strip" if hint else "file-missing", name, "is not in the tree", hint
        )
    if (
        entry
        and entry.mode == LINK
        and LINK not in (file.old_mode, file.new_mode)
        and not file.move
    ):
        raise RefusalError("unsafe-path", source, "is a symbolic link", _STAY_INSIDE)
    return source, target


def check_way_to(name: str, tree: Snapshot) -> None:
    above = tree.file_above(name)
    entry = tree.get(above) if above else None
    if entry and entry.mode == LINK:
        problem = f"lies behind the symbolic link {above}"
        raise RefusalError("unsafe-path", name, problem, _STAY_INSIDE)
    if entry:
        raise RefusalError("file-exists", name, f"needs a folder where the file {above} is")


def check_no_directory(name: str, tree: Snapshot) -> None:
    if tree.is_directory(name):
        raise RefusalError("file-exists", name, "is a folder")


def _candidate(written: str | None, patch: Patch, tree: Snapshot) -> str | RefusalError | None:
    name = written and stripped(written, patch)
    if not written or not name:
        return None
    if problem := why_unsafe(name):
        return RefusalError("unsafe-path", name, problem, _STAY_INSIDE)
    name = _through_inner_links(posixpath.normpath(name), tree)
    # -p1 makes `/etc/x` relative, but no one meant a new folder `etc`.
    if written.startswith("/") and patch.strip == 1 and not tree.get(name):
        return RefusalError("unsafe-path", written, "is an absolute path", _STAY_INSIDE)
    return None if name == "." else name


def _through_inner_links(name: str, tree: Snapshot) -> str:
    """Follows links to folders for as long as they stay in the tree."""
    for _ in range(_MOST_LINKS):
        above = tree.file_above(name)
        link = tree.get(above) if above else None
        if not above or not link or link.mode != LINK:
            break
        directory = posixpath.join(posixpath.dirname(above), os.fsdecode(link.data))
        followed = posixpath.normpath(directory + name.removeprefix(above))
        if why_unsafe(followed):
            break
        name = followed
    return name


def _shortness(name: str) -> tuple[int, int, int]:
    return name.count("/"), len(posixpath.basename(name)), len(name)


def _missing_directories(name: str, tree: Snapshot) -> int:
    return sum(not (tree.directory / parent).is_dir() for parent in parents_of(name))


def _other_strip(file: FileDiff, patch: Patch, tree: Snapshot) -> str:
    for level in range(8):
        for written in (file.old, file.new):
            name = _candidate(written, replace(patch, options=(f"-p{level}",)), tree)
            if level != patch.strip and isinstance(name, str) and tree.get(name):
                return (
                    f"With -p{level} it would be {name}: write that option after the patch's name."
                )
    return ""
