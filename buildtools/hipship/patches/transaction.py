"""Writes many files of a directory as one transaction, and locks directories against other runs."""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from hipship.patches.series import Series
from hipship.patches.snapshot import (
    LINK,
    Changes,
    FileEntry,
    Snapshot,
    parents_of,
    read_entry,
    why_unsafe,
)
from hipship.util import progress
from hipship.util.errors import BadInputError
from hipship.util.files import write_text

_Undo = list[Callable[[], object]]
# The steps of a transaction. The name holds the version of the format.
_PLAN = "plan-1.json"


def write_changes(directory: Path, changes: Changes) -> None:
    """Write all changes or none: files are written aside, then renamed into place."""
    on_disk = Snapshot(directory)
    steps = [(name, entry) for name, entry in changes.items() if entry != on_disk.get(name)]
    # Removals first: one may clear the way for a directory.
    steps.sort(key=lambda step: step[1] is not None)
    if not steps:
        return
    undo: _Undo = []
    private = directory / ".hipship"
    if private.is_symlink():
        raise BadInputError(f"{private} is a symbolic link", "Remove it.")
    private.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="write-", dir=private))
    try:
        for number, (_, entry) in enumerate(steps):
            if entry:
                _write(scratch / f"new-{number}", entry)
        plan = [(name, entry is not None) for name, entry in steps]
        write_text(scratch / _PLAN, json.dumps(plan))
        _run_plan(plan, directory, scratch, undo)
    except BaseException:
        (scratch / _PLAN).unlink(missing_ok=True)
        for step in reversed(undo):
            with suppress(FileNotFoundError):
                step()
        _remove_scratch(scratch)
        raise
    _remove_scratch(scratch)


@contextmanager
def locked(directories: Collection[Path], *, create: Path | None = None) -> Iterator[None]:
    """Lock these directories, waiting if need be, and finish any writes of a killed run.

    The lock is on the directory itself, so it holds whichever cache or path a run uses. `create`
    is one of them that need not exist yet. If it is still empty afterwards, it is removed again.
    """
    missing = [path for path in (create, *create.parents) if not path.exists()] if create else []
    while True:
        with ExitStack() as stack:
            if create:
                create.mkdir(parents=True, exist_ok=True)
            held = _lock_all(directories, stack)
            # The run before this one may have removed a directory that it had created.
            if all(path.exists() and _identity(path) in held for path in directories):
                stack.callback(_remove_empty, missing)
                for directory in directories:
                    _recover(directory)
                yield
                return


@contextmanager
def locked_series(
    read: Callable[[], Series], directories: Collection[Path], *, create: Path | None = None
) -> Iterator[Series]:
    """Yield the result of `read`, locking `directories` and any that the series links into."""
    wanted = {directory.resolve() for directory in directories}
    while True:
        with locked(wanted, create=create):
            series = read()
            if series.real_directories <= wanted:
                yield series
                return
        wanted |= series.real_directories


def _recover(directory: Path) -> None:
    """Finish the file writes that a killed run left half done. The caller holds the lock."""
    for scratch in directory.glob(".hipship/write-*"):
        if scratch.resolve() != directory.resolve() / ".hipship" / scratch.name:
            continue
        if (scratch / _PLAN).exists():
            try:
                stored = json.loads((scratch / _PLAN).read_bytes())
                plan = [(str(name), bool(is_new)) for name, is_new in stored]
                if any(why_unsafe(name.removeprefix(".pc/")) for name, _ in plan):
                    raise ValueError("a name lies outside the tree")
            except (ValueError, TypeError) as error:
                raise BadInputError(f"{scratch} is damaged: {error}", "Remove it.") from error
            _run_plan(plan, directory, scratch, [])
        _remove_scratch(scratch)


def _run_plan(
    plan: Sequence[tuple[str, bool]], directory: Path, scratch: Path, undo: _Undo
) -> None:
    """Move staged files from `scratch` into place, or delete files, skipping finished steps."""
    for number, (name, is_new) in enumerate(plan):
        new = scratch / f"new-{number}"
        is_pending = os.path.lexists(new) if is_new else Snapshot(directory).get(name)
        if is_pending:
            _replace(directory, name, new if is_new else None, scratch / f"old-{number}", undo)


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


def _replace(directory: Path, name: str, new: Path | None, backup: Path, undo: _Undo) -> None:
    """Move `new` into place, or remove the file if it is None, and record how to undo that."""
    path, parents = directory / name, [directory / parent for parent in parents_of(name)]
    for parent in parents:
        if parent.is_symlink():
            raise BadInputError(f"{path} lies behind the symbolic link {parent}")
        if not parent.exists():
            undo.append(parent.rmdir)
            parent.mkdir()
    if old := read_entry(path):
        # A copy, so that the name never lacks a file, even if we are killed.
        backup.unlink(missing_ok=True)
        _write(backup, old)
        shutil.copystat(path, backup, follow_symlinks=False)
    undo.append(partial(backup.replace, path) if old else partial(_unlink_file, path))
    if new:
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        new.replace(path)
        return
    path.unlink()
    # As patch does, remove the directories that this leaves empty.
    for parent in reversed(parents):
        if any(parent.iterdir()):
            break
        undo.append(partial(parent.mkdir, parent.stat().st_mode & 0o7777, exist_ok=True))
        parent.rmdir()


def _unlink_file(path: Path) -> None:
    if read_entry(path):
        path.unlink()


def _lock_all(directories: Collection[Path], stack: ExitStack) -> Collection[tuple[int, int]]:
    """Lock each directory once, in the same order as every other run, to avoid a deadlock."""
    opened = {}
    for directory in directories:
        descriptor = os.open(directory, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        opened[_identity(descriptor)] = (descriptor, directory)
    for _, (descriptor, directory) in sorted(opened.items()):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"waiting for another run to finish in {directory}")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    return opened.keys()


def _identity(directory: Path | int) -> tuple[int, int]:
    status = os.stat(directory)
    return status.st_ino, status.st_dev


def _remove_empty(directories: Collection[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()
