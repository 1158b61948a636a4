"""Which macros code tests and defines."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from hipship.patches.lint.subject import Excerpt, LintContext, Place

_GUARD = re.compile(r"#[ \t]*(?:el)?if(?:n?def)?\b((?:.*\\\n)*.*)")
_NAME = re.compile(r"(?<![\w<./\"'])(?!defined\b)[A-Za-z_]\w*(?![\w./]|\s*\()")
_DIRECTIVE = re.compile(r"#[ \t]*(?:cmakedefine(?:01)?|define)[ \t]+(\w+)")
_SWITCH = re.compile(_DIRECTIVE.pattern + r"(?:[ \t]+(?:[01]|@\w+@))?[ \t]*$", re.MULTILINE)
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
    return ((match[1], match.start(1)) for match in _DIRECTIVE.finditer(code))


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
