"""A patch's header as a commit message, and back."""

import email.errors
import email.header
import email.utils
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from hipship.base.git import COMMITTER
from hipship.patches.patch import Patch

TRAILER = "Hipship-Patch"
_TRAILER = re.compile(rf"^{TRAILER}: (.+)\n?", re.MULTILINE)
_ENVELOPE = re.compile(r"^From \S+ \w{3} \w{3} .*\n", re.MULTILINE)
_DIFFSTAT = re.compile(r"^---\s*$|^ \S.* \| +(\d+ ?[-+]*|Bin.*)$|^ \d+ files? changed.*", re.M)
_SUMMARY = re.compile(
    r"^ ((create|delete) mode \d+ |mode change \d+ |(rename|copy) .* => ).*", re.M
)
_MAIL_ONLY = ("MIME-Version", "Content-Type", "Content-Transfer-Encoding")
_NO_DATE = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class CommitMessage:
    author: str
    address: str
    date: datetime
    text: str

    @property
    def subject(self) -> str:
        return self.text.strip().partition("\n")[0]

    @property
    def patch_names(self) -> list[str]:
        """Several, if commits were squashed."""
        return _TRAILER.findall(self.text)

    def says_the_same(self, other: "CommitMessage") -> bool:
        """git tidies white space when it rewrites a commit."""
        one, two = (
            (each.author, each.address, _TRAILER.sub("", each.text).split())
            for each in (self, other)
        )
        return one == two

    def as_header(self) -> str:
        """In the form of a mail, which is valid DEP-3 too."""
        body = _TRAILER.sub("", self.text).strip().partition("\n")[2].strip("\n")
        # These would end the header, and start a diff.
        body = re.sub(r"(?m)^(?=diff -|--- |\+\+\+ |\*\*\* |@@ |Index: )", "> ", body)
        fields = [f"From: {self.author} <{self.address}>"] * (
            (self.author, self.address) != COMMITTER
        )
        fields += [f"Date: {email.utils.format_datetime(self.date)}"] * (self.date != _NO_DATE)
        return "\n".join([*fields, f"Subject: {self.subject}", "", *filter(None, [body]), "---\n"])


def message_of(patch: Patch) -> CommitMessage:
    # git would take a line with `#` for a comment.
    text = re.sub(r"(?m)^#+ ?", "", _ENVELOPE.sub("", patch.header))
    text = _SUMMARY.sub("", _DIFFSTAT.sub("", text)).replace("\0", "")

    def take(*names: str, keep: bool = False) -> list[str]:
        """The lines of the first of these fields, which leaves the text."""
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
    paragraphs = [
        first or patch.name,
        "\n".join("" if line == "." else line for line in more),
        text,
    ]
    parts = [part.strip("\n") for part in paragraphs if part.strip()]
    body = re.sub(r"\n{3,}", "\n\n", "\n\n".join([*parts, f"{TRAILER}: {patch.name}\n"]))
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
    return (name or parts[2], parts[2] or "") if name or parts[2] else COMMITTER


def _date(written: str) -> datetime:
    for parse in (email.utils.parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            date = parse(written)
            date = date if date.tzinfo else date.replace(tzinfo=UTC)
            return date if date.year > 1970 else _NO_DATE
    return _NO_DATE


def plain_message(text: str) -> CommitMessage:
    return CommitMessage(*COMMITTER, _NO_DATE, text)
