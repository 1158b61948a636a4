"""Reads CMake code without running it, which would need an SDK."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.util.files import read_user_text

_COMMENT = r"(?P<comment>\#\[(?P<a>=*)\[.*?\](?P=a)\] | \#[^\n]*)"
_COMMAND_START = re.compile(
    _COMMENT + r"| (?:^|(?<=\])) [ \t]* (?!(?:AND|OR|NOT)\b) (?P<name>\w+) [ \t]* \(",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_TOKEN = re.compile(
    _COMMENT
    + r"""| \[(?P<b>=*)\[(?P<bracket>.*?)\](?P=b)\]
    | "(?P<quoted>(?:[^"\\]|\\.)*)"
    | (?P<word>[()] | (?:[^\s()"\#\\]|\\.)+)""",
    re.VERBOSE | re.DOTALL,
)
_REFERENCE = re.compile(r"\$\{([\w.+-]+)\}")
_OTHER_PLATFORMS = ("WIN32", "MSVC", "APPLE", "MINGW", "CYGWIN", "ANDROID", "EMSCRIPTEN")
_MAX_VALUE_LENGTH = 10_000


@dataclass(frozen=True)
class CMakeCommand:
    """A CMake command with unexpanded arguments, a lower-case name, and its span in the code."""

    name: str
    arguments: list[str]
    start: int
    end: int


@dataclass(frozen=True)
class Call:
    """A CMake command with known variables expanded, and the `if` conditions around it."""

    name: str
    # With references to variables replaced, where their values are known.
    arguments: list[str]
    # The arguments of each enclosing `if`. Those of an `else` branch start with NOT.
    conditions: tuple[tuple[str, ...], ...]
    directory: Path

    def after(self, keyword: str) -> str:
        """Return the argument that follows a keyword such as VERSION, or "" if there is none."""
        words = self.arguments
        return words[words.index(keyword) + 1] if keyword in words[:-1] else ""

    def is_under(self, option: str) -> bool:
        """Return whether an enclosing `if` requires this CMake option to be on."""
        return any((True, option) in _terms(condition) for condition in self.conditions)

    def may_run(self, switches: Mapping[str, bool]) -> bool:
        """Return whether the enclosing `if`s can hold on Linux, given these CMake options."""
        known = {**dict.fromkeys(_OTHER_PLATFORMS, False), **switches}
        terms = (term for condition in self.conditions for term in _terms(condition))
        return all(known.get(name, wanted) == wanted for wanted, name in terms)


def parse_commands(code: str) -> Iterator[CMakeCommand]:
    """Yield the CMake commands of a file or of a hunk, which may start or end mid-command."""
    position = 0
    while head := _COMMAND_START.search(code, position):
        position = head.end()
        if head["name"]:
            arguments, position = _read_arguments(code, position)
            yield CMakeCommand(head["name"].lower(), arguments, head.start(), position)


def read_calls(project: Path) -> Iterator[Call]:
    """Yield a project's CMake commands in order, following `include` and `add_subdirectory`.

    Commands that have no arguments, or that can't run on Linux, are left out.
    """
    values = {f"{scope}_SOURCE_DIR": str(project) for scope in ("CMAKE", "PROJECT")}
    return _walk(project / "CMakeLists.txt", project, (), values, set())


def is_true(value: str) -> bool:
    return value.upper() in ("ON", "TRUE", "YES", "Y", "1", "AUTO")


def _walk(
    file: Path,
    directory: Path,
    outer: tuple[tuple[str, ...], ...],
    values: dict[str, str],
    seen: set[Path],
) -> Iterator[Call]:
    """Yield the commands of a CMake file and those it includes, recording `set` in `values`."""
    if not os.path.isfile(file) or file.resolve() in seen:
        return
    seen.add(file.resolve())
    conditions = list(outer)
    for command in parse_commands(read_user_text(file)):
        name, words = command.name, command.arguments
        values |= {
            "CMAKE_CURRENT_SOURCE_DIR": str(directory),
            "CMAKE_CURRENT_LIST_DIR": str(file.parent),
        }
        if name in ("elseif", "else", "endif") and len(conditions) > len(outer):
            last = conditions.pop()
            if name == "else":
                conditions.append(("NOT", *last) if len(last) == 1 else ())
        if name in ("if", "elseif"):
            conditions.append(tuple(_REFERENCE.sub(r"\1", word) for word in words))
        arguments = [_expand(word, values) for word in words]
        call = Call(name, arguments, tuple(conditions), directory)
        if arguments and call.may_run({}):
            yield call
        first = arguments[0] if arguments else ""
        if name == "set" and len(arguments) > 1 and call.may_run({}):
            values[first] = arguments[1][:_MAX_VALUE_LENGTH]
        elif name == "project":
            values |= {"PROJECT_NAME": first, "PROJECT_VERSION": call.after("VERSION")}
        elif name == "add_subdirectory":
            inner = directory / first
            yield from _walk(inner / "CMakeLists.txt", inner, call.conditions, values, seen)
        elif name == "include":
            modules = (directory / place / f"{first}.cmake" for place in ("cmake", "cmake/Modules"))
            for module in (directory / first, *modules):
                yield from _walk(module, directory, call.conditions, values, seen)


def _expand(word: str, values: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: values.get(found[1], found[0]), word)


def _read_arguments(code: str, start: int) -> tuple[list[str], int]:
    """Return a command's arguments, and the position after its closing parenthesis."""
    arguments: list[str] = []
    depth = 1
    for token in _TOKEN.finditer(code, start):
        if token["word"] in ("(", ")"):
            depth += 1 if token["word"] == "(" else -1
            if depth == 0:
                return arguments, token.end()
        elif not token["comment"]:
            arguments.append(token["bracket"] or _unescaped(token["word"] or token["quoted"] or ""))
    return arguments, len(code)


def _unescaped(text: str) -> str:
    meanings = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}
    return re.sub(r"(?s)\\(.)", lambda found: meanings.get(found[1], found[1]), text)


def _terms(condition: tuple[str, ...]) -> list[tuple[bool, str]]:
    """Return what an `if` requires: `A AND NOT B` gives (True, A), (False, B); OR, nothing."""
    parts = [] if "OR" in condition else " ".join(condition).split(" AND ")
    found = (re.fullmatch(r"(NOT )?([\w.+-]+)", part) for part in parts)
    return [(not term[1], term[2]) for term in found if term]
