"""Reading a project's CMake files without running them, which would take an SDK."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hipship.util.files import read_user_text

_TOKEN = re.compile(
    r"""(?P<comment>\#\[(?P<a>=*)\[.*?\](?P=a)\] | \#[^\n]*)
    | \[(?P<b>=*)\[(?P<bracket>.*?)\](?P=b)\]
    | "(?P<quoted>(?:[^"\\]|\\.)*)"
    | (?P<word>[()] | (?:[^\s()"\#\\]|\\.)+)""",
    re.VERBOSE | re.DOTALL,
)
_REFERENCE = re.compile(r"\$\{([\w.+-]+)\}")
_ELSEWHERE = ("WIN32", "MSVC", "APPLE", "MINGW", "CYGWIN", "ANDROID", "EMSCRIPTEN")
_LONGEST_VALUE = 10_000


@dataclass(frozen=True)
class Call:
    name: str
    # With the variables filled in that were set before, as far as they are known.
    arguments: list[str]
    # The arguments of each `if` that it stands in. An `else` has them with NOT before.
    conditions: tuple[tuple[str, ...], ...]
    directory: Path

    def after(self, keyword: str) -> str:
        words = self.arguments
        return words[words.index(keyword) + 1] if keyword in words[:-1] else ""

    def is_under(self, option: str) -> bool:
        return any((True, option) in _terms(condition) for condition in self.conditions)

    def may_run(self, switches: Mapping[str, bool]) -> bool:
        known = {**dict.fromkeys(_ELSEWHERE, False), **switches}
        terms = (term for condition in self.conditions for term in _terms(condition))
        return all(known.get(name, wanted) == wanted for wanted, name in terms)


def is_true(value: str) -> bool:
    return value.upper() in ("ON", "TRUE", "YES", "Y", "1", "AUTO")


def read_calls(project: Path) -> Iterator[Call]:
    """In order, through the files and folders that the top one brings in."""
    values = {f"{each}_SOURCE_DIR": str(project) for each in ("CMAKE", "PROJECT")}
    return _walk(project / "CMakeLists.txt", project, (), values, set())


def _walk(
    file: Path,
    directory: Path,
    outer: tuple[tuple[str, ...], ...],
    values: dict[str, str],
    seen: set[Path],
) -> Iterator[Call]:
    if not os.path.isfile(file) or file.resolve() in seen:
        return
    seen.add(file.resolve())
    conditions = list(outer)
    for name, words in _commands(read_user_text(file)):
        values |= {
            "CMAKE_CURRENT_SOURCE_DIR": str(directory),
            "CMAKE_CURRENT_LIST_DIR": str(file.parent),
        }
        if name in ("elseif", "else", "endif") and len(conditions) > len(outer):
            last = conditions.pop()
            conditions += [("NOT", *last) if len(last) == 1 else ()] if name == "else" else []
        if name in ("if", "elseif"):
            conditions.append(tuple(_REFERENCE.sub(r"\1", word) for word in words))
        arguments = [_expand(word, values) for word in words]
        call = Call(name, arguments, tuple(conditions), directory)
        yield call
        first = arguments[0] if arguments else ""
        if name == "set" and len(arguments) > 1 and call.may_run({}):
            values[first] = arguments[1][:_LONGEST_VALUE]
        elif name == "project":
            values |= {"PROJECT_NAME": first, "PROJECT_VERSION": call.after("VERSION")}
        elif name == "add_subdirectory":
            inner = directory / first
            yield from _walk(inner / "CMakeLists.txt", inner, call.conditions, values, seen)
        elif name == "include":
            modules = (directory / place / f"{first}.cmake" for place in ("cmake", "cmake/Modules"))
            for each in (directory / first, *modules):
                yield from _walk(each, directory, call.conditions, values, seen)


def _expand(word: str, values: Mapping[str, str]) -> str:
    return _REFERENCE.sub(lambda found: values.get(found[1], found[0]), word)


def _commands(code: str) -> Iterator[tuple[str, list[str]]]:
    name, depth, words = "", 0, list[str]()
    for token in _TOKEN.finditer(code):
        if token["word"] in ("(", ")"):
            depth = max(0, depth + (1 if token["word"] == "(" else -1))
            if depth == 0:
                yield name.lower(), words
                words = []
        elif not token["comment"] and depth:
            words.append(token["bracket"] or _unescaped(token["word"] or token["quoted"] or ""))
        elif token["word"]:
            name = token["word"]


def _unescaped(text: str) -> str:
    meanings = {"n": "\n", "r": "\r", "t": "\t", "\n": ""}
    return re.sub(r"(?s)\\(.)", lambda found: meanings.get(found[1], found[1]), text)


def _terms(condition: tuple[str, ...]) -> list[tuple[bool, str]]:
    """The variables that must be true or false for it to hold. With an OR, none must."""
    parts = [] if "OR" in condition else " ".join(condition).split(" AND ")
    found = (re.fullmatch(r"(NOT )?([\w.+-]+)", part) for part in parts)
    return [(not term[1], term[2]) for term in found if term]
