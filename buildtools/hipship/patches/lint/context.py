"""What lint rules look at: the lines that patches change, their language, and likely typos."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from hipship.patches.diff import FileDiff, Hunk
from hipship.patches.findings import PatchFinding
from hipship.patches.patch import Patch
from hipship.patches.snapshot import Snapshot
from hipship.rocm.libraries import rocm_libraries
from hipship.util.files import read_table
from hipship.util.findings import Severity

# Telling files apart by name, and code from comments.

# `other` is anything that may steer a build: makefiles, scripts, configure.ac, setup.py.
Language = Literal["c", "cmake", "prose", "other"]

_BY_NAME: dict[Language, str] = {
    "cmake": r"cmakelists\.txt|.*\.cmake",
    "c": r".*\.(c|cc|cpp|cxx|c\+\+|cu|cuh|hip|cl|h|hh|hpp|hxx|inl|ipp|tcc|m|mm)|.*\.h\.cmake",
    "prose": r".*\.(md|rst|txt|html?|adoc|tex|texi|po|pot|svg|ipynb|[1-9])"
    r"|(changelog|news|readme).*",
}
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENTS = {
    # A hunk can start inside a comment, whose end is then the first mark.
    "c": rf"\A(?:(?!/\*|//|\").)*?\*/"
    r'|\b(?:u8|[uUL])?R"(?P<fence>[^()\s"]{0,16})\(.*?\)(?P=fence)"'
    rf"|(?P<keep>{_STRING}|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?(?:\*/|\Z)",
    "cmake": rf"(?P<keep>{_STRING})|\#\[(?P<level>=*)\[.*?\](?P=level)\]|\#[^\n]*",
    "other": rf"(?P<keep>{_STRING}|\#\s*(?:cmakedefine|define|undef|if|elif))|(?<!\S)\#[^\n]*",
}


@functools.cache
def language_of(name: str) -> Language:
    base = name.rpartition("/")[2].lower().removesuffix(".in")
    kinds: list[Language] = ["c", "cmake", "prose"]
    return next((kind for kind in kinds if re.fullmatch(_BY_NAME[kind], base)), "other")


def without_comments(data: bytes, language: Language) -> str:
    """Every line keeps its number."""
    text = data.decode("latin-1").replace("\r", "")
    if language == "prose":
        return text
    return re.sub(
        _COMMENTS[language],
        lambda part: part["keep"] or "\n" * part[0].count("\n"),
        text,
        flags=re.S,
    )


# What the rules look at: the lines that patches change, and all else that is known.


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


# Which names are near enough to be slips for each other.

_SHORTEST = 5
_LONG = 9


@functools.cache
def known_packages(*groups: str) -> frozenset[str]:
    """In lower case, from these groups of packages.toml."""
    table = read_table(__file__, "packages.toml")
    table["rocm"] += " ".join(stem.removeprefix("lib") for stem in rocm_libraries())
    return frozenset(" ".join(table[group] for group in groups).lower().split())


def slips(one: str, other: str) -> int:
    """Wrong, lost, added and swapped letters. Case and punctuation don't count."""
    from rapidfuzz.distance import OSA  # Slow to import, and only lint needs it.

    return int(OSA.distance(_letters(one), _letters(other), score_cutoff=2))


@functools.cache
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def near(name: str, others: Iterable[str]) -> list[str]:
    """Nearest first. Names that differ by a number, as Qt5 and Qt6 do, are meant to differ."""
    letters = _letters(name)
    allowed = 0 if len(letters) < _SHORTEST else 1 if len(letters) < _LONG else 2
    distances = {
        other: distance
        for other in others
        if other != name
        and abs(len(other) - len(name)) < 5
        and (distance := slips(name, other)) <= allowed
        and not (distance and re.sub(r"\d", "", letters) == re.sub(r"\d", "", _letters(other)))
    }
    return sorted(distances, key=lambda other: (distances[other], other))


def near_short(name: str, others: Iterable[str]) -> list[str]:
    """One slip from a name of four letters or more. Good for a hint, never for an error."""
    return sorted(
        other
        for other in others
        if len(other) >= _SHORTEST - 1 and slips(name, other) == 1
        if re.sub(r"\d", "", name) != re.sub(r"\d", "", other)
    )
