"""What lint rules work with: the lines that patches change, their language, and likely typos."""

import codecs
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
from hipship.util.files import read_data_file
from hipship.util.findings import Severity

# `other` is anything that may steer a build: makefiles, scripts, configure.ac, setup.py.
Language = Literal["c", "cmake", "prose", "other"]
# The first that matches decides.
_BY_NAME: dict[Language, str] = {
    "c": r".*\.(c|cc|cpp|cxx|c\+\+|cu|cuh|hip|cl|h|hh|hpp|hxx|inl|ipp|tcc|m|mm)|.*\.h\.cmake",
    "cmake": r"cmakelists\.txt|.*\.cmake",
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
# How many letters a name needs to be recognised despite one typo, and despite two.
_MIN_LENGTHS = (5, 9)


@dataclass(frozen=True)
class LineLocation:
    """Where a line of a hunk is, in the patch file and in the file that it changes."""

    patch: str
    patch_line: int
    file: str
    line: int

    def finding(
        self, code: str, severity: Severity, problem: str, remedy: str, meant: str | None = None
    ) -> PatchFinding:
        message = f"{self.patch}:{self.patch_line}: {self.file}:{self.line}: {problem}"
        return PatchFinding(code, severity, message, remedy, **vars(self), suggestion=meant)

    def typo(self, code: str, is_sure: bool, problem: str, meant: str) -> PatchFinding:
        severity: Severity = "error" if is_sure else "warning"
        return self.finding(code, severity, problem, f"Did you mean {meant}?", meant)


@dataclass(frozen=True)
class Excerpt:
    """A hunk's code before or after the patch, without comments, and each line's location."""

    code: str
    # For each line: where it is, and whether the patch adds (or removes) it.
    lines: list[tuple[LineLocation, bool]]

    def changed_place(self, position: int) -> LineLocation | None:
        """Return the location of this offset in `code`, or None if its line is only context."""
        place, is_changed = self.lines[min(self.code.count("\n", 0, position), len(self.lines) - 1)]
        return place if is_changed else None

    def changed_lines(self) -> Iterator[tuple[LineLocation, str]]:
        for (place, is_changed), text in zip(self.lines, self.code.split("\n"), strict=False):
            if is_changed:
                yield place, text


@dataclass(frozen=True)
class ChangedFile:
    """One patch's diff of one file, with the old and new code of each hunk for lint rules."""

    patch: Patch
    diff: FileDiff
    name: str
    offsets: dict[int, int]
    # The tree before the patch, if there is one and the patch applies to it.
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
        places = []
        for at, line in enumerate(lines, start=first):
            place = LineLocation(self.patch.name, line.patch_line, self.name, at)
            places.append((place, line.tag == "+"))
        return Excerpt(without_comments(b"".join(hunk.new), self.language), places)


@dataclass(frozen=True)
class LintContext:
    """The changes of the patches being linted, and the source tree if there is one."""

    changes: Sequence[ChangedFile]
    # The tree with the patches that apply to it.
    tree: Snapshot | None = None
    _code: dict[str, str] = field(default_factory=dict)

    def changes_in(self, *languages: Language) -> list[ChangedFile]:
        return [change for change in self.changes if change.language in languages]

    @cached_property
    def _files(self) -> dict[str, bytes]:
        if self.tree is None:
            return {}
        files = {}
        for name in self.tree.names:
            entry = None if language_of(name) == "prose" else self.tree.get(name)
            if entry and b"\0" not in entry.data[:4096]:
                files[name] = entry.data
        return files

    def known_code(self, *languages: Language, word: str = "") -> Iterator[tuple[str, str]]:
        """Yield (name, code without comments) for the tree's files that contain `word`.

        The hunks of patches that were not applied to a tree are yielded too.
        """
        for name, data in self._files.items():
            if language_of(name) in languages and word.encode() in data:
                if name not in self._code:
                    self._code[name] = without_comments(data, language_of(name))
                yield name, self._code[name]
        for change in self.changes_in(*languages):
            if not change.before:
                yield from ((change.name, excerpt.code) for excerpt in change.new)


@functools.cache
def language_of(name: str) -> Language:
    base = name.rpartition("/")[2].lower().removesuffix(".in")
    return next((kind for kind in _BY_NAME if re.fullmatch(_BY_NAME[kind], base)), "other")


def without_comments(data: bytes, language: Language) -> str:
    """Return a file's code without its comments. Every line keeps its number."""
    # Latin-1 maps each byte to one character, and the rules only match ASCII.
    text = data.removeprefix(codecs.BOM_UTF8).decode("latin-1").replace("\r", "")
    if language == "prose":
        return text
    pattern = re.compile(_COMMENTS[language], re.DOTALL)
    return pattern.sub(lambda part: part["keep"] or "\n" * part[0].count("\n"), text)


@functools.cache
def known_packages(*groups: str) -> frozenset[str]:
    """Return the lower-case package names in these groups of packages.toml."""
    table = read_data_file(__file__, "packages.toml")
    table["rocm"] += " ".join(stem.removeprefix("lib") for stem in rocm_libraries())
    return frozenset(" ".join(table[group] for group in groups).lower().split())


def edit_distance(one: str, other: str) -> int:
    """Count the typos between two names, up to 3, ignoring case and punctuation."""
    from rapidfuzz.distance import OSA  # Slow to import, and only lint needs it.

    return int(OSA.distance(_letters(one), _letters(other), score_cutoff=2))


@functools.cache
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def similar_names(name: str, others: Iterable[str]) -> list[str]:
    """Return the names that `name` may be a typo for, nearest first."""
    letters = _letters(name)
    allowed = sum(len(letters) >= length for length in _MIN_LENGTHS)
    distances = {}
    for other in others:
        if other == name or abs(len(other) - len(name)) >= 5:
            continue
        distance = edit_distance(name, other)
        if not distance or (distance <= allowed and not _same_but_digits(letters, _letters(other))):
            distances[other] = distance
    return sorted(distances, key=lambda other: (distances[other], other))


def similar_short_names(name: str, others: Iterable[str]) -> list[str]:
    """Return the names of 4+ letters that are one typo from `name`: too weak for an error."""
    close = (other for other in others if len(other) >= 4 and edit_distance(name, other) == 1)
    return sorted(other for other in close if not _same_but_digits(name, other))


def _same_but_digits(one: str, other: str) -> bool:
    """Return whether only digits differ. Such names, like Qt5 and Qt6, are meant to differ."""
    return re.sub(r"\d", "", one) == re.sub(r"\d", "", other)
