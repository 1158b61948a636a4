"""Lint rules for CMake code: a NAME_FOUND variable that no search sets."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from hipship.patches.findings import PatchFinding
from hipship.patches.lint.context import (
    Excerpt,
    LintContext,
    Place,
    known_packages,
    near,
    near_short,
    slips,
)
from hipship.util.findings import Severity

# What CMake code searches for, sets and tests.

_COMMAND = re.compile(r"^[ \t]*(\w+)[ \t]*\(((?:[^()]|\([^()]*\))*)", re.MULTILINE)
_SEARCHES = {"find_package", "find_dependency", "pkg_check_modules", "pkg_search_module"}
_LIKE_A_SEARCH = re.compile(r"find.*(package|dependenc|pkg)|(package|dependenc).*find")
_CONDITIONS = {
    *("if", "elseif", "else", "endif", "while", "endwhile"),
    *("cmake_dependent_option", "add_feature_info"),
}
_SETS_NOTHING = re.compile(r"(target|link|include)_.*|add_(compile_)?definitions")
_ONLY_READS = {"message", "unset", "mark_as_advanced", "set_package_properties"}
_BUILT_IN = re.compile(
    r"(target|add|set|get|link|include)_.*|list|string|file|install|option|project"
)
_FOUND = re.compile(r"(?<![\w}.+-])(?<!\w@)([A-Za-z][\w.+-]*)_([Ff][A-Za-z]{3,5})\b(?!\$|@\w)")
_TEMPLATE = re.compile(r"#[ \t]*cmakedefine(?:01)?[ \t]+([A-Za-z]\w*)_(FOUND)\b")


@dataclass(frozen=True)
class CMakeCommand:
    name: str
    arguments: list[str]
    start: int
    end: int


def commands(code: str) -> Iterator[CMakeCommand]:
    for call in _COMMAND.finditer(code):
        yield CMakeCommand(call[1].lower(), re.findall(r'[^\s()"]+', call[2]), *call.span())


def tests(code: str) -> Iterator[re.Match[str]]:
    """Each NAME_FOUND that is read, however spelled. A hunk can start within a condition."""
    calls = list(commands(code))
    for use in _FOUND.finditer(code):
        if slips(use[2], "FOUND") > 1:
            continue
        inside = next((call for call in calls if call.start <= use.start() < call.end), None)
        line = code[code.rfind("\n", 0, use.start()) + 1 :].partition("\n")[0]
        is_condition = (
            inside.name in _CONDITIONS if inside else re.search(r"\b(AND|OR|NOT)\b", line)
        )
        if is_condition or code.endswith(("${", "$<BOOL:", "@"), 0, use.start()):
            yield use


def tests_in_template(code: str) -> Iterator[re.Match[str]]:
    """configure_file reads the variable that a `#cmakedefine` names."""
    return _TEMPLATE.finditer(code)


@dataclass
class CMakeFacts:
    searched: set[str] = field(default_factory=set)
    # NAME, for each NAME_FOUND that code or a find module sets.
    provided: set[str] = field(default_factory=set)
    # Words given to a macro that we don't know, or to a loop: either may search for them.
    handed_over: set[str] = field(default_factory=set)
    # The arguments of all commands that may set a variable.
    words: set[str] = field(default_factory=set)


def gather(sources: Iterable[tuple[str, str]]) -> CMakeFacts:
    """From the names and code of files."""
    facts, calls = CMakeFacts(), []
    for name, code in sources:
        if module := re.search(r"(?:^|/)Find([\w.+-]+)\.cmake$", name):
            facts.provided.add(module[1].upper())
        calls.append(list(_unrolled(commands(code))))
    wrappers = _wrappers(calls)
    for call in (call for file in calls for call in file if call.arguments):
        first = call.arguments[0]
        if call.name == "find_package_handle_standard_args":
            facts.provided |= {first, first.upper()}
        elif call.name in wrappers or _LIKE_A_SEARCH.search(call.name):
            facts.searched.update(call.arguments[wrappers.get(call.name, 0) :][:1])
        if call.name not in _CONDITIONS | _ONLY_READS and not _SETS_NOTHING.fullmatch(call.name):
            facts.words.update(call.arguments)
            facts.provided |= {each[:-6] for each in call.arguments if each.endswith("_FOUND")}
            if call.name not in _SEARCHES and not _BUILT_IN.fullmatch(call.name):
                facts.handed_over |= set(call.arguments[call.name == "set" :])
    return facts


def _unrolled(calls: Iterable[CMakeCommand]) -> Iterator[CMakeCommand]:
    """A call whose first argument is a loop's variable also stands for one on each item."""
    items: dict[str, list[str]] = {}
    for call in calls:
        yield call
        first, *rest = call.arguments or [""]
        if call.name == "foreach":
            is_indirect = {"LISTS", "ZIP_LISTS", "RANGE"} & set(rest)
            words = [] if is_indirect else [each for each in rest if each not in ("IN", "ITEMS")]
            items[f"${{{first}}}"] = words
        yield from (replace(call, arguments=[item, *rest]) for item in items.get(first, ()))


def _wrappers(files: list[list[CMakeCommand]]) -> dict[str, int]:
    """The commands that search, each with the position of the package among its arguments."""
    wrappers = dict.fromkeys(_SEARCHES, 0)
    while True:
        found = {name: at for calls in files for name, at in _passing_on(calls, wrappers)}
        if not found.keys() - wrappers.keys():
            return wrappers
        wrappers = found | wrappers


def _passing_on(calls: list[CMakeCommand], wrappers: dict[str, int]) -> Iterator[tuple[str, int]]:
    name, parameters = "", list[str]()
    for call in calls:
        if call.name in ("macro", "function") and call.arguments:
            name, *parameters = call.arguments
        elif call.name in ("endmacro", "endfunction"):
            name = ""
        elif name and call.name in wrappers:
            positions = {"ARGV": 0, "ARGN": len(parameters)} | {f"ARGV{n}": n for n in range(9)}
            positions |= {parameter: index for index, parameter in enumerate(parameters)}
            for package in call.arguments[wrappers[call.name] :][:1]:
                if package.startswith("${") and package[2:-1] in positions:
                    yield name.lower(), positions[package[2:-1]]


# A NAME_FOUND that no search sets: CMake takes it for false, and says nothing.

_CODE = "found-never-set"


def check(subject: LintContext) -> Iterator[PatchFinding]:
    uses: dict[tuple[str, str, str], tuple[Place, re.Match[str]]] = {}
    searches: dict[str, Place] = {}
    removed: dict[str, Place] = {}
    for change in subject.of("cmake", "c"):
        read = tests if change.language == "cmake" else tests_in_template
        for excerpt in change.new:
            for use in read(excerpt.code):
                if place := excerpt.changed_place(use.start()):
                    uses.setdefault((place.patch, place.file, use[0]), (place, use))
    for change in subject.of("cmake"):
        searches |= _searches_in(change.new)
        removed |= _searches_in(change.old)
    if not uses and not searches and not removed:
        return
    judge = _Judge(gather(subject.known_code("cmake")), searches, subject.tree is not None)
    explained = set()
    for place, use in uses.values():
        if finding := judge.test(use, place):
            explained |= {use[1]} if finding.suggestion else set()
            yield finding
    before = gather((c.name, each.code) for c in subject.of("cmake") for each in c.old)
    tested = (use for _, code in subject.known_code("cmake") for use in tests(code))
    for name in sorted({use[1] for use in tested if use[2] == "FOUND"} - explained):
        findings = list(judge.searches_for(name, before))
        yield from findings
        if name in removed and subject.tree and not findings and not judge.is_set(name):
            problem = f"the patch removes the search for {name}, and {name}_FOUND is still tested"
            remedy = "If that is to turn the feature off, all is well."
            yield removed[name].finding(_CODE, "note", problem, remedy)


def _searches_in(excerpts: Iterable[Excerpt]) -> dict[str, Place]:
    lines = (each for excerpt in excerpts for each in excerpt.changed_lines())
    return {name: place for place, line in lines for name in gather([("", line)]).searched}


def _is_real(name: str) -> bool:
    return name.lower() in known_packages("modules", "rocm", "others")


@dataclass(frozen=True)
class _Judge:
    facts: CMakeFacts
    # Those on lines that the patches add.
    searches: dict[str, Place]
    has_tree: bool

    def is_set(self, name: str) -> bool:
        facts, modules = self.facts, known_packages("modules")
        in_capitals = {each.upper() for each in facts.searched if each.lower() in modules}
        packages = {*facts.searched, *facts.provided, *in_capitals, "PKG_CONFIG"}
        # A component has a variable of its own: Boost_system_FOUND.
        owners = (name[: cut.start()] for cut in re.finditer("_", name))
        is_component = any(owner in packages for owner in owners) and not near(name, facts.searched)
        # Whatever a macro does with a slip for a real package's name, it won't find that.
        is_slip = not _is_real(name) and any(
            _is_real(other) and slips(name, other) for other in near(name, facts.searched)
        )
        return name in packages or (name in facts.handed_over and not is_slip) or is_component

    def test(self, use: re.Match[str], place: Place) -> PatchFinding | None:
        variable, name = use[0], use[1]
        if use[2] != "FOUND":
            alike = [name] if name in self.facts.searched else near(name, self.facts.searched)
            if not alike or variable in self.facts.words:
                return None
            why, is_sure = f"the search sets {alike[0]}_FOUND", self.has_tree and alike[0] == name
            return _slip(place, variable, alike[0], why, is_sure)
        if self.is_set(name):
            return None
        others = near(name, {*self.facts.searched, *self.facts.provided})
        if others := [each for each in others if not (_is_real(name) and slips(name, each))]:
            meant = self._likeliest(use, others)
            is_searched = meant in self.facts.searched
            why = f"the search is for {meant}" if is_searched else f"{meant}_FOUND is set"
            return _slip(place, variable, meant, why, self._is_sure(name, meant))
        if not _is_real(name) and (others := near(name, known_packages("rocm"))):
            return _slip(
                place, variable, self._likeliest(use, others), "we know no such package", False
            )
        if not _is_real(name) and (others := near_short(name, self.facts.searched)):
            return _slip(place, variable, others[0], f"the search is for {others[0]}", False)
        if not self.has_tree:
            return None
        problem = f"{variable} is tested, and the tree searches for no package {name}"
        remedy = f"Unless another package's files set it, add find_package({name})."
        return place.finding(_CODE, "warning", problem, remedy)

    def _likeliest(self, use: re.Match[str], others: list[str]) -> str:
        """`hipblast` is as near to `hipblas` as to `hipblaslt`. The patch tells which."""
        guarded = re.split(r"\bendif\b", use.string[use.end() :].lower())[0]

        def rank(other: str) -> tuple[bool, bool, bool]:
            is_named = re.search(rf"{re.escape(other.lower())}(?![a-z0-9])", guarded)
            return slips(use[1], other) > 0, not is_named, other not in self.searches

        return min(others, key=rank)

    def _is_sure(self, name: str, meant: str) -> bool:
        if name.isupper() and not slips(name, meant):
            # A find module or config file may set the name in capitals, as Eigen3's does.
            unseen = frozenset() if self.has_tree else known_packages("wrapped")
            return meant.lower() in known_packages("rocm") - unseen
        if name == "hip" and not self.has_tree:
            # HIP is a find module and hip a config file, and projects search for both.
            return False
        if name in self.facts.handed_over and meant.lower() not in known_packages("rocm"):
            return False
        return slips(name, meant) < 2 or (self.has_tree and meant in self.facts.searched)

    def searches_for(self, name: str, before: CMakeFacts) -> Iterator[PatchFinding]:
        """The slip can be in a search that a patch writes, and not in the test."""
        new = self.searches.keys() - before.searched
        for search in () if self.is_set(name) else near(name, new):
            if slips(name, search) and _is_real(search) and _is_real(name):
                continue
            replaces = name in before.searched and self._is_sure(name, search)
            is_unheard_of = _is_real(name) and not _is_real(search) and slips(name, search) < 2
            is_sure = (replaces and self.has_tree) or (
                is_unheard_of and (replaces or self.has_tree)
            )
            severity: Severity = "error" if is_sure else "warning"
            problem = f"the search is for {search}, and the test for {name}_FOUND"
            yield self.searches[search].finding(
                _CODE, severity, problem, f"Did you mean {name}?", name
            )


def _slip(place: Place, variable: str, meant: str, why: str, is_sure: bool) -> PatchFinding:
    verdict = "nothing sets it, so it is always false" if is_sure else "may never be set"
    severity: Severity = "error" if is_sure else "warning"
    problem, suggestion = f"{variable} is tested, and {verdict}: {why}", f"{meant}_FOUND"
    return place.finding(_CODE, severity, problem, f"Did you mean {suggestion}?", suggestion)
