"""A new patch from the edits in a work tree."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from hipship.patches.apply import push_all
from hipship.patches.author.commits import rewritten
from hipship.patches.author.save import name_for, save_series
from hipship.patches.check import PatchReport
from hipship.patches.findings import PatchFinding, listed
from hipship.patches.patch import REMOVE_EMPTY, Patch, make_patch
from hipship.patches.push import push, taken_off
from hipship.patches.series import Series
from hipship.patches.snapshot import STATE_DIRECTORIES, Changes, Snapshot, parents_of
from hipship.patches.state import QuiltState, read_state, state_files
from hipship.patches.targets import why_unsafe
from hipship.patches.transaction import write_changes
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.git import Git
from hipship.util.source_tree import is_hidden, list_source

_LEFTOVER = re.compile(r".*(~|\.orig|\.rej|\.sw[op])")
_NAME_IT = "A new hidden file, or a link out of a checkout, needs `git add` or --only PATH."


@dataclass(frozen=True)
class Draft:
    name: str
    description: str | None = None
    author: str | None = None
    # Only edits to these files and folders of the tree; with none, all.
    paths: Sequence[str] = ()


def original_of(tree: Path, recipe_source: Path | None) -> str:
    """Where the unedited source is, if the user does not say."""
    if Git(tree).resolve("HEAD:./"):
        return "HEAD"
    if recipe_source and recipe_source != tree.resolve():
        return str(recipe_source)
    raise BadInputError(
        f"{tree} is not in git, so nothing says how it was before the edits",
        "Name the unedited source, a folder or an archive, with --against.",
    )


def new_patch(draft: Draft, series: Series, tree: Path, original: Snapshot) -> PatchReport:
    """`original` is the tree before the edits, with or without the patches that .pc lists."""
    name = name_for(draft.name, series.names, bool(series.listing))
    if os.path.lexists(series.directory / name):
        raise BadInputError(f"{series.directory / name} exists", "Take another name.")
    state = read_state(tree, series.names)
    applied = _applied(state, series, original)
    before = _with(applied, original)
    edits, withheld = _edits(state.tree, before, series, draft.paths)
    if not edits:
        remedy = "Edit it first. For committed edits, name an earlier revision with --against."
        if withheld:
            remedy = f"Left out: {listed(withheld)}. {_NAME_IT}"
        raise BadInputError(f"{tree} has no edits beyond its applied patches", remedy)
    like = make_patch(name, b"", [REMOVE_EMPTY] if series.is_debian else [])
    old = {each: before.get(each) for each in edits}
    patch = rewritten(like, old, edits, _header(draft, name, tree))
    _require_fit(patch, [each for each in series.patches if each not in applied], before)
    findings = save_series(series, [*series.patches, patch])
    if [each.name for each in applied] == state.applied:
        notes = state_files(state, series, [push(patch, before)], on_top=True, edited=())
        write_changes(tree, notes)
    message = f"{series.directory / name} changes {listed(edits, 20)}"
    remedy = "The edits stay in the tree; `hipship patch unapply` takes all patches off."
    findings.append(PatchFinding("new-patch", "note", message, remedy, name))
    if withheld:
        message = f"{name} leaves out {listed(withheld, 20)}"
        findings.append(PatchFinding("left-out", "note", message, _NAME_IT, name))
    return PatchReport({name: "new"}, findings)


def _applied(state: QuiltState, series: Series, original: Snapshot) -> list[Patch]:
    by_name = {patch.name: patch for patch in series.patches}
    if lost := [name for name in state.applied if name not in by_name]:
        raise BadInputError(f"{listed(lost)}: applied in the tree, and no longer in the series")
    if state.applied:
        return [by_name[name] for name in state.applied]
    # patch and git apply leave no record.
    is_by_hand = any(taken_off(series.patches, tree) for tree in (state.tree, original))
    return series.patches if is_by_hand else []


def _with(applied: Sequence[Patch], original: Snapshot) -> Snapshot:
    """A repository may hold its first patches as commits."""
    for fuzz, committed in itertools.product((0, 2), range(len(applied) + 1)):
        pushes = push_all(applied[committed:], original, fuzz)
        if all(each.ok for each in pushes) and taken_off(applied[:committed], original):
            return pushes[-1].after if pushes else original
    raise BadInputError(
        "the patches that are applied in the tree don't fit the unedited source",
        "Name the source that this tree was made from, with --against.",
    )


def _edits(
    tree: Snapshot, before: Snapshot, series: Series, paths: Iterable[str]
) -> tuple[Changes, list[str]]:
    """Return the edits in these paths, and the files that were left out as possibly private."""
    wanted = [os.path.normpath(path) for path in paths] or ["."]
    own = os.path.relpath(series.directory.resolve(), tree.directory.resolve())
    listing = list_source(tree.directory.resolve())
    # What the source is known to have, unlike a file that only lies in a copy of the tree too.
    members = {*listing.tracked, *(before.names if before.is_unpacked else before.changes)}
    new_hidden = set(filter(is_hidden, listing.loose)).difference(before.names)
    private = (listing.withheld | new_hidden) - members
    named = {path for path in wanted if not why_unsafe(path)}
    names, withheld = [], []
    for name in sorted({*listing.names, *listing.withheld, *before.names, *named}):
        rests = [os.path.relpath(name, path) for path in wanted if Path(name).is_relative_to(path)]
        # A sparse checkout or a missing submodule has removed nothing.
        is_absent = not listing.absent.isdisjoint([name, *parents_of(name)])
        if not rests or is_absent or _is_packaging(name, own, series):
            continue
        if name in named:
            names.append(name)
        elif _LEFTOVER.fullmatch(name) and not before.get(name):
            continue
        elif name not in private or (is_hidden(name) and not all(map(is_hidden, rests))):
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
    """It goes to the end of the series, so it must fit after patches that the tree lacks."""
    pushes = push_all([*absent, patch], before)
    if pushes[-1].patch is patch and not pushes[-1].ok:
        raise StepFailedError(
            f"the edits clash with {listed(each.name for each in absent)}, which the tree lacks",
            "Nothing was written. Run `hipship patch apply` on a fresh tree, and edit that.",
        )


def _header(draft: Draft, name: str, tree: Path) -> bytes:
    title = re.sub(r"^\d+-|\.(patch|diff).*$", "", Path(name).name).replace("-", " ")
    first, *rest = (draft.description or title[:1].upper() + title[1:]).strip().splitlines() or [""]
    lines = [f"Description: {first}", *(f" {line.strip() or '.'}" for line in rest)]
    if author := draft.author or _author(tree):
        lines.append(f"Author: {' '.join(author.split())}")
    lines += ["Forwarded: no", f"Last-Update: {date.today()}", "---\n"]
    return os.fsencode("\n".join(lines))


def _author(tree: Path) -> str:
    name, address = (
        os.environ.get(variable) or Git(tree).attempt("config", key).stdout.strip()
        for variable, key in (("DEBFULLNAME", "user.name"), ("DEBEMAIL", "user.email"))
    )
    return f"{name} <{address}>" if name and address and "<" not in address else address or name
