"""Makes a new patch from the edits in a source tree, for `patch new`."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from hipship.config.loader import Recipe
from hipship.patches.apply import push_all
from hipship.patches.author.commits import rewrite_patch
from hipship.patches.author.save import name_for, save_series
from hipship.patches.findings import PatchFinding, PatchReport
from hipship.patches.patch import Patch, make_patch
from hipship.patches.push import push, without_patches
from hipship.patches.quilt_state import QuiltState, read_state, state_files
from hipship.patches.series import Series, implied_options
from hipship.patches.snapshot import STATE_DIRECTORIES, Changes, Snapshot, parents_of, why_unsafe
from hipship.patches.transaction import write_changes
from hipship.patches.upstream import open_upstream
from hipship.util.errors import BadInputError, StepFailedError, join_names
from hipship.util.git import Git
from hipship.util.source_tree import is_hidden, list_source

_BACKUP = re.compile(r".*(~|\.orig|\.rej|\.sw[op])")
_HIDDEN_REMEDY = "A new hidden file, or a link out of a checkout, needs `git add` or --only PATH."


@dataclass(frozen=True)
class PatchDraft:
    name: str
    description: str | None = None
    author: str | None = None
    # The files and directories whose edits to take. Empty means the whole tree.
    paths: Sequence[str] = ()


def new_patch(
    draft: PatchDraft, series: Series, tree: Path, against: str | None, recipe: Recipe | None
) -> PatchReport:
    """Save the tree's edits as a new last patch. `against` defaults to HEAD or recipe source."""
    if not against and Git(tree).resolve("HEAD:./"):
        against = "HEAD"
    elif not against and recipe and recipe.source != tree.resolve():
        against = str(recipe.source)
    elif not against:
        raise BadInputError(
            f"{tree} is not in git, so its state before the edits is unknown",
            "Name the unedited source, a directory or an archive, with --against.",
        )
    with open_upstream(against, tree, series.names) as original:
        if recipe and recipe.is_fetched and original.directory == recipe.source:
            original = replace(original, is_unpacked=True)
        return _add_patch(draft, series, tree, original)


def _add_patch(draft: PatchDraft, series: Series, tree: Path, original: Snapshot) -> PatchReport:
    """Save the diff from `original` as a new patch, less what the applied patches changed."""
    name = name_for(draft.name, series.names, bool(series.listing))
    if os.path.lexists(series.directory / name):
        raise BadInputError(f"{series.directory / name} exists", "Choose another name.")
    state = read_state(tree, series.names)
    applied = _applied_patches(state, series, original)
    before = _with_patches(applied, original)
    edits, withheld = _edits(state.tree, before, series, draft.paths)
    if not edits:
        remedy = "Edit it first. For committed edits, name an earlier revision with --against."
        if withheld:
            remedy = f"Left out: {join_names(withheld)}. {_HIDDEN_REMEDY}"
        raise BadInputError(f"{tree} has no edits beyond its applied patches", remedy)
    like = make_patch(name, b"", implied_options(series.directory))
    old = {file: before.get(file) for file in edits}
    patch = rewrite_patch(like, old, edits, _header(draft, name, tree))
    _require_fit(patch, [other for other in series.patches if other not in applied], before)
    findings = save_series(series, [*series.patches, patch])
    if [other.name for other in applied] == state.applied:
        record = state_files(state, series, [push(patch, before)], on_top=True, edited=())
        write_changes(tree, record)
    message = f"{series.directory / name} changes {join_names(edits, 20)}"
    remedy = "The edits stay in the tree; `hipship patch unapply` takes all patches off."
    findings.append(PatchFinding("new-patch", "note", message, remedy, name))
    if withheld:
        message = f"{name} leaves out {join_names(withheld, 20)}"
        findings.append(PatchFinding("left-out", "note", message, _HIDDEN_REMEDY, name))
    return PatchReport({name: "new"}, findings)


def _applied_patches(state: QuiltState, series: Series, original: Snapshot) -> list[Patch]:
    by_name = {patch.name: patch for patch in series.patches}
    if lost := [name for name in state.applied if name not in by_name]:
        raise BadInputError(f"{join_names(lost)}: applied in the tree, and no longer in the series")
    if state.applied:
        return [by_name[name] for name in state.applied]
    # `patch` and `git apply` leave no .pc, so see whether the series can be reversed.
    is_applied = any(without_patches(series.patches, tree) for tree in (state.tree, original))
    return series.patches if is_applied else []


def _with_patches(applied: Sequence[Patch], original: Snapshot) -> Snapshot:
    """Return the `original` source with these patches applied. It may have the first already."""
    for fuzz, committed in itertools.product((0, 2), range(len(applied) + 1)):
        pushes = push_all(applied[committed:], original, fuzz)
        if all(step.ok for step in pushes) and without_patches(applied[:committed], original):
            return pushes[-1].after if pushes else original
    raise BadInputError(
        "the patches that are applied in the tree don't fit the unedited source",
        "Name the source that this tree was made from, with --against.",
    )


def _edits(
    tree: Snapshot, before: Snapshot, series: Series, paths: Iterable[str]
) -> tuple[Changes, list[str]]:
    """Return the edited files under `paths`, and names withheld as private, such as a new .env."""
    wanted = [os.path.normpath(path) for path in paths] or ["."]
    own = os.path.relpath(series.directory.resolve(), tree.directory.resolve())
    listing = list_source(tree.directory.resolve())
    # Files that surely belong to the source. Being in a copy of the tree as well proves nothing.
    members = {*listing.tracked, *(before.names if before.is_unpacked else before.changes)}
    new_hidden = set(filter(is_hidden, listing.loose)).difference(before.names)
    private = (listing.withheld | new_hidden) - members
    named = {path for path in wanted if not why_unsafe(path)}
    names, withheld = [], []
    for name in sorted({*listing.names, *listing.withheld, *before.names, *named}):
        subpaths = [
            os.path.relpath(name, path) for path in wanted if Path(name).is_relative_to(path)
        ]
        # A sparse checkout or a missing submodule has removed nothing.
        is_absent = not listing.absent.isdisjoint([name, *parents_of(name)])
        if not subpaths or is_absent or _is_packaging(name, own, series):
            continue
        if name in named:
            names.append(name)
        elif _BACKUP.fullmatch(name) and not before.get(name):
            continue
        elif name not in private or (is_hidden(name) and not all(map(is_hidden, subpaths))):
            names.append(name)
        else:
            withheld.append(name)
    return tree.differences(before, names), withheld


def _is_packaging(name: str, series_directory: str, series: Series) -> bool:
    directories = [*STATE_DIRECTORIES, series_directory, *(["debian"] if series.is_debian else [])]
    if series_directory == "." and name in ("series", *series.names):
        return True
    return any(directory in (name, *parents_of(name)) for directory in directories)


def _require_fit(patch: Patch, absent: Sequence[Patch], before: Snapshot) -> None:
    """Raise unless a new patch, last in its series, applies after the unapplied `absent` ones."""
    pushes = push_all([*absent, patch], before)
    if pushes[-1].patch is patch and not pushes[-1].ok:
        raise StepFailedError(
            f"the edits clash with {join_names(other.name for other in absent)}, "
            "which the tree lacks",
            "Nothing was written. Run `hipship patch apply` on a fresh tree, and edit that.",
        )


def _header(draft: PatchDraft, name: str, tree: Path) -> bytes:
    title = re.sub(r"^\d+-|\.(patch|diff).*$", "", Path(name).name).replace("-", " ")
    first, *rest = (draft.description or title[:1].upper() + title[1:]).strip().splitlines() or [""]
    lines = [f"Description: {first}", *(f" {line.strip() or '.'}" for line in rest)]
    if author := draft.author or _author(tree):
        lines.append(f"Author: {' '.join(author.split())}")
    lines += ["Forwarded: no", f"Last-Update: {date.today()}", "---\n"]
    return os.fsencode("\n".join(lines))


def _author(tree: Path) -> str:
    git = Git(tree)
    name = os.environ.get("DEBFULLNAME") or git.attempt("config", "user.name").stdout.strip()
    address = os.environ.get("DEBEMAIL") or git.attempt("config", "user.email").stdout.strip()
    if name and address and "<" not in address:
        return f"{name} <{address}>"
    return address or name
