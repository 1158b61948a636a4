"""Converts snapshots and patch headers to git commits, and git's diffs back to patches."""

import email.errors
import email.header
import email.utils
import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hipship.patches.diff import parse_diff
from hipship.patches.patch import Patch, compressed_for, make_patch
from hipship.patches.snapshot import LINK, Changes, FileEntry, Snapshot
from hipship.util.git import COMMITTER, Git

_TRAILER_KEY = "Hipship-Patch"
_TRAILER = re.compile(rf"^{_TRAILER_KEY}: (.+)\n?", re.MULTILINE)
_ENVELOPE = re.compile(r"^From \S+ \w{3} \w{3} .*\n", re.MULTILINE)
_DIFFSTAT = re.compile(r"^---\s*$|^ \S.* \| +(\d+ ?[-+]*|Bin.*)$|^ \d+ files? changed.*", re.M)
_SUMMARY = re.compile(
    r"^ ((create|delete) mode \d+ |mode change \d+ |(rename|copy) .* => ).*", re.M
)
_MAIL_ONLY = ("MIME-Version", "Content-Type", "Content-Transfer-Encoding")
_NO_DATE = datetime(2000, 1, 1, tzinfo=UTC)
# Pins every option that a user's git configuration could change.
_DIFF = (
    *("-c", "core.quotePath=true", "-c", "diff.suppressBlankEmpty=false", "diff-tree", "-r"),
    *("--patch", "--binary", "--unified=3", "--ignore-submodules"),
)
_GIT_ONLY = re.compile(
    rb"^diff --git .*\n(?:(?:index|new file mode|deleted file mode) .*\n)*", re.M
)


@dataclass(frozen=True)
class CommitMessage:
    """A commit's author, date and text. A Hipship-Patch trailer names its patch file."""

    author: str
    address: str
    date: datetime
    text: str

    @property
    def subject(self) -> str:
        return self.text.strip().partition("\n")[0]

    @property
    def patch_names(self) -> list[str]:
        """The patches that the commit was made from: several, if commits were squashed."""
        return _TRAILER.findall(self.text)

    def matches(self, other: "CommitMessage") -> bool:
        """Compare authors and texts. White space is ignored, since git tidies it in a rebase."""
        same_words = _TRAILER.sub("", self.text).split() == _TRAILER.sub("", other.text).split()
        return same_words and (self.author, self.address) == (other.author, other.address)

    def as_header(self) -> str:
        """Return the message as a patch header in mail form, which is valid DEP-3 too."""
        body = _TRAILER.sub("", self.text).strip().partition("\n")[2].strip("\n")
        # These would end the header, and start a diff.
        body = re.sub(r"(?m)^(?=diff -|--- |\+\+\+ |\*\*\* |@@ |Index: )", "> ", body)
        fields = []
        if (self.author, self.address) != COMMITTER:
            fields.append(f"From: {self.author} <{self.address}>")
        if self.date != _NO_DATE:
            fields.append(f"Date: {email.utils.format_datetime(self.date)}")
        return "\n".join([*fields, f"Subject: {self.subject}", "", *filter(None, [body]), "---\n"])


def plain_message(text: str) -> CommitMessage:
    """Return a commit message with hipship as the author, and a fixed date."""
    return CommitMessage(*COMMITTER, _NO_DATE, text)


def message_of(patch: Patch) -> CommitMessage:
    """Return the commit message for a patch, from its DEP-3 or mail header."""
    # git would take a line with `#` for a comment.
    text = re.sub(r"(?m)^#+ ?", "", _ENVELOPE.sub("", patch.header))
    text = _SUMMARY.sub("", _DIFFSTAT.sub("", text)).replace("\0", "")

    def take(*names: str, keep: bool = False) -> list[str]:
        """Return the lines of the first header field found, and cut it out unless `keep`."""
        nonlocal text
        for name in names:
            if field := re.search(rf"(?im)^{name}:(.*(?:\n[ \t]+\S.*)*)\n?", text):
                text = text if keep else text[: field.start()] + text[field.end() :]
                return [line.strip() for line in field[1].split("\n")]
        return []

    first, *more = take("Description") or [""]
    if subject := _decoded(take("Subject")):
        first, more = re.sub(r"^\[[^]]*PATCH[^]]*\] *", "", subject), [first, *more]
    author, address = _identity(_decoded(take("From", "Author")))
    date = _date(" ".join(take("Date") or take("Last-Update", keep=True)))
    for name in _MAIL_ONLY:
        take(name)
    description = "\n".join("" if line == "." else line for line in more)
    parts = [part.strip("\n") for part in (first or patch.name, description, text) if part.strip()]
    body = re.sub(r"\n{3,}", "\n\n", "\n\n".join([*parts, f"{_TRAILER_KEY}: {patch.name}\n"]))
    return CommitMessage(author, address, date, body)


def _decoded(lines: list[str]) -> str:
    text = " ".join(lines)
    with suppress(LookupError, ValueError, email.errors.HeaderParseError):
        return str(email.header.make_header(email.header.decode_header(text)))
    return text


def _identity(written: str) -> tuple[str, str]:
    parts = re.match(r"([^<]*)(?:<([^<>]*)>)?", " ".join(written.split()))
    assert parts
    name = parts[1].replace(">", "").strip(" .,:;\"'\\")
    address = parts[2] or ""
    return (name or address, address) if name or address else COMMITTER


def _date(written: str) -> datetime:
    for parse in (email.utils.parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            date = parse(written)
            date = date if date.tzinfo else date.replace(tzinfo=UTC)
            return date if date.year > 1970 else _NO_DATE
    return _NO_DATE


def commit_all(git: Git, ref: str, steps: Sequence[tuple[CommitMessage, Changes]]) -> list[str]:
    """Commit each (message, changes) pair to `ref` by fast-import, and return the commit ids."""
    stream = []
    for number, (message, changes) in enumerate(steps, start=1):
        when = f"{int(message.date.timestamp())} {message.date:%z}"
        head = f"commit {ref}\nmark :{number}\nauthor {message.author} <{message.address}> {when}\n"
        head += "committer {} <{}> {}\n".format(*COMMITTER, when)
        stream += [os.fsencode(head), *_data(os.fsencode(message.text))]
        # Removals come first.
        for name, entry in sorted(changes.items(), key=lambda item: bool(item[1])):
            path = _quoted(name)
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


def all_files(tree: Snapshot, also: Sequence[str] = ()) -> Changes:
    """Return a snapshot's source files, plus the files named in `also` even if git-ignored."""
    return {name: entry for name in {*tree.names, *also} if (entry := tree.get(name))}


def read_files(git: Git, revision: str, names: Sequence[str] | None = None) -> dict[str, FileEntry]:
    """Read the named files of a commit or tree, or all of them. Missing ones are left out."""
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


def rewrite_patch(
    like: Patch, before: Changes, after: Changes, header: bytes | None = None, renames: bool = True
) -> Patch:
    """Diff `before` and `after` into a patch with the name, options, header and style of `like`."""
    steps = [(plain_message("before"), before), (plain_message("after"), after)]
    with tempfile.TemporaryDirectory(prefix="hipship-") as scratch:
        git = Git.create(Path(scratch))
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
    saved = compressed_for(like.name, header + body + like.diff.footer)
    return make_patch(like.name, saved, like.options)
