"""Lint rules for preprocessor code: mistyped macros and unbalanced conditionals."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hipship.patches.findings import PatchFinding
from hipship.patches.lint.context import (
    ChangedFile,
    Excerpt,
    LintContext,
    Place,
    known_packages,
    language_of,
    near,
    slips,
    without_comments,
)
from hipship.patches.snapshot import Snapshot
from hipship.util.findings import Severity

# Which macros code tests and defines.

_GUARD = re.compile(r"#[ \t]*(?:el)?if(?:n?def)?\b((?:.*\\\n)*.*)")
_NAME = re.compile(r"(?<![\w<./\"'])(?!defined\b)[A-Za-z_]\w*(?![\w./]|\s*\()")
_DIRECTIVE_PREPROCESSOR = re.compile(r"#[ \t]*(?:cmakedefine(?:01)?|define)[ \t]+(\w+)")
_SWITCH = re.compile(
    _DIRECTIVE_PREPROCESSOR.pattern + r"(?:[ \t]+(?:[01]|@\w+@))?[ \t]*$", re.MULTILINE
)
_FLAGS = [
    re.compile(start + r"([A-Za-z_]\w*)")
    for start in (
        r"-D(?<![\w-]-D) ?",
        r"/D(?<![\w.}]/D)",
        r"AC_DEFINE\w*\(\[?",
        r"define_macros.*?[\"']",
    )
]
_LISTS = re.compile(
    r"(?i)(?:target_compile_definitions\s*\(\s*\S+|compile_definitions\s*\(?)([^()]*)"
)
_ITEM = re.compile(r"(?<![\w{<=$-])(?!PRIVATE|PUBLIC|INTERFACE)([A-Za-z_]\w*)(?![\w}:])")

# Names, each with its position in the code.
Reader = Callable[[str], Iterator[tuple[str, int]]]


def tested(code: str) -> Iterator[tuple[str, int]]:
    for guard in _GUARD.finditer(code):
        yield from ((name[0], guard.start(1) + name.start()) for name in _NAME.finditer(guard[1]))


def defined_in_source(code: str) -> Iterator[tuple[str, int]]:
    return ((match[1], match.start(1)) for match in _DIRECTIVE_PREPROCESSOR.finditer(code))


def switches_in_source(code: str) -> Iterator[tuple[str, int]]:
    """Macros with no value to speak of: they exist to be tested."""
    return ((match[1], match.start(1)) for match in _SWITCH.finditer(code))


def defined_by_build(code: str) -> Iterator[tuple[str, int]]:
    yield from defined_in_source(code)
    for pattern in _FLAGS:
        yield from ((match[1], match.start(1)) for match in pattern.finditer(code))
    for items in _LISTS.finditer(code) if "compile_definitions" in code.lower() else ():
        yield from ((item[1], items.start(1) + item.start()) for item in _ITEM.finditer(items[1]))


def on_changed_lines(excerpts: Iterable[Excerpt], read: Reader) -> dict[str, list[Place]]:
    places: dict[str, list[Place]] = {}
    for excerpt in excerpts:
        for name, position in read(excerpt.code):
            if place := excerpt.changed_place(position):
                places.setdefault(name, []).append(place)
    return places


@dataclass
class Macros:
    """Of the tree, or else of the hunks."""

    subject: LintContext

    @cached_property
    def defined(self) -> set[str]:
        sources = (code for _, code in self.subject.known_code("c", holding="define"))
        builds = (code for _, code in self.subject.known_code("cmake", "other"))
        return {name for code in sources for name, _ in switches_in_source(code)} | {
            name for code in builds for name, _ in defined_by_build(code)
        }

    @cached_property
    def tests(self) -> Counter[str]:
        return Counter(name for _, code in self.subject.known_code("c") for name, _ in tested(code))

    def follows_from(self, defined: str, tested: str) -> bool:
        """`#ifdef linux` above `#define LINUX` is an idiom, and no slip."""
        guard = rf"(?:ifdef\s+|if\s+|(?<!!)defined[\s(]*){tested}\b"
        idiom = re.compile(rf"{guard}(?:.*\n){{1,3}}\s*#\s*define\s+{defined}\b")
        return any(idiom.search(code) for _, code in self.subject.known_code("c", holding=tested))

    def is_used(self, name: str) -> bool:
        for _, code in self.subject.known_code("c", holding=name):
            definitions = sum(each == name for each, _ in defined_in_source(code))
            if len(re.findall(rf"\b{name}\b", code)) > definitions:
                return True
        return False

    def may_be_defined(self, name: str) -> bool:
        """Builds define macros in ways that we can't follow, so any mention in one counts."""
        directive = re.compile(rf"#\s*(define|cmakedefine\d*|undef)\s+{name}\b")
        if any(directive.search(code) for _, code in self.subject.known_code("c", holding=name)):
            return True
        # autoconf makes HAVE_SYS_FOO_H of sys/foo.h.
        probed = name[5:].lower().split("_") if name.startswith("HAVE_") else [name]
        return any(
            re.search(rf"(?:\b|(?<=[-/]D)){pattern}\b", code)
            for pattern, part in {name: name, "[_./-]".join(probed): max(probed, key=len)}.items()
            for _, code in self.subject.known_code("cmake", "other", holding=part)
        )


# A guard and a definition that were meant for each other, and are spelled differently.


def check_macros(subject: LintContext) -> Iterator[PatchFinding]:
    sources, builds = subject.of("c"), subject.of("cmake", "other")
    guards = on_changed_lines((e for each in sources for e in each.new), tested)
    was_tested = {name for each in sources for e in each.old for name, _ in tested(e.code)}
    definitions: dict[str, list[Place]] = {}
    for changes, read in (
        (builds, defined_by_build),
        (sources, switches_in_source),
    ):
        was_defined = {name for each in changes for e in each.old for name, _ in read(e.code)}
        added = on_changed_lines((e for each in changes for e in each.new), read)
        definitions |= {name: places for name, places in added.items() if name not in was_defined}
    new = _NewNames(Macros(subject), guards, definitions)
    for name in guards:
        if name not in was_tested and (finding := new.judge_guard(name)):
            yield finding
    for name in list(definitions):
        if finding := new.judge_definition(name):
            yield finding


@dataclass
class _NewNames:
    known: Macros
    guards: dict[str, list[Place]]
    definitions: dict[str, list[Place]]

    @property
    def _has_tree(self) -> bool:
        return self.known.subject.tree is not None

    def judge_guard(self, name: str) -> PatchFinding | None:
        if self.known.may_be_defined(name):
            return None
        # Compilers and system headers define the names that start with an underscore.
        is_reserved = name.startswith("_")
        if meant := next(iter(self._near(name, self.definitions)), None):
            is_unused = not self.known.is_used(meant)
            # The build switches on most tests of the feature, and this one is a slip away.
            is_by_build = language_of(self.definitions[meant][0].file) != "c"
            is_odd_one = is_by_build and slips(name, meant) < 2
            is_probed = name.startswith("HAVE_") and not self._has_tree
            is_sure = not is_reserved and (is_unused or (is_odd_one and not is_probed))
            # HAVE_STRLCPY and HAVE_STRLCAT, or USE_CBLAS and USE_CUBLAS, may both be meant.
            is_sure = is_sure and (self._has_tree or slips(name, meant) < 2)
            is_sure = is_sure and not _name_two_packages(name, meant)
            if not is_unused:
                return self._never_defined(name, meant, "defined", is_sure)
            place = self.definitions.pop(meant)[0]
            if self.known.tests[name] > 1 or _package_in(name) > _package_in(meant):
                return self._never_tested(meant, place, name, is_sure)
            return self._never_defined(name, meant, "defined", is_sure)
        for meant in () if is_reserved else self.definitions:
            is_alike = _subject_of(meant) == _subject_of(name) and not self.known.is_used(meant)
            if is_alike and not self.known.follows_from(meant, name):
                return self._never_defined(name, meant, "defined", is_sure=False)
        if self.known.tests[name] > len(self.guards[name]):
            return None
        if not is_reserved and (meant := next(iter(self._near(name, self.known.defined)), None)):
            return self._never_defined(name, meant, "defined", is_sure=False)
        # Both spellings on one line are meant: `defined(__linux) || defined(__linux__)`.
        for meant in self._near(name, self.known.tests):
            is_beside = set(self.guards.get(meant, ())) & set(self.guards[name])
            is_commoner = (
                self.known.tests[meant] > self.known.tests[name] or meant not in self.guards
            )
            if slips(name, meant) < 2 and is_commoner and not is_beside:
                return self._never_defined(name, meant, "tested elsewhere", is_sure=False)
        return None

    def judge_definition(self, name: str) -> PatchFinding | None:
        if self.known.is_used(name) or not (candidates := self._near(name, self.known.tests)):
            return None
        meant = candidates[0]
        is_sure = self._has_tree and slips(name, meant) < 2 and not meant.startswith("_")
        is_sure = is_sure and not self.known.may_be_defined(meant)
        is_sure = is_sure and not _name_two_packages(name, meant)
        return self._never_tested(name, self.definitions[name][0], meant, is_sure)

    def _near(self, name: str, others: Iterable[str]) -> list[str]:
        """A prefix makes another name, as in NDEBUG, and so do underscores at the ends."""
        bare = name.strip("_")
        return [
            other
            for other in near(name, others)
            if len(bare) > 4 and other.strip("_")[:1].lower() == bare[:1].lower()
            if other.strip("_") != bare or (name.startswith("__") and other.startswith("__"))
            if not self.known.follows_from(other, name) and not self.known.follows_from(name, other)
        ]

    def _never_defined(self, name: str, meant: str, what: str, is_sure: bool) -> PatchFinding:
        problem = f"{name} is tested, and nothing {self._scope} defines it; {meant} is {what}"
        return _finding(self.guards[name][0], "macro-never-defined", is_sure, problem, meant)

    def _never_tested(self, name: str, place: Place, meant: str, is_sure: bool) -> PatchFinding:
        problem = f"{name} is defined, and nothing {self._scope} uses it; {meant} is tested"
        return _finding(place, "macro-never-tested", is_sure, problem, meant)

    @property
    def _scope(self) -> str:
        return "in the tree" if self._has_tree else "in the patch"


def _subject_of(macro: str) -> str:
    """USE_BLAS and HAVE_BLAS, or X_H and X_H_, are about one thing."""
    return re.sub(r"^(USE|HAVE|HAS|WITH|ENABLE)_", "", macro).rstrip("_")


def _packages_in(macro: str) -> frozenset[str]:
    return known_packages("modules", "rocm", "others").intersection(macro.lower().split("_"))


def _package_in(macro: str) -> int:
    """The length of the longest word that names a package: a sign that it is spelled right."""
    return max(map(len, _packages_in(macro)), default=0)


def _name_two_packages(one: str, other: str) -> bool:
    first, second = _packages_in(one), _packages_in(other)
    return bool(slips(one, other) and first - second and second - first)


def _finding(place: Place, code: str, is_sure: bool, problem: str, meant: str) -> PatchFinding:
    severity: Severity = "error" if is_sure else "warning"
    return place.finding(code, severity, problem, f"Did you mean {meant}?", meant)


# An #if without its #endif, or the reverse.

_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)(?:n?def)?\b", re.MULTILINE)
_DEPTH = {"if": 1, "endif": -1}
_REMEDY = "Give every #if its #endif."


def check(subject: LintContext) -> Iterator[PatchFinding]:
    # A later patch may close what an earlier one opens.
    by_file = defaultdict(list)
    for change in subject.of("c"):
        by_file[change.name].append(change)
    for name, changes in by_file.items():
        places = [place for change in changes for place, _ in _directives(change)]
        if not places:
            continue
        if subject.tree and all(change.before for change in changes):
            fault = _first_fault(_code_of(name, subject.tree))
            if fault and not _first_fault(_code_of(name, changes[0].before)):
                line, problem = fault
                place = _culprit(changes) or min(places, key=lambda each: abs(each.line - line))
                problem = f"after the patch, {problem} (line {line})"
                yield place.finding("unbalanced-if", "error", problem, _REMEDY)
        elif len(changes) == 1 and (whole := _new_file(changes[0])):
            if fault := _first_fault(whole.code):
                line, problem = fault
                yield whole.lines[line - 1][0].finding("unbalanced-if", "error", problem, _REMEDY)
        elif not changes[-1].diff.deletes:
            yield from _by_counting(changes)


def _directives(change: ChangedFile) -> Iterator[tuple[Place, int]]:
    """Each that the patch adds or removes, and what that does to the depth."""
    for new, old in zip(change.new, change.old, strict=True):
        found = [
            (place, sign * _DEPTH.get(directive[1], 0))
            for excerpt, sign in ((new, 1), (old, -1))
            for place, text in excerpt.changed_lines()
            if (directive := _DIRECTIVE.match(text))
        ]
        yield from sorted(found, key=lambda each: each[0].patch_line)


def _culprit(changes: Sequence[ChangedFile]) -> Place | None:
    """The first changed directive that no other one makes up for."""
    waiting: list[tuple[Place, int]] = []
    for place, step in (each for change in changes for each in _directives(change)):
        if (
            waiting
            and waiting[-1][1] == -step
            and (step < 0 or waiting[-1][0].patch_line + 3 > place.patch_line)
        ):
            waiting.pop()
        elif step:
            waiting.append((place, step))
    surplus = sum(step for _, step in waiting)
    return next((place for place, step in waiting if step * surplus > 0), None)


def _by_counting(changes: Sequence[ChangedFile]) -> Iterator[PatchFinding]:
    steps = [step for change in changes for _, step in _directives(change)]
    place, surplus = _culprit(changes), sum(steps)
    if place is None:
        return
    lines = [
        line for c in changes for hunk in c.diff.hunks for line in hunk.lines if line.tag != " "
    ]
    # A patch that does nothing but add an #endif, or remove one directive, may be the cure.
    is_lone = sum(bool(line.text.strip()) for line in lines) == abs(surplus)
    may_mend = is_lone and (surplus < 0 or all(line.tag == "-" for line in lines))
    has_comment = any(re.search(rb"/\*(?!.*\*/)|^(?!.*/\*).*\*/", line.text) for line in lines)
    severity: Severity = "warning" if may_mend or (has_comment and _is_cut(changes)) else "error"
    more, fewer = ("#if", "#endif") if surplus > 0 else ("#endif", "#if")
    problem = f"the patch leaves {abs(surplus)} more {more} than {fewer} in this file"
    yield place.finding("unbalanced-if", severity, problem, _REMEDY)


def _is_cut(changes: Sequence[ChangedFile]) -> bool:
    """A comment runs past a hunk, so we can't tell which directives count."""
    sides = (
        b"".join(side) for c in changes for hunk in c.diff.hunks for side in (hunk.old, hunk.new)
    )
    return any(side.count(b"/*") != side.count(b"*/") for side in sides)


def _new_file(change: ChangedFile) -> Excerpt | None:
    return change.new[0] if change.diff.creates and len(change.new) == 1 else None


def _code_of(name: str, tree: Snapshot | None) -> str:
    entry = tree and tree.get(name)
    return without_comments(entry.data, "c") if entry else ""


def _first_fault(code: str) -> tuple[int, str] | None:
    # The line of each open #if, and whether it has had its #else.
    stack: list[tuple[int, bool]] = []
    line, position = 1, 0
    for directive in _DIRECTIVE.finditer(code):
        line, position = line + code.count("\n", position, directive.start()), directive.start()
        if directive[1] == "if":
            stack.append((line, False))
        elif not stack:
            return line, f"an #{directive[1]} has no #if"
        elif directive[1] == "endif":
            stack.pop()
        elif stack[-1][1]:
            return line, f"an #{directive[1]} follows an #else"
        else:
            stack[-1] = (stack[-1][0], directive[1] == "else")
    return (stack[-1][0], "an #if has no #endif") if stack else None
