"""Telling files apart by name, and code from comments."""

import functools
import re
from typing import Literal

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
