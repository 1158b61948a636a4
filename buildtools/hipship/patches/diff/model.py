"""What a patch says, whichever dialect it is written in."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

_OPPOSITE = {" ": " ", "-": "+", "+": "-"}


class CorruptDiffError(ValueError):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Line(NamedTuple):
    tag: str
    # With its line ending, unless the file ends without one.
    text: bytes
    patch_line: int


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: list[Line]
    patch_line: int

    @property
    def old(self) -> list[bytes]:
        return [line.text for line in self.lines if line.tag != "+"]

    @property
    def new(self) -> list[bytes]:
        return [line.text for line in self.lines if line.tag != "-"]

    def reversed(self) -> "Hunk":
        lines = [line._replace(tag=_OPPOSITE[line.tag]) for line in self.lines]
        return Hunk(self.new_start, self.old_start, lines, self.patch_line)

    def with_crlf(self) -> "Hunk":
        lines = [line._replace(text=line.text.replace(b"\n", b"\r\n")) for line in self.lines]
        return replace(self, lines=lines)

    def unified(self) -> bytes:
        ranges = f"@@ -{self.old_start},{len(self.old)} +{self.new_start},{len(self.new)} @@\n"
        return ranges.encode() + b"".join(
            tag.encode() + text + (b"" if text.endswith(b"\n") else b"\n\\ No newline\n")
            for tag, text, _ in self.lines
        )


@dataclass(frozen=True)
class BinaryDiff:
    """A `GIT binary patch`, with the hashes of both sides."""

    hashes: bytes
    payload: bytes
    backwards: bool = False


@dataclass
class FileDiff:
    patch_line: int
    dialect: Literal["unified", "context", "git"]
    # As written, before -p. None stands for /dev/null.
    old: str | None = None
    new: str | None = None
    creates: bool = False
    deletes: bool = False
    move: Literal["rename", "copy"] | None = None
    old_mode: int | None = None
    new_mode: int | None = None
    hunks: list[Hunk] = field(default_factory=list)
    binary: BinaryDiff | None = None
    # "Binary files differ", and no more.
    lacks_data: bool = False
    # One file can hold several mails, each of which builds on the one before.
    mail: int = 0

    @property
    def changes_mode(self) -> bool:
        return None not in (self.old_mode, self.new_mode) and self.old_mode != self.new_mode

    @property
    def needs_git_dialect(self) -> bool:
        """Whether a plain diff could not say the same."""
        is_unusual = (self.creates or self.new_mode == 0o120000) and self.new_mode != 0o100644
        is_link = self.old_mode == 0o120000
        return bool(not self.hunks or self.move or self.changes_mode or is_unusual or is_link)

    def reversed(self) -> "FileDiff":
        return replace(
            self,
            old=self.new,
            new=self.old,
            creates=self.deletes,
            deletes=self.creates,
            # Undoing a copy moves it back onto its equal.
            move=self.move and "rename",
            old_mode=self.new_mode,
            new_mode=self.old_mode,
            hunks=[hunk.reversed() for hunk in self.hunks],
            binary=self.binary and replace(self.binary, backwards=not self.binary.backwards),
        )


@dataclass(frozen=True)
class Diff:
    header: bytes
    files: list[FileDiff]
    # The headers of further mails, and remarks between files.
    remarks: bytes
    footer: bytes
    # Lines that look like part of a hunk, and lie past the length that it declares.
    stray_lines: list[int]
