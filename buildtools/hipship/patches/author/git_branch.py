"""Converts a series to git commits and back, for `patch to-git` and `patch from-git`."""

import itertools
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hipship.patches.apply import push_all
from hipship.patches.author import commits
from hipship.patches.author.commits import CommitMessage, message_of, plain_message
from hipship.patches.author.save import name_for, save_series
from hipship.patches.check import explain_failure
from hipship.patches.findings import PatchReport
from hipship.patches.patch import Patch, compressed_for, make_patch
from hipship.patches.push import push
from hipship.patches.series import Series, implied_options, series_line
from hipship.patches.snapshot import Changes, FileEntry, Snapshot, why_unsafe
from hipship.util.errors import BadInputError, StepFailedError, join_names
from hipship.util.files import digest_of, read_user_bytes, remove_tree
from hipship.util.git import Git

# A commit with the series' files as they were saved: patches/NAME, the listing, and `contents`,
# which has a format version, and then for each patch whether it is a commit, and its series line.
_SAVED = "refs/hipship/series"
_SAVED_VERSION = "1"
# A commit with an empty file for each hash that from-git has written. 1 is the format's version.
_WRITTEN = "refs/hipship/written-1"


def write_commits(
    series: Series, patches: Sequence[Patch], source: Snapshot, directory: Path
) -> PatchReport:
    """Create a repository with the source, tagged `upstream`, and a commit for each patch."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise BadInputError(f"{directory} exists, and is not an empty directory")
    require_one_selection(patches)
    pushes = push_all(patches, source)
    if pushes and not pushes[-1].ok:
        return explain_failure(pushes[-1], patches[len(pushes) :], 0)
    touched = [name for step in pushes for name in step.touched]
    steps = [(plain_message("Upstream"), commits.all_files(source, touched))]
    steps += [(message_of(step.patch), step.changes) for step in pushes]
    git = Git.create(directory)
    try:
        git("tag", "upstream", commits.commit_all(git, "refs/heads/patches", steps)[0])
        saved = _saved_files(series, patches)
        commits.commit_all(git, _SAVED, [(plain_message("The series"), saved)])
        git("reset", "--quiet", "--hard")
    except BaseException:
        remove_tree(directory)
        raise
    return PatchReport(dict.fromkeys((patch.name for patch in patches), "committed"))


def read_commits(series: Series, repository: Path, base: str) -> PatchReport:
    """Save the commits after `base` as patch files. An unchanged commit's file stays as is."""
    git = Git(repository)
    revisions = _commits_since(git, base)
    originals, left_out, listing = _read_saved_files(git)
    known = {patch.name: patch for patch in originals or series.patches}
    is_listed = listing is not None if originals else bool(series.listing)
    result: dict[str, Patch] = {}
    for commit in revisions:
        message = commits.read_message(git, commit)
        free = [name for name in message.patch_names if name not in result and not why_unsafe(name)]
        taken = [*(patch.name for patch in originals), *result]
        name = free[0] if free else _name_from_subject(message, taken, is_listed)
        like = known.get(name) or make_patch(name, b"", implied_options(series.directory))
        if patch := _patch_of(git, commit, message, like):
            result[name] = patch
    patches = _with_left_out(list(result.values()), originals, left_out)
    _refuse_unseen_changes(series, originals, patches, git)
    statuses = {patch.name: _status(patch, known.get(patch.name)) for patch in patches}
    statuses |= {name: "dropped" for name in known if name not in statuses}
    if originals and patches != originals:
        files = dict.fromkeys(_written_hashes(git) | _hashes(patches), FileEntry(b""))
        commits.commit_all(git, _WRITTEN, [(plain_message("What from-git has written"), files)])
    return PatchReport(statuses, save_series(series, patches, None if series.listing else listing))


def require_one_selection(patches: Sequence[Patch]) -> None:
    """Raise if two patches change one file under conditions that exclude each other."""
    limited = [patch for patch in patches if any(vars(patch.conditions).values())]
    files = {patch.name: set(map(patch.name_of, patch.files)) for patch in limited}
    for index, one in enumerate(limited):
        for other in limited[:index]:
            if files[one.name] & files[other.name] and one.conditions.exclude(other.conditions):
                raise BadInputError(
                    f"{other.name} and {one.name} change the same file, and no cell has both",
                    "Take one selection at a time, with --format, --rocm, --with or --without.",
                )


def _saved_files(series: Series, patches: Sequence[Patch]) -> Changes:
    files = {f"patches/{patch.name}": FileEntry(patch.saved) for patch in series.patches}
    if series.series_file:
        files["series"] = FileEntry(read_user_bytes(series.series_file))
    text = f"{_SAVED_VERSION}\n"
    for patch in series.patches:
        text += "\t".join(["+" if patch in patches else "-", patch.name, *patch.options]) + "\n"
    files["contents"] = FileEntry(os.fsencode(text))
    return files


def _read_saved_files(git: Git) -> tuple[list[Patch], set[str], bytes | None]:
    """Return what `patch to-git` stored in the repository, if anything.

    That is all the patches, the names of those that got no commit, and the series file.
    """
    if not git.resolve(_SAVED):
        return [], set(), None
    files = commits.read_files(git, _SAVED)
    version, *lines = os.fsdecode(files["contents"].data).splitlines()
    if version != _SAVED_VERSION:
        raise BadInputError(f"{_SAVED} is newer than this hipship reads", "Upgrade hipship.")
    rows = [line.split("\t") for line in lines]
    patches = [make_patch(name, files[f"patches/{name}"].data, rest) for _, name, *rest in rows]
    left_out = {name for mark, name, *_ in rows if mark == "-"}
    return patches, left_out, files["series"].data if "series" in files else None


def _commits_since(git: Git, base: str) -> list[str]:
    """Return the commits after `base`, oldest first. The history must be linear and committed."""
    start = git.resolve(f"{base}^{{commit}}")
    if not start:
        raise BadInputError(
            f"{git.directory} is not a git repository with a revision {base!r}",
            "Name the commit below the first patch with --base.",
        )
    if git("status", "--porcelain", "--untracked-files=no"):
        raise BadInputError(
            f"{git.directory} has changes that are not committed", "Commit them first."
        )
    states = git("rev-parse", "--git-path", "rebase-merge", "--git-path", "rebase-apply")
    if any((git.directory / path).exists() for path in states.splitlines()):
        raise BadInputError(f"{git.directory} is in the middle of a rebase", "Finish it first.")
    if git("rev-list", "--merges", f"{start}..HEAD"):
        raise StepFailedError(f"there is a merge after {base}", f"Run `git rebase {base}` first.")
    return git("rev-list", "--reverse", f"{start}..HEAD").split()


def _name_from_subject(message: CommitMessage, taken: Sequence[str], is_listed: bool) -> str:
    """Return a free patch name for a commit. The same commits get the same names on every run."""
    slug = re.sub(r"\W+", "-", message.subject.lower(), flags=re.ASCII)[:52].strip("-") or "change"
    slugs = itertools.chain([slug], (f"{slug}-{count}" for count in itertools.count(2)))
    return next(name for stem in slugs if (name := name_for(stem, taken, is_listed)) not in taken)


def _patch_of(git: Git, commit: str, message: CommitMessage, like: Patch) -> Patch | None:
    """Return a commit as a patch, or None if empty. Unchanged parts of patch `like` are kept."""
    changed = commits.changed_names(git, f"{commit}^", commit)
    named = [like.name_of(side) for file in like.files for side in (file, file.reversed())]
    before = commits.read_files(git, f"{commit}^", changed + named)
    after = commits.read_files(git, commit, changed + named)
    keeps_header = message.matches(message_of(like))
    header = None if keeps_header else os.fsencode(message.as_header())
    with tempfile.TemporaryDirectory(prefix="hipship-") as empty:
        outcome = push(like, Snapshot(Path(empty), before))
        names = [*before, *after, *outcome.touched]
        fits = outcome.ok and not outcome.after.differences(Snapshot(Path(empty), after), names)
    if fits and (header is None or like.files):
        if not header:
            return like
        contents = header + like.contents[len(like.diff.header) :]
        return make_patch(like.name, compressed_for(like.name, contents), like.options)
    if not changed:
        return None
    return commits.rewrite_patch(like, before, {name: after.get(name) for name in changed}, header)


def _with_left_out(patches: list[Patch], originals: list[Patch], names: set[str]) -> list[Patch]:
    """Reinsert the `names` patches, which to-git gave no commit, at their old series places."""
    for index, patch in enumerate(originals):
        if patch.name in names:
            earlier = {other.name for other in originals[:index]}
            places = [at for at, other in enumerate(patches, start=1) if other.name in earlier]
            patches.insert(max(places, default=0), patch)
    return patches


def _status(patch: Patch, original: Patch | None) -> str:
    if original is None:
        return "new"
    return "unchanged" if patch.saved == original.saved else "changed"


def _refuse_unseen_changes(
    series: Series, originals: Sequence[Patch], patches: Sequence[Patch], git: Git
) -> None:
    """Raise if saving `patches` would overwrite edits made to the series outside git.

    `originals` are the patches that `patch to-git` exported: none, if it did not make the branch.
    """
    seen = _hashes(originals) | _hashes(patches) | _written_hashes(git)
    new_names = [patch.name for patch in patches]
    # With no originals, a commit is the new version of the series' patch of its name.
    replaceable = set() if originals else set(new_names) & set(series.names)
    unseen = []
    for name in dict.fromkeys([*series.names, *new_names]):
        file = series.directory / name
        if name in replaceable or not file.is_file():
            continue
        if _file_hash(name, file.read_bytes()) not in seen:
            unseen.append(name)
    has_order = series.patches and not series.is_spec
    if unseen:
        problem = f"{join_names(unseen)}: changed or added in {series.directory}"
    elif originals and has_order and _order_hash(series.patches) not in seen:
        problem = f"patches were removed, reordered or given options in {series.directory}"
    else:
        return
    raise BadInputError(
        f"{problem}, and {git.directory} does not know of it",
        "Nothing was written. Name a new directory with --series, and compare the two.",
    )


def _file_hash(name: str, saved: bytes) -> str:
    return digest_of([name, saved.hex()])


def _order_hash(patches: Sequence[Patch]) -> str:
    return digest_of({"order": list(map(series_line, patches))})


def _hashes(patches: Sequence[Patch]) -> set[str]:
    return {_order_hash(patches), *(_file_hash(patch.name, patch.saved) for patch in patches)}


def _written_hashes(git: Git) -> set[str]:
    return set(commits.read_files(git, _WRITTEN)) if git.resolve(_WRITTEN) else set()
