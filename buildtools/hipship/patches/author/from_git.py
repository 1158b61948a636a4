"""git commits as a series."""

import itertools
import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

from hipship.base.errors import BadInputError, StepFailedError
from hipship.base.git import Git
from hipship.patches.author import history
from hipship.patches.author.message import CommitMessage, message_of
from hipship.patches.author.save import name_for, save_series
from hipship.patches.author.seen import note_written, refuse_to_lose
from hipship.patches.author.to_git import SAVED, SAVED_VERSION
from hipship.patches.check import PatchReport
from hipship.patches.patch import REMOVE_EMPTY, Patch, make_patch, packed
from hipship.patches.push import push
from hipship.patches.series import Series
from hipship.patches.snapshot import Snapshot
from hipship.patches.targets import plain_name, why_unsafe


def _restored(git: Git) -> tuple[list[Patch], set[str], bytes | None] | None:
    """The patches that the commits came from, those that got no commit, and the series file."""
    if not git.resolve(SAVED):
        return None
    files = history.read_files(git, SAVED)
    version, *lines = os.fsdecode(files["contents"].data).splitlines()
    if version != SAVED_VERSION:
        raise BadInputError(f"{SAVED} is newer than this hipship reads", "Upgrade hipship.")
    rows = [line.split("\t") for line in lines]
    patches = [make_patch(name, files[f"patches/{name}"].data, rest) for _, name, *rest in rows]
    left_out = {name for mark, name, *_ in rows if mark == "-"}
    return patches, left_out, files["series"].data if "series" in files else None


def read_commits(series: Series, repository: Path, base: str) -> PatchReport:
    """A patch whose commit says and does what it did keeps its bytes."""
    git = Git(repository)
    commits = _commits(git, base)
    originals, left_out, listing = _restored(git) or ([], set(), None)
    known = {patch.name: patch for patch in originals} or {p.name: p for p in series.patches}
    is_listed = listing is not None if originals else bool(series.listing)
    result: dict[str, Patch] = {}
    for commit in commits:
        message = history.read_message(git, commit)
        name = next((n for n in message.patch_names if n not in result and not why_unsafe(n)), "")
        name = name or _name_after(message, result, [p.name for p in originals], is_listed)
        like = known.get(name) or make_patch(name, b"", [REMOVE_EMPTY] * series.is_debian)
        if patch := _patch_of(git, commit, message, like):
            result[name] = patch
    patches = _with_left_out(list(result.values()), originals, left_out)
    refuse_to_lose(series, originals, patches, git)
    statuses = {patch.name: _status(patch, known.get(patch.name)) for patch in patches}
    statuses |= {name: "dropped" for name in known if name not in statuses}
    if originals and patches != originals:
        note_written(git, patches)
    return PatchReport(statuses, save_series(series, patches, None if series.listing else listing))


def _status(patch: Patch, original: Patch | None) -> str:
    if original is None:
        return "new"
    return "unchanged" if patch.saved == original.saved else "changed"


def _with_left_out(patches: list[Patch], originals: list[Patch], names: set[str]) -> list[Patch]:
    """A patch of another selection had no commit, and stays behind those that it followed."""
    for index, patch in enumerate(originals):
        if patch.name in names:
            earlier = {each.name for each in originals[:index]}
            places = [place for place, each in enumerate(patches, start=1) if each.name in earlier]
            patches.insert(max(places, default=0), patch)
    return patches


def _commits(git: Git, base: str) -> list[str]:
    start = git.resolve(f"{base}^{{commit}}")
    if not start:
        raise BadInputError(
            f"{git.directory} is no git repository with a revision {base!r}",
            "Name the commit below the first patch with --base.",
        )
    if git("status", "--porcelain", "--untracked-files=no"):
        raise BadInputError(
            f"{git.directory} has changes that are not committed", "Commit them first."
        )
    if _is_rebasing(git):
        raise BadInputError(f"{git.directory} is in the middle of a rebase", "Finish it first.")
    if git("rev-list", "--merges", f"{start}..HEAD"):
        raise StepFailedError(f"there is a merge after {base}", f"Run `git rebase {base}` first.")
    return git("rev-list", "--reverse", f"{start}..HEAD").split()


def _is_rebasing(git: Git) -> bool:
    paths = git("rev-parse", "--git-path", "rebase-merge", "--git-path", "rebase-apply")
    return any((git.directory / path).exists() for path in paths.splitlines())


def _name_after(
    message: CommitMessage, result: Collection[str], originals: Collection[str], is_listed: bool
) -> str:
    """The same commits get the same names on every run."""
    slug = re.sub(r"\W+", "-", message.subject.lower(), flags=re.ASCII)[:52].strip("-") or "change"
    taken = [*originals, *result]
    slugs = (f"{slug}-{count}" if count > 1 else slug for count in itertools.count(1))
    return next(name for each in slugs if (name := name_for(each, taken, is_listed)) not in taken)


def _patch_of(git: Git, commit: str, message: CommitMessage, like: Patch) -> Patch | None:
    changed = history.changed_names(git, f"{commit}^", commit)
    named = [plain_name(side, like) for file in like.files for side in (file, file.reversed())]
    before, after = (
        history.read_files(git, each, changed + named) for each in (f"{commit}^", commit)
    )
    keeps_header = message.says_the_same(message_of(like))
    header = None if keeps_header else os.fsencode(message.as_header())
    with tempfile.TemporaryDirectory(prefix="hipship-") as empty:
        outcome = push(like, Snapshot(Path(empty), before))
        fits = outcome.ok and not outcome.after.differences(
            Snapshot(Path(empty), after), [*before, *after, *outcome.touched]
        )
    if fits and (header is None or like.files):
        contents = (header or b"") + like.contents[len(like.diff.header) :]
        return make_patch(like.name, packed(like.name, contents), like.options) if header else like
    if not changed:
        return None
    return history.rewritten(like, before, {name: after.get(name) for name in changed}, header)
