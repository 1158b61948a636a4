"""What CMake code searches for, sets and tests."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from hipship.patches.lint.spelling import slips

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
