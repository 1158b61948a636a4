"""A series as git commits."""

import os
from collections.abc import Sequence
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import read_user_bytes, remove_tree
from hipship.base.git import Git
from hipship.patches.apply import push_all
from hipship.patches.author import history
from hipship.patches.author.message import message_of, plain_message
from hipship.patches.check import PatchReport, explain_failure
from hipship.patches.patch import Patch
from hipship.patches.series import Series
from hipship.patches.snapshot import Changes, FileEntry, Snapshot
from hipship.patches.targets import plain_name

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
    steps = [(plain_message("Upstream"), history.whole(source, touched))]
    steps += [(message_of(each.patch), each.changes) for each in pushes]
    git = Git.create(directory)
    try:
        git("tag", "upstream", history.commit_all(git, "refs/heads/patches", steps)[0])
        history.commit_all(git, SAVED, [(plain_message("The series"), _saved(series, patches))])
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
