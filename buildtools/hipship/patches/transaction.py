"""Changing many files of a folder, all or none."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.patches.snapshot import LINK, Changes, Entry, Snapshot, parents_of, read_entry

_Undo = list[Callable[[], object]]


def write_changes(folder: Path, *phases: Changes) -> None:
    """Files are written aside, then renamed into place, phase by phase. A failure undoes all."""
    steps = [step for phase in phases for step in sorted(phase.items(), key=lambda s: bool(s[1]))]
    on_disk = Snapshot(folder)
    steps = [(name, entry) for name, entry in steps if entry != on_disk.get(name)]
    if not steps:
        return
    undo: _Undo = []
    scratch = _make_scratch(folder)
    try:
        for number, (_, entry) in enumerate(steps):
            if entry:
                _write(scratch / f"new-{number}", entry)
        for number, (name, entry) in enumerate(steps):
            new = scratch / f"new-{number}" if entry else None
            _replace(folder, name, new, scratch / f"old-{number}", undo)
    except BaseException:
        for step in reversed(undo):
            with suppress(FileNotFoundError):
                step()
        _remove_scratch(scratch)
        raise
    _remove_scratch(scratch)


def sweep(folder: Path) -> None:
    """Remove what a killed run left. The caller holds the folder's lock."""
    if not (folder / ".hipship").is_symlink():
        for scratch in folder.glob(".hipship/write-*"):
            _remove_scratch(scratch)


def _make_scratch(folder: Path) -> Path:
    if (folder / ".hipship").is_symlink():
        raise BadInputError(f"{folder / '.hipship'} is a symbolic link", "Remove it.")
    (folder / ".hipship").mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="write-", dir=folder / ".hipship"))


def _remove_scratch(scratch: Path) -> None:
    shutil.rmtree(scratch)
    with suppress(OSError):
        scratch.parent.rmdir()


def _write(path: Path, entry: Entry) -> None:
    if entry.mode == LINK:
        path.symlink_to(os.fsdecode(entry.data))
    else:
        path.write_bytes(entry.data)
        path.chmod(entry.mode)


def _replace(folder: Path, name: str, new: Path | None, kept: Path, undo: _Undo) -> None:
    path, parents = folder / name, [folder / parent for parent in parents_of(name)]
    for parent in parents:
        if parent.is_symlink():
            raise BadInputError(f"{path} lies behind the symbolic link {parent}")
        if not parent.exists():
            undo.append(parent.rmdir)
            parent.mkdir()
    if old := read_entry(path):
        # A copy, so that the name never lacks a file, even if we are killed.
        _write(kept, old)
        shutil.copystat(path, kept, follow_symlinks=False)
    undo.append(partial(kept.replace, path) if old else partial(_unlink_file, path))
    if new:
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        new.replace(path)
        return
    path.unlink()
    # As patch does, remove the folders that this leaves empty.
    for parent in reversed(parents):
        if any(parent.iterdir()):
            break
        undo.append(partial(parent.mkdir, parent.stat().st_mode & 0o7777, exist_ok=True))
        parent.rmdir()


def _unlink_file(path: Path) -> None:
    if read_entry(path):
        path.unlink()
