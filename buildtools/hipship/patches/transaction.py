"""Changing many files of a folder, all or none."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import write_text
from hipship.patches.snapshot import LINK, Changes, FileEntry, Snapshot, parents_of, read_entry
from hipship.patches.targets import why_unsafe

_Undo = list[Callable[[], object]]
# Its name holds the version of its format.
_PLAN = "plan-1.json"


def write_changes(directory: Path, changes: Changes) -> None:
    """Files are written aside, then renamed into place. A failure undoes all."""
    on_disk = Snapshot(directory)
    steps = [(name, entry) for name, entry in changes.items() if entry != on_disk.get(name)]
    # Removals first: one may clear the way for a folder.
    steps.sort(key=lambda step: step[1] is not None)
    if not steps:
        return
    undo: _Undo = []
    scratch = _make_scratch(directory)
    try:
        for number, (_, entry) in enumerate(steps):
            if entry:
                _write(scratch / f"new-{number}", entry)
        plan = [(name, entry is not None) for name, entry in steps]
        write_text(scratch / _PLAN, json.dumps(plan))
        _carry_out(plan, directory, scratch, undo)
    except BaseException:
        (scratch / _PLAN).unlink(missing_ok=True)
        for step in reversed(undo):
            with suppress(FileNotFoundError):
                step()
        _remove_scratch(scratch)
        raise
    _remove_scratch(scratch)


def recover(directory: Path) -> None:
    """Complete what a killed run began. The caller holds the folder's lock."""
    for scratch in directory.glob(".hipship/write-*"):
        if scratch.resolve() != directory.resolve() / ".hipship" / scratch.name:
            continue
        if (scratch / _PLAN).exists():
            try:
                plan = [
                    (str(name), bool(is_new))
                    for name, is_new in json.loads((scratch / _PLAN).read_bytes())
                ]
                if any(why_unsafe(name.removeprefix(".pc/")) for name, _ in plan):
                    raise ValueError("a name lies outside the tree")
            except (ValueError, TypeError) as error:
                raise BadInputError(f"{scratch} is damaged: {error}", "Remove it.") from error
            _carry_out(plan, directory, scratch, [])
        _remove_scratch(scratch)


def _carry_out(
    plan: Sequence[tuple[str, bool]], directory: Path, scratch: Path, undo: _Undo
) -> None:
    """Passes over the steps that are done."""
    for number, (name, is_new) in enumerate(plan):
        new = scratch / f"new-{number}"
        if os.path.lexists(new) if is_new else Snapshot(directory).get(name):
            _replace(directory, name, new if is_new else None, scratch / f"old-{number}", undo)


def _make_scratch(directory: Path) -> Path:
    if (directory / ".hipship").is_symlink():
        raise BadInputError(f"{directory / '.hipship'} is a symbolic link", "Remove it.")
    (directory / ".hipship").mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="write-", dir=directory / ".hipship"))


def _remove_scratch(scratch: Path) -> None:
    (scratch / _PLAN).unlink(missing_ok=True)
    shutil.rmtree(scratch)
    with suppress(OSError):
        scratch.parent.rmdir()


def _write(path: Path, entry: FileEntry) -> None:
    if entry.mode == LINK:
        path.symlink_to(os.fsdecode(entry.data))
    else:
        path.write_bytes(entry.data)
        path.chmod(entry.mode)


def _replace(directory: Path, name: str, new: Path | None, kept: Path, undo: _Undo) -> None:
    path, parents = directory / name, [directory / parent for parent in parents_of(name)]
    for parent in parents:
        if parent.is_symlink():
            raise BadInputError(f"{path} lies behind the symbolic link {parent}")
        if not parent.exists():
            undo.append(parent.rmdir)
            parent.mkdir()
    if old := read_entry(path):
        # A copy, so that the name never lacks a file, even if we are killed.
        kept.unlink(missing_ok=True)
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
