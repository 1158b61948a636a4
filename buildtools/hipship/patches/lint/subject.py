"""What the rules look at: the lines that patches change, and all else that is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from hipship.base.findings import Severity
from hipship.patches.diff.model import FileDiff, Hunk
from hipship.patches.findings import PatchFinding
from hipship.patches.lint.languages import Language, language_of, without_comments
from hipship.patches.patch import Patch
from hipship.patches.snapshot import Snapshot


@dataclass(frozen=True)
class Place:
    patch: str
    patch_line: int
    file: str
    line: int

    def finding(
        self,
        code: str,
        severity: Severity,
        problem: str,
        remedy: str,
        suggestion: str | None = None,
    ) -> PatchFinding:
        message = f"{self.patch}:{self.patch_line}: {self.file}:{self.line}: {problem}"
        return PatchFinding(code, severity, message, remedy, **vars(self), suggestion=suggestion)


@dataclass(frozen=True)
class Excerpt:
    """One side of a hunk, with its comments blanked."""

    code: str
    # For each line: where it is, and whether the patch adds (or removes) it.
    lines: list[tuple[Place, bool]]

    def changed_place(self, position: int) -> Place | None:
        place, is_changed = self.lines[min(self.code.count("\n", 0, position), len(self.lines) - 1)]
        return place if is_changed else None

    def changed_lines(self) -> Iterator[tuple[Place, str]]:
        for (place, is_changed), text in zip(self.lines, self.code.split("\n"), strict=False):
            if is_changed:
                yield place, text


@dataclass(frozen=True)
class ChangedFile:
    """What one patch does to one file."""

    patch: Patch
    diff: FileDiff
    name: str
    offsets: dict[int, int]
    # The whole file before the patch, if there is a tree and the patch fits it.
    before: Snapshot | None = None

    @cached_property
    def language(self) -> Language:
        return language_of(self.name)

    @cached_property
    def new(self) -> list[Excerpt]:
        return [self._side(number, hunk) for number, hunk in enumerate(self.diff.hunks, start=1)]

    @cached_property
    def old(self) -> list[Excerpt]:
        hunks = enumerate(self.diff.hunks, start=1)
        return [self._side(number, hunk.reversed()) for number, hunk in hunks]

    def _side(self, number: int, hunk: Hunk) -> Excerpt:
        lines = [line for line in hunk.lines if line.tag != "-"]
        first = hunk.new_start + self.offsets.get(number, 0)
        places = [
            (Place(self.patch.name, line.patch_line, self.name, first + index), line.tag == "+")
            for index, line in enumerate(lines)
        ]
        return Excerpt(without_comments(b"".join(hunk.new), self.language), places)


@dataclass(frozen=True)
class LintContext:
    changes: Sequence[ChangedFile]
    # The tree with the patches that fit it.
    tree: Snapshot | None = None
    _code: dict[str, str] = field(default_factory=dict)

    def of(self, *languages: Language) -> list[ChangedFile]:
        return [change for change in self.changes if change.language in languages]

    @cached_property
    def _files(self) -> dict[str, bytes]:
        tree = self.tree
        names = [name for name in tree.names if language_of(name) != "prose"] if tree else []
        entries = ((name, tree and tree.get(name)) for name in names)
        return {
            name: entry.data for name, entry in entries if entry and b"\0" not in entry.data[:4096]
        }

    def known_code(self, *languages: Language, holding: str = "") -> Iterator[tuple[str, str]]:
        """Names and comment-free text of the tree's files, and of hunks that are not in it."""
        for name, data in self._files.items():
            if language_of(name) in languages and holding.encode() in data:
                if name not in self._code:
                    self._code[name] = without_comments(data, language_of(name))
                yield name, self._code[name]
        for change in self.of(*languages):
            if not change.before:
                yield from ((change.name, excerpt.code) for excerpt in change.new)
