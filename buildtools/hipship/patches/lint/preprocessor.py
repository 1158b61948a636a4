"""Lint rules for preprocessor code: mistyped macros and unbalanced conditionals."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hipship.patches.findings import PatchFinding
from hipship.patches.lint.context import (
    ChangedFile,
    LineLocation,
    LintContext,
    edit_distance,
    known_packages,
    language_of,
    similar_names,
    without_comments,
)
from hipship.patches.snapshot import Snapshot
from hipship.util.findings import Severity

_GUARD = re.compile(r"#[ \t]*(?:el)?if(?:n?def)?\b((?:.*\\\n)*.*)")
_NAME = re.compile(r"(?<![\w<./\"'])(?!defined\b)[A-Za-z_]\w*(?![\w./]|\s*\()")
_DEFINE = re.compile(r"#[ \t]*(?:cmakedefine(?:01)?|define)[ \t]+(\w+)")
_SWITCH = re.compile(_DEFINE.pattern + r"(?:[ \t]+(?:[01]|@\w+@))?[ \t]*$", re.MULTILINE)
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
# Yields macro names, each with its position in the code.
_Reader = Callable[[str], Iterator[tuple[str, int]]]
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)(?:n?def)?\b", re.MULTILINE)
_DEPTH = {"if": 1, "endif": -1}
_IF_REMEDY = "Give every #if its #endif."


def check_macros(context: LintContext) -> Iterator[PatchFinding]:
    """Report a macro that is spelled one way in an #if, and another where it is defined."""
    sources, builds = context.changes_in("c"), context.changes_in("cmake", "other")
    guards, was_tested = _added_and_old(sources, _tested_macros)
    definitions: dict[str, list[LineLocation]] = {}
    for changes, read in ((builds, _build_macros), (sources, _source_switches)):
        added, was_defined = _added_and_old(changes, read)
        definitions |= {name: places for name, places in added.items() if name not in was_defined}
    checker = _MacroChecker(_KnownMacros(context), guards, definitions, context.tree is not None)
    for name in guards:
        if name not in was_tested and (finding := checker.check_guard(name)):
            yield finding
    for name in list(definitions):
        if finding := checker.check_definition(name):
            yield finding


@dataclass
class _KnownMacros:
    """The macros defined or tested by #if in the source tree, or without one, in the hunks."""

    context: LintContext

    @cached_property
    def defined(self) -> set[str]:
        sources = (code for _, code in self.context.known_code("c", word="define"))
        builds = (code for _, code in self.context.known_code("cmake", "other"))
        switches = {name for code in sources for name, _ in _source_switches(code)}
        return switches | {name for code in builds for name, _ in _build_macros(code)}

    @cached_property
    def tests(self) -> Counter[str]:
        sources = self.context.known_code("c")
        return Counter(name for _, code in sources for name, _ in _tested_macros(code))

    def follows_from(self, defined: str, tested: str) -> bool:
        """Return whether `#ifdef tested` guards `#define defined`, as linux may guard LINUX."""
        guard = rf"(?:ifdef\s+|if\s+|(?<!!)defined[\s(]*){tested}\b"
        idiom = re.compile(rf"{guard}(?:.*\n){{1,3}}\s*#\s*define\s+{defined}\b")
        return any(idiom.search(code) for _, code in self.context.known_code("c", word=tested))

    def is_used(self, name: str) -> bool:
        for _, code in self.context.known_code("c", word=name):
            definitions = sum(macro == name for macro, _ in _source_macros(code))
            if len(re.findall(rf"\b{name}\b", code)) > definitions:
                return True
        return False

    def may_be_defined(self, name: str) -> bool:
        """Return whether anything may define a macro. Any mention in a build file counts."""
        directive = re.compile(rf"#\s*(define|cmakedefine\d*|undef)\s+{name}\b")
        if any(directive.search(code) for _, code in self.context.known_code("c", word=name)):
            return True
        # autoconf makes HAVE_SYS_FOO_H of sys/foo.h.
        probed = name[5:].lower().split("_") if name.startswith("HAVE_") else [name]
        for pattern, part in {name: name, "[_./-]".join(probed): max(probed, key=len)}.items():
            builds = self.context.known_code("cmake", "other", word=part)
            if any(re.search(rf"(?:\b|(?<=[-/]D)){pattern}\b", code) for _, code in builds):
                return True
        return False


@dataclass
class _MacroChecker:
    """Finds typos in the macros that patches define, or test in #if lines (`guards`)."""

    known: _KnownMacros
    guards: dict[str, list[LineLocation]]
    definitions: dict[str, list[LineLocation]]
    has_tree: bool

    def check_guard(self, name: str) -> PatchFinding | None:
        """Return a finding if a tested macro is never defined, but a similar one is in use."""
        if self.known.may_be_defined(name):
            return None
        # Compilers and system headers define the names that start with an underscore.
        is_reserved = name.startswith("_")
        if meant := next(iter(self._similar(name, self.definitions)), None):
            is_unused = not self.known.is_used(meant)
            # The build switches on most tests of the feature, and this one is a typo away.
            is_by_build = language_of(self.definitions[meant][0].file) != "c"
            is_odd_one = is_by_build and edit_distance(name, meant) < 2
            is_probed = name.startswith("HAVE_") and not self.has_tree
            is_sure = not is_reserved and (is_unused or (is_odd_one and not is_probed))
            # HAVE_STRLCPY and HAVE_STRLCAT, or USE_CBLAS and USE_CUBLAS, may both be meant.
            is_sure = is_sure and (self.has_tree or edit_distance(name, meant) < 2)
            is_sure = is_sure and not _are_two_packages(name, meant)
            if is_unused:
                place = self.definitions.pop(meant)[0]
                if self.known.tests[name] > 1 or _package_length(name) > _package_length(meant):
                    return self._never_tested(meant, place, name, is_sure)
            return self._never_defined(name, meant, "defined", is_sure)
        for meant in () if is_reserved else self.definitions:
            is_alike = _stem(meant) == _stem(name) and not self.known.is_used(meant)
            if is_alike and not self.known.follows_from(meant, name):
                return self._never_defined(name, meant, "defined", is_sure=False)
        if self.known.tests[name] > len(self.guards[name]):
            return None
        if not is_reserved and (meant := next(iter(self._similar(name, self.known.defined)), None)):
            return self._never_defined(name, meant, "defined", is_sure=False)
        # Both spellings on one line are meant: `defined(__linux) || defined(__linux__)`.
        for meant in self._similar(name, self.known.tests):
            is_on_same_line = set(self.guards.get(meant, ())) & set(self.guards[name])
            is_usual = self.known.tests[meant] > self.known.tests[name] or meant not in self.guards
            if edit_distance(name, meant) < 2 and is_usual and not is_on_same_line:
                return self._never_defined(name, meant, "tested elsewhere", is_sure=False)
        return None

    def check_definition(self, name: str) -> PatchFinding | None:
        """Return a finding if a defined macro is never used, but a similar one is tested."""
        if self.known.is_used(name) or not (candidates := self._similar(name, self.known.tests)):
            return None
        meant = candidates[0]
        is_sure = self.has_tree and edit_distance(name, meant) < 2 and not meant.startswith("_")
        is_sure = is_sure and not self.known.may_be_defined(meant)
        is_sure = is_sure and not _are_two_packages(name, meant)
        return self._never_tested(name, self.definitions[name][0], meant, is_sure)

    def _similar(self, name: str, others: Iterable[str]) -> list[str]:
        """Return the macros `name` may be a typo for. NDEBUG or _DEBUG_ is no typo for DEBUG."""
        bare = name.strip("_")
        return [
            other
            for other in similar_names(name, others)
            if len(bare) > 4 and other.strip("_")[:1].lower() == bare[:1].lower()
            if other.strip("_") != bare or (name.startswith("__") and other.startswith("__"))
            if not self.known.follows_from(other, name) and not self.known.follows_from(name, other)
        ]

    def _never_defined(self, name: str, meant: str, what: str, is_sure: bool) -> PatchFinding:
        problem = f"{name} is tested, and nothing {self._scope} defines it; {meant} is {what}"
        return self.guards[name][0].typo("macro-never-defined", is_sure, problem, meant)

    def _never_tested(
        self, name: str, place: LineLocation, meant: str, is_sure: bool
    ) -> PatchFinding:
        problem = f"{name} is defined, and nothing {self._scope} uses it; {meant} is tested"
        return place.typo("macro-never-tested", is_sure, problem, meant)

    @property
    def _scope(self) -> str:
        return "in the tree" if self.has_tree else "in the patch"


def _added_and_old(
    changes: Sequence[ChangedFile], read: _Reader
) -> tuple[dict[str, list[LineLocation]], set[str]]:
    """Return the macros that `read` finds on added lines, and those in the hunks' old text."""
    added: dict[str, list[LineLocation]] = {}
    old: set[str] = set()
    for change in changes:
        old.update(name for excerpt in change.old for name, _ in read(excerpt.code))
        for excerpt in change.new:
            for name, position in read(excerpt.code):
                if place := excerpt.changed_place(position):
                    added.setdefault(name, []).append(place)
    return added, old


def _tested_macros(code: str) -> Iterator[tuple[str, int]]:
    for guard in _GUARD.finditer(code):
        yield from ((name[0], guard.start(1) + name.start()) for name in _NAME.finditer(guard[1]))


def _source_macros(code: str) -> Iterator[tuple[str, int]]:
    return ((match[1], match.start(1)) for match in _DEFINE.finditer(code))


def _source_switches(code: str) -> Iterator[tuple[str, int]]:
    """Yield the macros that are defined as empty, 0 or 1, and so exist only to be tested."""
    return ((match[1], match.start(1)) for match in _SWITCH.finditer(code))


def _build_macros(code: str) -> Iterator[tuple[str, int]]:
    yield from _source_macros(code)
    for pattern in _FLAGS:
        yield from ((match[1], match.start(1)) for match in pattern.finditer(code))
    for items in _LISTS.finditer(code) if "compile_definitions" in code.lower() else ():
        yield from ((item[1], items.start(1) + item.start()) for item in _ITEM.finditer(items[1]))


def _stem(macro: str) -> str:
    """Strip a macro's USE_, HAVE_ or like prefix and trailing `_`: HAVE_ZLIB_ gives ZLIB."""
    return re.sub(r"^(USE|HAVE|HAS|WITH|ENABLE)_", "", macro).rstrip("_")


def _packages_in(macro: str) -> frozenset[str]:
    return known_packages("modules", "rocm", "others").intersection(macro.lower().split("_"))


def _package_length(macro: str) -> int:
    """Return the length of the longest known package name in a macro. A typo shortens it."""
    return max(map(len, _packages_in(macro)), default=0)


def _are_two_packages(one: str, other: str) -> bool:
    first, second = _packages_in(one), _packages_in(other)
    return bool(edit_distance(one, other) and first - second and second - first)


def check_conditionals(context: LintContext) -> Iterator[PatchFinding]:
    """Report an #if without its #endif, or the reverse."""
    # A later patch may close what an earlier one opens.
    by_file = defaultdict(list)
    for change in context.changes_in("c"):
        by_file[change.name].append(change)
    for name, changes in by_file.items():
        places = [place for change in changes for place, _ in _directives(change)]
        if not places:
            continue
        if context.tree and all(change.before for change in changes):
            error = _first_error(_code_of(name, context.tree))
            if error and not _first_error(_code_of(name, changes[0].before)):
                line, problem = error
                nearest = min(places, key=lambda place: abs(place.line - line))
                place = _unmatched_directive(changes) or nearest
                problem = f"after the patch, {problem} (line {line})"
                yield place.finding("unbalanced-if", "error", problem, _IF_REMEDY)
        elif len(changes) == 1 and changes[0].diff.creates and len(changes[0].new) == 1:
            whole = changes[0].new[0]
            if error := _first_error(whole.code):
                line, problem = error
                place, _ = whole.lines[line - 1]
                yield place.finding("unbalanced-if", "error", problem, _IF_REMEDY)
        elif not changes[-1].diff.deletes:
            yield from _check_by_counting(changes)


def _directives(change: ChangedFile) -> Iterator[tuple[LineLocation, int]]:
    """Yield each #if, #else or #endif a patch adds or removes, and its change to the nesting."""
    for new, old in zip(change.new, change.old, strict=True):
        found = [
            (place, sign * _DEPTH.get(directive[1], 0))
            for excerpt, sign in ((new, 1), (old, -1))
            for place, text in excerpt.changed_lines()
            if (directive := _DIRECTIVE.match(text))
        ]
        yield from sorted(found, key=lambda pair: pair[0].patch_line)


def _unmatched_directive(changes: Sequence[ChangedFile]) -> LineLocation | None:
    """Return where the patches first add or remove an #if or #endif with no partner, or None."""
    waiting: list[tuple[LineLocation, int]] = []
    for place, step in (pair for change in changes for pair in _directives(change)):
        is_opposite = waiting and waiting[-1][1] == -step
        if is_opposite and (step < 0 or waiting[-1][0].patch_line + 3 > place.patch_line):
            waiting.pop()
        elif step:
            waiting.append((place, step))
    surplus = sum(step for _, step in waiting)
    return next((place for place, step in waiting if step * surplus > 0), None)


def _check_by_counting(changes: Sequence[ChangedFile]) -> Iterator[PatchFinding]:
    """Report a surplus of #if or #endif among the changed lines, when the file is not at hand."""
    steps = [step for change in changes for _, step in _directives(change)]
    place, surplus = _unmatched_directive(changes), sum(steps)
    if place is None:
        return
    hunks = [hunk for change in changes for hunk in change.diff.hunks]
    lines = [line for hunk in hunks for line in hunk.lines if line.tag != " "]
    # A patch that does nothing but add an #endif, or remove one directive, may be a fix.
    is_only_change = sum(bool(line.text.strip()) for line in lines) == abs(surplus)
    may_be_fix = is_only_change and (surplus < 0 or all(line.tag == "-" for line in lines))
    has_comment = any(re.search(rb"/\*(?!.*\*/)|^(?!.*/\*).*\*/", line.text) for line in lines)
    # If a comment runs past the end of a hunk, we can't tell which directives count.
    sides = [b"".join(side) for hunk in hunks for side in (hunk.old, hunk.new)]
    is_cut = any(side.count(b"/*") != side.count(b"*/") for side in sides)
    severity: Severity = "warning" if may_be_fix or (has_comment and is_cut) else "error"
    more, fewer = ("#if", "#endif") if surplus > 0 else ("#endif", "#if")
    problem = f"the patch leaves {abs(surplus)} more {more} than {fewer} in this file"
    yield place.finding("unbalanced-if", severity, problem, _IF_REMEDY)


def _code_of(name: str, tree: Snapshot | None) -> str:
    entry = tree.get(name) if tree else None
    return without_comments(entry.data, "c") if entry else ""


def _first_error(code: str) -> tuple[int, str] | None:
    """Return the line and description of the first misplaced #if, #else or #endif, or None."""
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
