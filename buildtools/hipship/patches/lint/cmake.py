"""Lints CMake code for a test of NAME_FOUND that no find_package sets, so is silently false."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from hipship.patches.findings import PatchFinding
from hipship.patches.lint.context import (
    Excerpt,
    LineLocation,
    LintContext,
    edit_distance,
    known_packages,
    similar_names,
    similar_short_names,
)
from hipship.project.cmake import CMakeCommand, parse_commands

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
# configure_file reads the variable that a `#cmakedefine` names.
_TEMPLATE = re.compile(r"#[ \t]*cmakedefine(?:01)?[ \t]+([A-Za-z]\w*)_(FOUND)\b")
_CODE = "found-never-set"


def check_found_variables(context: LintContext) -> Iterator[PatchFinding]:
    """Report where patches leave a NAME_FOUND tested, but set by no find_package or the like."""
    uses: dict[tuple[str, str, str], tuple[LineLocation, re.Match[str]]] = {}
    searches: dict[str, LineLocation] = {}
    removed: dict[str, LineLocation] = {}
    for change in context.changes_in("cmake", "c"):
        read = _found_tests if change.language == "cmake" else _TEMPLATE.finditer
        for excerpt in change.new:
            for use in read(excerpt.code):
                if place := excerpt.changed_place(use.start()):
                    uses.setdefault((place.patch, place.file, use[0]), (place, use))
    changes = context.changes_in("cmake")
    for change in changes:
        searches |= _searches_in(change.new)
        removed |= _searches_in(change.old)
    if not uses and not searches and not removed:
        return
    facts = _collect_facts(context.known_code("cmake"))
    checker = _Checker(facts, searches, context.tree is not None)
    explained = set()
    for place, use in uses.values():
        if finding := checker.check_test(use, place):
            if finding.suggestion:
                explained.add(use[1])
            yield finding
    before = _collect_facts((change.name, side.code) for change in changes for side in change.old)
    tested = (use for _, code in context.known_code("cmake") for use in _found_tests(code))
    for name in sorted({use[1] for use in tested if use[2] == "FOUND"} - explained):
        findings = list(checker.check_searches(name, before))
        yield from findings
        if name in removed and context.tree and not findings and not checker.is_set(name):
            problem = f"the patch removes the search for {name}, and {name}_FOUND is still tested"
            remedy = "That is fine if it is meant to turn the feature off."
            yield removed[name].finding(_CODE, "note", problem, remedy)


@dataclass
class _CMakeFacts:
    """The packages that some CMake code looks for by find_package, and variables it may set."""

    searched: set[str] = field(default_factory=set)
    # NAME, for each NAME_FOUND that code or a find module sets.
    provided: set[str] = field(default_factory=set)
    # Words given to a macro that we don't know, or to a loop: either may search for them.
    maybe_searched: set[str] = field(default_factory=set)
    # The arguments of all commands that may set a variable.
    words: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Checker:
    """Decides whether CMake code sets a NAME_FOUND, and if not, which package was meant."""

    facts: _CMakeFacts
    # The searches on lines that the patches add.
    searches: dict[str, LineLocation]
    has_tree: bool

    def is_set(self, name: str) -> bool:
        """Return whether any known CMake code may set the variable `{name}_FOUND`."""
        facts, modules = self.facts, known_packages("modules")
        in_capitals = {package.upper() for package in facts.searched if package.lower() in modules}
        packages = {*facts.searched, *facts.provided, *in_capitals, "PKG_CONFIG"}
        # A component has a variable of its own: Boost_system_FOUND.
        owners = (name[: cut.start()] for cut in re.finditer("_", name))
        similar = similar_names(name, facts.searched)
        is_component = not similar and any(owner in packages for owner in owners)
        # No macro can find a package under a misspelling of a known package's name.
        is_typo = not _is_known(name) and any(
            _is_known(other) and edit_distance(name, other) for other in similar
        )
        return name in packages or (name in facts.maybe_searched and not is_typo) or is_component

    def check_test(self, use: re.Match[str], place: LineLocation) -> PatchFinding | None:
        """Return a finding if nothing sets the NAME_FOUND that a patch tests, else None."""
        variable, name = use[0], use[1]
        searched = self.facts.searched
        if use[2] != "FOUND":
            similar = [name] if name in searched else similar_names(name, searched)
            if not similar or variable in self.facts.words:
                return None
            why = f"the search sets {similar[0]}_FOUND"
            return _typo(place, variable, similar[0], why, self.has_tree and similar[0] == name)
        if self.is_set(name):
            return None
        others = similar_names(name, searched | self.facts.provided)
        if _is_known(name):
            others = [other for other in others if not edit_distance(name, other)]
        if others:
            meant = self._likeliest(use, others)
            why = f"the search is for {meant}" if meant in searched else f"{meant}_FOUND is set"
            return _typo(place, variable, meant, why, self._is_sure(name, meant))
        if not _is_known(name) and (others := similar_names(name, known_packages("rocm"))):
            meant = self._likeliest(use, others)
            return _typo(place, variable, meant, "hipship knows no such package", False)
        if not _is_known(name) and (others := similar_short_names(name, searched)):
            return _typo(place, variable, others[0], f"the search is for {others[0]}", False)
        if not self.has_tree:
            return None
        problem = f"{variable} is tested, and the tree searches for no package {name}"
        remedy = f"Unless another package's files set it, add find_package({name})."
        return place.finding(_CODE, "warning", problem, remedy)

    def _likeliest(self, use: re.Match[str], others: list[str]) -> str:
        """Pick the package a mistyped NAME_FOUND meant, preferring one its if block names."""
        guarded = re.split(r"\bendif\b", use.string[use.end() :].lower())[0]

        def rank(other: str) -> tuple[bool, bool, bool]:
            is_named = re.search(rf"{re.escape(other.lower())}(?![a-z0-9])", guarded)
            return edit_distance(use[1], other) > 0, not is_named, other not in self.searches

        return min(others, key=rank)

    def _is_sure(self, name: str, meant: str) -> bool:
        if name.isupper() and not edit_distance(name, meant):
            # A find module or config file may set the name in capitals, as Eigen3's does.
            unseen = frozenset() if self.has_tree else known_packages("wrapped")
            return meant.lower() in known_packages("rocm") - unseen
        if name == "hip" and not self.has_tree:
            # HIP is a find module and hip a config file, and projects search for both.
            return False
        if name in self.facts.maybe_searched and meant.lower() not in known_packages("rocm"):
            return False
        return edit_distance(name, meant) < 2 or (self.has_tree and meant in self.facts.searched)

    def check_searches(self, name: str, before: _CMakeFacts) -> Iterator[PatchFinding]:
        """Report added find_package calls that misspell `name`, leaving NAME_FOUND unset."""
        if self.is_set(name):
            return
        for search in similar_names(name, self.searches.keys() - before.searched):
            if edit_distance(name, search) and _is_known(search) and _is_known(name):
                continue
            replaces = name in before.searched and self._is_sure(name, search)
            is_typo = _is_known(name) and not _is_known(search) and edit_distance(name, search) < 2
            # Any two of these three signs make it certain.
            is_sure = replaces + is_typo + self.has_tree >= 2
            problem = f"the search is for {search}, and the test for {name}_FOUND"
            yield self.searches[search].typo(_CODE, is_sure, problem, name)


def _typo(place: LineLocation, variable: str, meant: str, why: str, is_sure: bool) -> PatchFinding:
    verdict = "nothing sets it, so it is always false" if is_sure else "may never be set"
    problem = f"{variable} is tested, and {verdict}: {why}"
    return place.typo(_CODE, is_sure, problem, f"{meant}_FOUND")


def _is_known(name: str) -> bool:
    return name.lower() in known_packages("modules", "rocm", "others")


def _found_tests(code: str) -> Iterator[re.Match[str]]:
    """Yield each NAME_FOUND that the code reads, even with a typo in FOUND."""
    uses = [use for use in _FOUND.finditer(code) if edit_distance(use[2], "FOUND") <= 1]
    calls = list(parse_commands(code)) if uses else []
    for use in uses:
        inside = next((call for call in calls if call.start <= use.start() < call.end), None)
        line = code[code.rfind("\n", 0, use.start()) + 1 :].partition("\n")[0]
        # A hunk can start in the middle of a condition.
        has_operator = bool(re.search(r"\b(AND|OR|NOT)\b", line))
        is_condition = inside.name in _CONDITIONS if inside else has_operator
        if is_condition or code.endswith(("${", "$<BOOL:", "@"), 0, use.start()):
            yield use


def _searches_in(excerpts: Iterable[Excerpt]) -> dict[str, LineLocation]:
    lines = (line for excerpt in excerpts for line in excerpt.changed_lines())
    return {name: place for place, text in lines for name in _collect_facts([("", text)]).searched}


def _collect_facts(sources: Iterable[tuple[str, str]]) -> _CMakeFacts:
    """Collect the packages looked for and the variables set by (file name, CMake code) pairs."""
    facts, calls = _CMakeFacts(), []
    for name, code in sources:
        if module := re.search(r"(?:^|/)Find([\w.+-]+)\.cmake$", name):
            facts.provided.add(module[1].upper())
        calls.append(list(_unrolled(code)))
    wrappers = _wrappers(calls)
    for call in (call for file in calls for call in file if call.arguments):
        first = call.arguments[0]
        if call.name == "find_package_handle_standard_args":
            facts.provided |= {first, first.upper()}
        elif call.name in wrappers or _LIKE_A_SEARCH.search(call.name):
            facts.searched.update(call.arguments[wrappers.get(call.name, 0) :][:1])
        if call.name not in _CONDITIONS | _ONLY_READS and not _SETS_NOTHING.fullmatch(call.name):
            facts.words.update(call.arguments)
            facts.provided |= {word[:-6] for word in call.arguments if word.endswith("_FOUND")}
            if call.name not in _SEARCHES and not _BUILT_IN.fullmatch(call.name):
                values = call.arguments[1:] if call.name == "set" else call.arguments
                facts.maybe_searched.update(values)
    return facts


def _unrolled(code: str) -> Iterator[CMakeCommand]:
    """Yield each CMake call, and if its first argument is a foreach variable, one per item."""
    items: dict[str, list[str]] = {}
    for call in parse_commands(code):
        # Quoted arguments are split into their words.
        call = replace(call, arguments=re.findall(r'[^\s()"]+', " ".join(call.arguments)))
        yield call
        first, *rest = call.arguments or [""]
        if call.name == "foreach":
            is_indirect = {"LISTS", "ZIP_LISTS", "RANGE"} & set(rest)
            words = [] if is_indirect else [word for word in rest if word not in ("IN", "ITEMS")]
            items[f"${{{first}}}"] = words
        yield from (replace(call, arguments=[item, *rest]) for item in items.get(first, ()))


def _wrappers(files: list[list[CMakeCommand]]) -> dict[str, int]:
    """Map find_package, its kin and macros that wrap them to their package argument's index."""
    wrappers = dict.fromkeys(_SEARCHES, 0)
    while True:
        found = {name: at for calls in files for name, at in _wrappers_in(calls, wrappers)}
        if not found.keys() - wrappers.keys():
            return wrappers
        wrappers = found | wrappers


def _wrappers_in(calls: list[CMakeCommand], wrappers: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Yield (name, argument index) of each CMake macro or function that wraps find_package."""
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
