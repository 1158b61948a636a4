"""Converts a series to git commits and back, for `patch to-git` and `patch from-git`."""

import itertools
import os
import re
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from hipship.patches.apply import push_all
from hipship.patches.author import commits
from hipship.patches.author import commits as history
from hipship.patches.author.commits import CommitMessage, message_of, plain_message
from hipship.patches.author.save import name_for, save_series
from hipship.patches.check import PatchReport, explain_failure
from hipship.patches.findings import listed
from hipship.patches.patch import REMOVE_EMPTY, Patch, make_patch, packed
from hipship.patches.push import push
from hipship.patches.series import Series, listing_line
from hipship.patches.snapshot import Changes, FileEntry, Snapshot
from hipship.patches.targets import plain_name, why_unsafe
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import digest_of, read_user_bytes, remove_tree
from hipship.util.git import Git

# A series as git commits.

# A commit with the series' files as they were saved: patches/NAME, the listing, and `contents`,
# which has a format version, and then for each patch whether it is a commit, and its series line.
SAVED = "refs/hipship/series"
SAVED_VERSION = "1"


def require_one_selection(patches: Sequence[Patch]) -> None:
    limited = [patch for patch in patches if any(vars(patch.conditions).values())]
    files = {each.name: {plain_name(file, each) for file in each.files} for each in limited}
    for index, one in enumerate(limited):
        for other in limited[:index]:
            if files[one.name] & files[other.name] and one.conditions.exclude(other.conditions):
                raise BadInputError(
                    f"{other.name} and {one.name} change the same file, and no cell has both",
                    "Take one selection at a time, with --format, --rocm, --with or --without.",
                )


def write_commits(
    series: Series, patches: Sequence[Patch], source: Snapshot, directory: Path
) -> PatchReport:
    """A new repository: the source, tagged `upstream`, and a commit for each patch."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise BadInputError(f"{directory} exists, and is no empty folder")
    require_one_selection(patches)
    pushes = push_all(patches, source)
    if pushes and not pushes[-1].ok:
        status, findings = explain_failure(pushes[-1], patches[len(pushes) :], 0)
        return PatchReport({pushes[-1].patch.name: status}, findings)
    touched = [name for each in pushes for name in each.touched]
    steps = [(plain_message("Upstream"), commits.whole(source, touched))]
    steps += [(message_of(each.patch), each.changes) for each in pushes]
    git = Git.create(directory)
    try:
        git("tag", "upstream", commits.commit_all(git, "refs/heads/patches", steps)[0])
        commits.commit_all(git, SAVED, [(plain_message("The series"), _saved(series, patches))])
        git("reset", "--quiet", "--hard")
    except BaseException:
        remove_tree(directory)
        raise
    return PatchReport(dict.fromkeys((patch.name for patch in patches), "committed"))


def _saved(series: Series, patches: Sequence[Patch]) -> Changes:
    files = {f"patches/{patch.name}": FileEntry(patch.saved) for patch in series.patches}
    if series.listing and not series.is_spec:
        files["series"] = FileEntry(read_user_bytes(series.listing))
    rows = [["+" if each in patches else "-", each.name, *each.options] for each in series.patches]
    files["contents"] = FileEntry(
        os.fsencode("\n".join([SAVED_VERSION, *map("\t".join, rows), ""]))
    )
    return files


# Which states of a series a repository has seen: from-git may overwrite only those.

# An empty file for each mark of what from-git has written. The name holds the format's version.
_WRITTEN = "refs/hipship/written-1"


def _file_mark(name: str, saved: bytes) -> str:
    return digest_of([name, saved.hex()])


def _order_mark(patches: Sequence[Patch]) -> str:
    return digest_of({"order": list(map(listing_line, patches))})


def _marks(patches: Sequence[Patch]) -> set[str]:
    return {_order_mark(patches), *(_file_mark(patch.name, patch.saved) for patch in patches)}


def _written(git: Git) -> set[str]:
    return set(commits.read_files(git, _WRITTEN)) if git.resolve(_WRITTEN) else set()


def note_written(git: Git, patches: Sequence[Patch]) -> None:
    files = dict.fromkeys(_written(git) | _marks(patches), FileEntry(b""))
    commits.commit_all(git, _WRITTEN, [(plain_message("What from-git has written"), files)])


def refuse_to_lose(
    series: Series, originals: Sequence[Patch], patches: Sequence[Patch], git: Git
) -> None:
    """`originals` went to git, unless it is some other branch. `patches` are to be written."""
    seen = _marks(originals) | _marks(patches) | _written(git)
    coming = [patch.name for patch in patches]
    # With no originals, a commit is the new version of the series' patch of its name.
    replaceable = set() if originals else set(coming) & set(series.names)
    files = {name: series.directory / name for name in [*series.names, *coming]}
    unseen = [
        name
        for name, file in files.items()
        if name not in replaceable and file.is_file()
        if _file_mark(name, file.read_bytes()) not in seen
    ]
    if unseen:
        problem = f"{listed(unseen)}: changed or added in {series.directory}"
    elif originals and series.patches and not series.is_spec:
        if _order_mark(series.patches) in seen:
            return
        problem = f"patches were removed, reordered or given options in {series.directory}"
    else:
        return
    raise BadInputError(
        f"{problem}, and {git.directory} does not know of it",
        "Nothing was written. Name a new folder with --series, and compare the two.",
    )


# git commits as a series.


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
