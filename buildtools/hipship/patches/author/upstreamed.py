"""Telling a change that upstream has taken from one that was applied to the tree by hand.

`patch`, `git apply`, `git am` and rpmbuild leave no .pc. A refresh takes out of a patch whatever
the new source has already, so their work must not pass for upstream's.
"""

import itertools
import shlex
from collections.abc import Collection, Iterator, Sequence

from hipship.patches.diff import FileDiff, Hunk
from hipship.patches.findings import listed
from hipship.patches.push import Push, run_binary, taken_off
from hipship.patches.snapshot import FileEntry, Snapshot, parents_of
from hipship.patches.targets import plain_name, why_unsafe
from hipship.patches.upstream import open_upstream
from hipship.util.errors import BadInputError
from hipship.util.git import Git


def require_evidence(pushes: Sequence[Push], old: Snapshot, *, is_named: bool) -> None:
    """Refuse a folder that has changes of the patches, unless they are known to be upstream's.

    `pushes` are the attempts to apply each patch to that folder. If the user named it as the
    upstream, only what is not committed there is in doubt.
    """
    found = {each.patch.name: set(_files_with_changes(each, old)) for each in pushes}
    files = {name for names in found.values() for name in names}
    if not files:
        return
    new = pushes[0].before
    in_git = bool(Git(new.directory).resolve("HEAD:./"))
    if is_named:
        doubtful = _uncommitted(new, files) if in_git else set()
    elif in_git and not taken_off([each.patch for each in pushes], new):
        doubtful = _uncommitted(new, files) | _unpublished(new, files)
    else:
        # Even a published branch may be kept with the whole series applied.
        doubtful = files
    if not doubtful:
        return
    patches = listed(name for name, names in found.items() if names & doubtful)
    if not in_git:
        word = f"If upstream released it so: --against {shlex.quote(str(new.directory))}"
    elif is_named:
        word = "If upstream released it so, commit it."
    else:
        word = "If upstream has taken them, name its revision, such as --against HEAD."
    raise BadInputError(
        f"{new.directory} seems to have changes of {patches} already, "
        f"in {listed(sorted(doubtful))}. "
        "A refresh would drop them, and they may only have been applied by hand",
        f"Nothing was written. Name the unpatched release with --against. {word}",
    )


def _uncommitted(tree: Snapshot, files: Collection[str]) -> set[str]:
    with open_upstream("HEAD", tree.directory) as head:
        return set(tree.differences(head, files))


def _unpublished(tree: Snapshot, files: Collection[str]) -> set[str]:
    """Return the files that are changed by commits which no tag or remote branch has."""
    form = ["-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "--root"]
    commits = ["HEAD", "--not", "--remotes", "--tags"]
    changed = set(Git(tree.directory).names("log", *form, "--relative", *commits, "--"))
    # A submodule is listed by its directory.
    return {name for name in files if changed.intersection([name, *parents_of(name)])}


def _files_with_changes(outcome: Push, old: Snapshot) -> Iterator[str]:
    """Yield the files that seem to have some of the patch's changes before it is applied."""
    tree = outcome.before
    failed = {each.patch_line for each in outcome.findings if each.severity == "error"}
    moved = {each.patch_line for each in outcome.findings if each.code in ("offset", "fuzz")}
    for file in outcome.patch.files:
        name = plain_name(file, outcome.patch)
        if file.patch_line in outcome.places:
            name = outcome.places[file.patch_line][0]
        if why_unsafe(name):
            continue
        is_refused = file.patch_line in failed
        failed_hunks = [hunk for hunk in file.hunks if is_refused or hunk.patch_line in failed]
        moved_hunks = [hunk for hunk in file.hunks if hunk.patch_line in moved]
        candidates = [name]
        if is_refused and not tree.get(name) and old.get(name):
            # Upstream may have renamed it, and the merge would follow.
            candidates += set(tree.names).difference(old.names)
        for candidate in candidates:
            entry = tree.get(candidate)
            if entry is None:
                is_there = is_refused and bool(file.hunks or file.deletes) and _empties(file)
            else:
                is_there = _has_form(entry, file, is_refused=is_refused) or _has_lines(
                    entry, failed_hunks, moved_hunks
                )
            if is_there:
                yield candidate


def _empties(file: FileDiff) -> bool:
    return not any(hunk.new for hunk in file.hunks)


def _has_form(entry: FileEntry, file: FileDiff, *, is_refused: bool) -> bool:
    """Return whether the file has a change that is no hunk: its mode, name or binary contents."""
    if file.changes_mode and entry.git_mode == file.new_mode:
        return True
    if is_refused and file.move:
        return True
    if undoing := file.reversed().binary:
        return is_refused and run_binary(entry.data, undoing) is not None
    return file.creates and not file.hunks and not entry.data


def _has_lines(entry: FileEntry, failed: Sequence[Hunk], moved: Sequence[Hunk]) -> bool:
    """Return whether the file has a part of a hunk that failed, or all of one that moved.

    A hunk that applies with an offset may have hit other code that looks the same.
    """
    wanted = [edit for hunk in failed for edit in _edits(hunk)]
    wanted += [_text(hunk.new) for hunk in moved if _text(hunk.new) not in _text(hunk.old)]
    text = _text([entry.data])
    return any(lines in text for lines in wanted)


def _edits(hunk: Hunk) -> Iterator[bytes]:
    """Yield what each run of changed lines leaves, between the two lines next to it."""
    runs = [list(run) for _, run in itertools.groupby(hunk.lines, lambda line: line.tag == " ")]
    for index, run in enumerate(runs):
        if run[0].tag != " ":
            above = runs[index - 1][-1:] if index else []
            below = runs[index + 1][:1] if index + 1 < len(runs) else []
            yield _text([line.text for line in [*above, *run, *below] if line.tag != "-"])


def _text(lines: Sequence[bytes]) -> bytes:
    """Join lines so that a search finds only whole ones, whatever their endings."""
    return b"\n".join([b"", *b"".join(lines).splitlines(), b""])
