"""Splitting a shell script into commands, without running any of it."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<skip>[ \t]+|\\\n|\#[^\n]*)
      | (?P<heredoc><<-?[ \t]*['"\\]?(?P<word>\w+)['"]?(?P<rest>[^\n]*)\n.*?^\t*(?P=word)$)
      | (?P<end>\n|;|&&|\|\|)
      | (?P<pipe>\|\s*)
      | (?P<redirect>\d?[<>]+&?)
      | (?P<bracket>[()])
      | (?P<text>(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|`[^`]*`|\$\([^)]*\)|[^\s;|&<>()])+|.)""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
_EXPANSION = re.compile(r"(?<!\\)(\$[\w{(@*?]|`)")


@dataclass(frozen=True)
class Word:
    text: str
    # It holds a variable or a command, so only a shell knows its value.
    is_dynamic: bool = False
    is_glob: bool = False


def statements(script: str) -> Iterator[list[Word]]:
    """A pipeline is one statement, with `|` among its words."""
    words: list[Word] = []
    for token in _TOKEN.finditer(script + "\n"):
        if token["end"] and words:
            yield words
            words = []
        elif token["text"]:
            words.append(_word(token["text"]))
        elif mark := token["pipe"] or token["redirect"] or token["bracket"]:
            words.append(Word(mark.strip()))


def _word(written: str) -> Word:
    text, is_dynamic, is_glob = "", False, False
    for single, double, escaped, bare in _PIECE.findall(written):
        is_dynamic |= bool(_EXPANSION.search(double + bare))
        is_glob |= bool(re.search(r"[*?\[]|\{.*,.*\}", bare))
        unescaped = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        text += single + unescaped + escaped.strip("\n") + bare
    return Word(text, is_dynamic, is_glob)


def render(words: list[Word]) -> str:
    return " ".join(
        word.text if word.is_dynamic or word.is_glob or word.text == "|" else shlex.quote(word.text)
        for word in words
    )
