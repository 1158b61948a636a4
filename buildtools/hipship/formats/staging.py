"""A cell's source and patches, for a tool that applies the patches itself."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.base.errors import BadInputError, StepFailedError
from hipship.base.tree import Tree
from hipship.patches.findings import listed
from hipship.patches.patch import Patch
from hipship.patches.series import patches_of
from hipship.patches.snapshot import STATE_DIRECTORIES, Changes, Snapshot, same
from hipship.recipe.loader import Recipe


@dataclass(frozen=True)
class StagedPatches:
    # The unpatched files, where they lie. They can be too large for memory.
    original: dict[str, Path]
    # In the form that every tool takes.
    patches: list[Patch]
    # What the series makes of the files that it touches.
    expected: Changes
    # The same files without the series.
    unpatched: Changes

    def flat_patches(self) -> dict[str, Patch]:
        """By names without folders, or characters that mean something in a spec."""
        named: dict[str, Patch] = {}
        for number, patch in enumerate(self.patches, start=1):
            name = re.sub(r"[^\w.+-]", "-", re.sub(r"\.(gz|xz|bz2)$", "", patch.name), flags=re.A)
            while name in named:
                name = f"{number}-{name}"
            named[name] = patch
        return named

    def require_applied(self, directory: Path, who: str, remedy: str, log: Path | None) -> None:
        """The packaging may edit a patched file further, but must not leave it as it was."""
        tree = Snapshot(directory)
        if missed := [
            name
            for name, entry in self.expected.items()
            if not same(tree.get(name), entry) and same(tree.get(name), self.unpatched[name])
        ]:
            raise StepFailedError(f"{who} left {listed(missed)} unpatched", remedy, log)


def stage(
    tree: Path, patches: Sequence[Patch], tool: str, leave_out: str | None = None
) -> StagedPatches:
    """Nothing is written. Changes to names that start with `leave_out` are only `expected`."""
    # Slow to import, and a cached run needs neither.
    from hipship.patches.apply import apply_patches, push_all
    from hipship.patches.author.plain import plain_patch

    pushes = push_all(patches, Snapshot(tree))
    if pushes and not pushes[-1].ok:
        apply_patches(patches, tree)  # Raises, with the hunk that does not fit.
    expected = (
        pushes[-1].after.differences(Snapshot(tree), pushes[-1].after.changes) if pushes else {}
    )
    original = {
        name: path
        for name, path in files_in(tree).items()
        if not (leave_out and name.startswith(leave_out))
    }
    plain = (plain_patch(each, tool, leave_out) for each in pushes)
    unpatched = {name: Snapshot(tree).get(name) for name in expected}
    return StagedPatches(original, [patch for patch in plain if patch], expected, unpatched)


def files_in(directory: Path) -> dict[str, Path]:
    """All of a build's own copy, from which what is no source has been left out already."""
    files = {}
    for parent, directories, names in os.walk(directory):
        if parent == str(directory):
            directories[:] = set(directories).difference(STATE_DIRECTORIES)
        for path in (Path(parent, name) for name in (*directories, *names)):
            if path.is_symlink() or path.is_file():
                files[str(path.relative_to(directory))] = path
    return files


def packaging_directories(recipe: Recipe) -> list[Path]:
    """Where to look for a format's files, in order."""
    return [recipe.directory, recipe.source]


def packaging_files(directory: Path, names: Iterable[str]) -> Tree:
    """Those of some files and folders that exist, as a tree."""
    tree = Tree(directory, {})
    for name in sorted(set(names)):
        if (directory / name).exists():
            tree = tree.plus(name, directory / name)
    return tree


def copy_packaging(packaging: Tree, target: Path) -> None:
    if packaging.copy_to(target).digest != packaging.digest:
        raise StepFailedError(f"{packaging.directory} was edited during the run", "Run again.")


def require_one_series(file: Path, names: Collection[str], recipe: Recipe) -> None:
    """hipship replaces the list of patches, which must lose none. Names may be patterns."""
    known = {Path(patch.name).name for patch in patches_of(recipe)} if names else set()
    if unknown := [name for name in names if not fnmatch.filter(known, Path(name).name)]:
        raise BadInputError(
            f"{file} lists {listed(unknown)}, which the recipe's series lacks",
            "Add it to the series that package.patches names: that one feeds every format.",
        )
