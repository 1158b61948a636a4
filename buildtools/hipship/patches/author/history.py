"""Snapshots into git commits, and git's diffs into patches."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from hipship.base.git import COMMITTER, Git
from hipship.patches.author.message import CommitMessage, plain_message
from hipship.patches.diff.parser import parse_diff
from hipship.patches.patch import Patch, make_patch, packed
from hipship.patches.snapshot import LINK, Changes, FileEntry, Snapshot

# Every choice that a user's git settings could make otherwise.
_DIFF = (
    *("-c", "core.quotePath=true", "-c", "diff.suppressBlankEmpty=false", "diff-tree", "-r"),
    *("--patch", "--binary", "--unified=3", "--ignore-submodules"),
)
_GIT_ONLY = re.compile(
    rb"^diff --git .*\n(?:(?:index|new file mode|deleted file mode) .*\n)*", re.M
)


def commit_all(
    git: Git,
    ref: str,
    steps: Sequence[tuple[CommitMessage, Changes]],
    parent: str = "",
    prefix: str = "",
) -> list[str]:
    """One commit for each step, with no work tree or index involved. Returns their ids."""
    stream = []
    for number, (message, changes) in enumerate(steps, start=1):
        when = f"{int(message.date.timestamp())} {message.date:%z}"
        head = f"commit {ref}\nmark :{number}\nauthor {message.author} <{message.address}> {when}\n"
        head += "committer {} <{}> {}\n".format(*COMMITTER, when)
        stream += [os.fsencode(head), *_data(os.fsencode(message.text))]
        stream += [f"from {parent}\n".encode()] if parent and number == 1 else []
        for name, entry in sorted(changes.items(), key=lambda item: bool(item[1])):
            path = _quoted(prefix + name)
            if entry:
                stream += [b"M %o inline %s\n" % (entry.git_mode, path), *_data(entry.data)]
            else:
                stream.append(b"D %s\n" % path)
        stream.append(b"\nget-mark :%d\n" % number)
    speed = ["-c", "pack.compression=1"]
    return git(*speed, "fast-import", "--quiet", "--force", stdin=b"".join(stream)).split()


def _data(data: bytes) -> list[bytes]:
    return [b"data %d\n" % len(data), data, b"\n"]


def _quoted(name: str) -> bytes:
    escaped = re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(name))
    return b'"' + escaped + b'"'


def whole(tree: Snapshot, also: Sequence[str] = ()) -> Changes:
    """All files. `also` names some that git's ignore rules must not keep out."""
    return {name: entry for name in {*tree.names, *also} if (entry := tree.get(name))}


def read_files(git: Git, revision: str, names: Sequence[str] | None = None) -> dict[str, FileEntry]:
    """Those of `names` that a commit or tree has, or all its files."""
    wanted = None if names is None else set(names)
    blobs = []
    for line in git.names("ls-tree", "-r", "-z", "--full-tree", revision):
        facts, _, name = line.partition("\t")
        mode, kind, blob = facts.split()
        if kind == "blob" and (wanted is None or name in wanted):
            blobs.append((name, int(mode, 8), blob))
    request = "".join(f"{blob}\n" for *_, blob in blobs).encode()
    output = os.fsencode(git("cat-file", "--batch=%(objectsize)", stdin=request))
    files, position = {}, 0
    for name, bits, _ in blobs:
        start = output.index(b"\n", position) + 1
        end = start + int(output[position:start])
        files[name] = FileEntry(output[start:end], LINK if bits == LINK else bits & 0o777)
        position = end + 1
    return files


def changed_names(git: Git, old: str, new: str) -> list[str]:
    return git.names("diff-tree", "-r", "-z", "--name-only", "--ignore-submodules", old, new)


def read_message(git: Git, commit: str) -> CommitMessage:
    form = ["--no-show-signature", "--encoding=UTF-8", "--format=%an%n%ae%n%aI%n%B"]
    author, address, date, text = git("log", "-1", *form, commit, "--").split("\n", 3)
    return CommitMessage(author, address, datetime.fromisoformat(date), text)


@contextmanager
def scratch_repository() -> Iterator[Git]:
    with tempfile.TemporaryDirectory(prefix="hipship-") as directory:
        yield Git.create(Path(directory))


def rewritten(
    like: Patch, before: Changes, after: Changes, header: bytes | None = None, renames: bool = True
) -> Patch:
    """A patch for this change, with the name, options, header and dialect of `like`."""
    steps = [(plain_message("before"), before), (plain_message("after"), after)]
    with scratch_repository() as git:
        commits = commit_all(git, "refs/heads/patches", steps)
        old, new = reversed(commits) if "-R" in like.options else commits
        depth = 1 if like.strip is None else like.strip
        a, b = (f"{side}/" * depth for side in "ab")
        where = [f"--relative={like.directory}/"] if like.directory else []
        names = [f"--src-prefix={a}", f"--dst-prefix={b}", *where]
        moves = "--find-renames" if renames else "--no-renames"
        body = os.fsencode(git(*_DIFF, moves, *names, old, new))
    was_git = any(file.dialect == "git" for file in like.diff.files)
    if not was_git and not any(file.needs_git_dialect for file in parse_diff(body).files):
        body = _GIT_ONLY.sub(b"", body)
    if header is None:
        header = like.diff.header + like.diff.remarks
    return make_patch(like.name, packed(like.name, header + body + like.diff.footer), like.options)
