"""Opens an unpatched version of the source: a directory, an archive, or a git revision."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from hipship.patches.quilt_state import read_state
from hipship.patches.snapshot import LINK, FileEntry, Snapshot, why_unsafe
from hipship.util import progress
from hipship.util.archives import is_zip, untar
from hipship.util.errors import BadInputError
from hipship.util.files import remove_tree
from hipship.util.git import Git


def unpatched(directory: Path, series: Collection[str]) -> Snapshot:
    """Return a snapshot of the directory with the series' patches undone from quilt's .pc."""
    state = read_state(directory, series)
    if state.edited:
        progress.note(f"{directory}: patched files are read from their backups in .pc")
    return state.base


@contextmanager
def open_upstream(
    version: str | None, tree: Path, series: Collection[str] = ()
) -> Iterator[Snapshot]:
    """Yield the unpatched source at `version`: a directory, archive or revision of `tree`.

    None means `tree` itself. In a directory, the applied patches named in `series` are undone.
    """
    path = tree if version is None else Path(os.path.expanduser(version))
    if version is None or (version and path.is_dir()):
        yield unpatched(path, series)
        return
    scratch = Path(tempfile.mkdtemp(prefix="hipship-"))
    try:
        directory = scratch / "source"
        directory.mkdir()
        if is_zip(path):
            yield _unzip(path, directory)
        elif path.is_file():
            yield Snapshot(untar(path, directory), is_unpacked=True)
        else:
            _check_out(tree, version, directory, scratch / "index")
            yield Snapshot(directory, is_unpacked=True)
    finally:
        remove_tree(scratch)


def _unzip(archive: Path, empty: Path) -> Snapshot:
    """Read a zip archive into a snapshot in memory, on top of an empty directory."""
    entries = {}
    try:
        with zipfile.ZipFile(archive) as members:
            for member in members.infolist():
                name, mode = os.path.normpath(member.filename), member.external_attr >> 16
                if not (member.is_dir() or why_unsafe(name) or name.startswith("__MACOSX/")):
                    bits = 0o755 if mode & 0o100 else 0o644
                    is_link = mode & 0o170000 == LINK
                    entries[name] = FileEntry(members.read(member), LINK if is_link else bits)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise BadInputError(f"{archive}: not a whole zip archive: {error}") from error
    # Drop the top directory, if there is just one.
    tops = {name.partition("/")[0] for name in entries}
    start = len(min(tops)) + 1 if len(tops) == 1 and not tops & entries.keys() else 0
    files = {name[start:]: entry for name, entry in entries.items()}
    return Snapshot(empty, files, is_unpacked=True)


def _check_out(tree: Path, revision: str, directory: Path, index: Path) -> None:
    """Write a revision and its submodules to `directory`, leaving the user's index untouched."""
    git = Git(tree)
    commit = revision and git.resolve(f"{revision}^{{tree}}")
    if not commit:
        raise BadInputError(
            f"{revision!r} is not a directory, an archive, or a git revision of {tree}"
        )
    subtree = git.resolve(f"{commit}:./")
    if not subtree:
        raise BadInputError(f"revision {revision} has no directory {tree.resolve().name}")
    top, env = Git(Path(git("rev-parse", "--show-toplevel")[:-1])), {"GIT_INDEX_FILE": str(index)}
    top("read-tree", "--no-sparse-checkout", subtree, env=env)
    top("checkout-index", "--all", "--ignore-skip-worktree-bits", f"--prefix={directory}/", env=env)
    for entry in top.names("ls-tree", "-r", "-d", "-z", subtree):
        facts, _, name = entry.partition("\t")
        _, kind, inner = facts.split()
        is_submodule = kind == "commit" and (tree / name / ".git").exists()
        if is_submodule and Git(tree / name).resolve(f"{inner}^{{tree}}"):
            index.unlink()
            _check_out(tree / name, inner, directory / name, index)
